"""Read the training frame as rows of numbers, and turn such rows back into a frame like it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from onnxplain.convert.tabulation import unseen_value
from onnxplain.errors import InvalidTable, listing

type Floats = NDArray[np.float64]
type Kind = Literal["number", "integer", "flag", "category", "other"]

_KINDS: dict[str, Kind] = {"f": "number", "i": "integer", "u": "integer", "b": "flag"}
# By what pandas infers of a column of objects.
_INFERRED: dict[str, Kind] = {
    **dict.fromkeys(("floating", "mixed-integer-float", "decimal", "empty"), "number"),
    **dict.fromkeys(("string", "boolean", "mixed", "mixed-integer"), "category"),
    "integer": "integer",
}


@dataclass(frozen=True)
class Feature:
    """One column of the training frame. In a row, a category is its place among `categories`."""

    name: str
    kind: Kind
    original: Any  # the pandas column
    categories: tuple[Hashable, ...] | None = None
    blank: Any = np.nan  # how it writes a missing value
    refused: frozenset[int] = frozenset()  # the categories that its type declares, and that the model does not take

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = self.original.dtype
        return np.dtype(getattr(dtype, "numpy_dtype", dtype) if dtype.kind in _KINDS else np.float64)

    @property
    def codes(self) -> dict[str, int] | None:
        """The name by which a record gives each category."""
        categories = (False, True) if self.kind == "flag" else self.categories
        if categories is None:
            return None
        codes = {_name(value): code for code, value in enumerate(categories)}
        if len(codes) < len(categories):
            raise InvalidTable(f"{self.name} has two categories that are written alike, as 1 and '1' are.")
        return codes

    def numbers(self, column: Any) -> Floats:
        if self.kind == "other":
            return np.zeros(len(column))
        if self.categories is None:
            return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
        places = pd.Index(self.categories, dtype=object).get_indexer(column.astype(object))
        return np.where(places < 0, np.nan, places)

    def distinct(self) -> Floats:
        return np.unique(self.numbers(self.original.dropna()))

    def restore(self, numbers: Floats) -> Any:
        """Return a pandas column. The place after the last category stands for one that the frame does not have."""
        dtype = self.original.dtype
        if self.kind == "other":
            return self.original.iloc[[0] * len(numbers)].reset_index(drop=True)
        if self.categories is None:
            cannot_hold = isinstance(dtype, np.dtype) and dtype.kind in "iub" and np.isnan(numbers).any()
            return pd.Series(numbers) if cannot_hold else pd.Series(numbers).astype(dtype)
        unseen = unseen_value(self.categories)
        places = np.nan_to_num(numbers, nan=-1).astype(np.intp)
        if isinstance(dtype, pd.CategoricalDtype) and (places == len(self.categories)).any():
            dtype = pd.CategoricalDtype([*dtype.categories, unseen], dtype.ordered)
        return pd.Series(np.array([*self.categories, unseen, self.blank], object)[places], dtype=dtype)


@dataclass(frozen=True)
class TrainingFrame:
    given: Any  # a pandas or polars frame, or an array
    table: Any  # the same as a pandas frame
    features: list[Feature]

    def __len__(self) -> int:
        return len(self.table)

    def rows(self, chosen: NDArray[np.intp]) -> Floats:
        table = self.table.iloc[chosen]
        return np.column_stack([feature.numbers(table.iloc[:, at]) for at, feature in enumerate(self.features)])

    def records(self, chosen: NDArray[np.intp]) -> Any:
        """Return some of the frame's own rows."""
        return self.given.iloc[chosen] if isinstance(self.given, pd.DataFrame) else self.given[chosen]

    def restore(self, rows: Floats) -> Any:
        """Return rows as the fitted model takes them."""
        if isinstance(self.given, np.ndarray) and self.given.dtype.kind in "iub" and np.isnan(rows).any():
            raise ValueError("An array of whole numbers cannot hold a missing value.")
        columns = [feature.restore(numbers) for feature, numbers in zip(self.features, rows.T, strict=True)]
        table = pd.concat(columns, axis=1).set_axis(self.table.columns, axis=1)
        if isinstance(self.given, pl.DataFrame):
            return pl.from_pandas(table).cast(self.given.schema)
        return table if isinstance(self.given, pd.DataFrame) else table.to_numpy()


def read_frame(given: Any, trained_on: Sequence[str] | None, names: Sequence[str] | None) -> TrainingFrame:
    """`trained_on` is the model's own record of its columns, and `names` is the spec's."""
    given = _as_trained(given.collect() if isinstance(given, pl.LazyFrame) else given, trained_on)
    if isinstance(given, pl.DataFrame):
        table = given.to_pandas()
        for name in given.select(pl.col(pl.String)).columns:
            table[name] = pd.Series(given[name].to_list(), dtype=object)
    else:
        table = given if isinstance(given, pd.DataFrame) else pd.DataFrame(given, dtype=given.dtype)
    if 0 in table.shape:
        raise InvalidTable("X is empty. Give the frame that the model was trained on.")
    own = [f"X_{label}" if isinstance(given, np.ndarray) else str(label) for label in table.columns]
    if names is not None and (len(names) != len(own) or (not isinstance(given, np.ndarray) and list(names) != own)):
        raise InvalidTable(f"The spec's `inputs` do not name the columns of X, which are {listing(own)}.")
    features = [_read_feature(name, table.iloc[:, at]) for at, name in enumerate(names or own)]
    return TrainingFrame(given, table, features)


def _as_trained(given: Any, trained_on: Sequence[str] | None) -> Any:
    """Return a frame or an array with the model's columns, in the model's order."""
    if isinstance(given, pd.DataFrame | pl.DataFrame):
        # LightGBM writes a space in a name as an underscore.
        labels = {str(label).replace(" ", "_"): label for label in given.columns}
        labels |= {str(label): label for label in given.columns}
        if trained_on is None:
            return given
        if lacking := [name for name in trained_on if name not in labels]:
            raise InvalidTable(f"X lacks {listing(lacking)}, which the model was trained on.")
        return given[[labels[name] for name in trained_on]]
    if hasattr(given, "toarray"):
        raise InvalidTable("X is a sparse matrix. Give its toarray(), with NaN for any missing value.")
    array = np.asarray(given)
    if array.ndim != 2:
        raise InvalidTable(f"X must be a data frame or an array of rows, and this has the shape {array.shape}.")
    if array.dtype.kind in "US":
        array = array.astype(object)
    if trained_on is not None and len(trained_on) == array.shape[1]:
        return pd.DataFrame(array, columns=trained_on).infer_objects()
    return array


def _read_feature(name: str, column: Any) -> Feature:
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    kind = _KINDS.get(column.dtype.kind) or _INFERRED.get(pd.api.types.infer_dtype(column), "other")
    if kind != "category" and not is_declared:
        return Feature(name, kind, column)
    is_missing = column.isna() | column.isin([""])  # In every table that records come in, an empty cell is missing.
    blank = column[is_missing].iloc[0] if is_missing.any() else getattr(column.dtype, "na_value", np.nan)
    values = column.cat.categories if is_declared else sorted(column[~is_missing].unique(), key=str)
    return Feature(name, "category", column, tuple(value for value in values if value != ""), blank)


def _name(value: Hashable) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    is_whole = isinstance(value, float | np.floating) and math.isfinite(value) and value == int(value)
    return str(int(value) if is_whole else value)  # type: ignore[call-overload]
