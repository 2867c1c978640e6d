"""Turn what Python callers hold, such as frames, arrays and open files, into tables, specs and options."""

import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from onnxplain.contract.attributions import BaselineRecords
from onnxplain.contract.base import parse
from onnxplain.contract.options import Options
from onnxplain.contract.spec import Spec
from onnxplain.errors import Fault, InvalidRecords, InvalidSpec, InvalidTable, OnnxplainError, listing
from onnxplain.tables import Source, Table

File = str | os.PathLike[str] | bytes | IO[Any]
# One record, a list of them, an array of rows, or a table: a data frame, a path or a file's bytes.
Records = Mapping[str, Any] | Iterable[Any] | pl.LazyFrame | Source
# Makes records of a baseline, as `as_table` gave it.
ToRecords = Callable[[Any], list[dict[str, Any]]]

_JSON_TYPES = {str, int, float, bool, type(None)}


def plain(value: Any) -> Any:
    """Replace numpy's, pandas' and polars' scalars and columns by Python's own, at any depth."""
    if type(value) in _JSON_TYPES:
        return value
    if isinstance(value, Mapping):
        is_plain = _JSON_TYPES.issuperset(map(type, value.values()))
        return value if is_plain else {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, pl.Series):
        return plain(value.to_list())
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def as_spec(spec: Any) -> Spec:
    if isinstance(spec, str) and spec.lstrip("\ufeff \t\r\n").startswith("{"):
        return parse(Spec, spec, InvalidSpec)
    if is_file(spec):
        return parse(Spec, read_file(spec, "spec", InvalidSpec), InvalidSpec)
    return parse(Spec, {} if spec is None else plain(spec), InvalidSpec)


def as_table(source: Any, role: str) -> Any:
    """Return what `read_table` takes; or, where the columns have no names, an array."""
    if isinstance(source, bytes | pl.DataFrame | Table):
        return source
    if isinstance(source, str | os.PathLike):
        read_file(source, role, InvalidTable, size=0)  # a table may be long, so its reader streams it
        return source
    if is_file(source):
        return read_file(source, role, InvalidTable)
    return _from_object(source, role)


def _from_object(source: Any, role: str) -> Any:
    """Read another library's frame or array, or Python's own containers."""
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if hasattr(source, "iloc"):
        return source if source.ndim == 2 else source.to_frame().T.infer_objects()
    if isinstance(source, Mapping):
        return _from_mapping(plain(source))
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pl.Series):
        return pl.DataFrame(source)
    if hasattr(source, "__array__"):
        return _from_array(np.asanyarray(source))
    if hasattr(source, "toarray"):
        raise InvalidTable(f"The {role} is a sparse matrix. Give its toarray(), with NaN for any missing value.")
    if isinstance(source, Iterable) and not isinstance(source, set | frozenset):
        return _from_items([source] if hasattr(source, "_asdict") else list(source))
    raise InvalidTable(f"A {type(source).__name__} is no table. Give a path, a data frame, an array or records.")


def named(array: NDArray[Any], names: Sequence[str]) -> Any:
    """Give an array's columns the features' names."""
    rows = np.atleast_2d(array)
    if rows.shape[1:] != (len(names),):
        raise InvalidTable(f"An array needs one column for each of {listing(names)}, in that order.")
    if holds_numbers(rows):
        return pl.DataFrame(dict(zip(names, rows.astype(np.float64).T, strict=True)))
    return [dict(zip(names, plain(row), strict=True)) for row in rows.tolist()]


def holds_numbers(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biuf"


def refuse_text_context(names: Sequence[str]) -> None:
    """Refuse an array of numbers, if there are context fields that hold text."""
    if names:
        raise InvalidTable(f"An array of numbers cannot hold the text of {listing(names)}. Send a data frame.")


def refuse_other_than_records(items: Iterable[object]) -> None:
    for index, item in enumerate(items):
        if not isinstance(item, Mapping):
            raise InvalidRecords([Fault("A record is an object of values by feature name.", index)])


def as_named_table(source: Any, role: str) -> Any:
    """Return a table that has columns beside the features, which only names can tell apart."""
    table = as_table(source, role)
    if isinstance(table, np.ndarray):
        raise InvalidTable(f"The {role} needs named columns. Give a data frame, a list of records or a path.")
    return table


def as_options[AnyOptions: Options](
    kind: type[AnyOptions], keywords: Mapping[str, Any], to_records: ToRecords
) -> AnyOptions:
    """Validate a call's keywords."""
    return parse(kind, as_fields(keywords, to_records))


def as_fields(keywords: Mapping[str, Any], to_records: ToRecords) -> dict[str, Any]:
    """Return a call's keywords as JSON would hold them."""
    given = _with_baselines(keywords, lambda table: to_records(as_table(table, "baseline")))
    if "class" in given and given.get("class_") is None:  # JSON's spelling, from an unpacked dictionary
        given.pop("class_", None)
    return {name: plain(value) for name, value in given.items()}


def with_baselines_read(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return keywords that can be used twice, though a baseline is an iterator or an open file."""
    return _with_baselines(keywords, lambda table: as_table(table, "baseline"))


def _with_baselines(keywords: Mapping[str, Any], read: Callable[[Any], Any]) -> dict[str, Any]:
    def baseline(choice: Any) -> Any:
        if choice is None or isinstance(choice, str | BaselineRecords):
            return choice
        is_wrapped = isinstance(choice, Mapping) and choice.keys() == {"records"}
        return {"records": read(choice["records"] if is_wrapped else choice)}

    given = dict(keywords)
    if "baseline" in given:
        given["baseline"] = baseline(given["baseline"])
    if isinstance(given.get("compare_baselines"), list | tuple):
        given["compare_baselines"] = [baseline(choice) for choice in given["compare_baselines"]]
    return given


def is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | io.IOBase)


def read_file(file: Any, role: str, error: type[OnnxplainError], size: int = -1) -> bytes:
    if isinstance(file, bytes | bytearray | memoryview):
        return bytes(file)
    try:
        if isinstance(file, io.IOBase):
            content = file.read()
            return content.encode() if isinstance(content, str) else bytes(content)
        with Path(file).open("rb") as opened:
            return opened.read(size)
    except OSError as failure:
        raise error(
            f"The {role} cannot be read from {str(file)[:200]!r}: {failure.strerror}. Check the path."
        ) from None
    except ValueError:
        raise error(f"The {role} cannot be read. Give its path, or a file that is open in binary mode.") from None


def _from_mapping(mapping: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A mapping is one record, or a table by columns."""
    if not mapping or not all(isinstance(column, list) for column in mapping.values()):
        return [mapping]
    if len({len(column) for column in mapping.values()}) > 1:
        raise InvalidTable("The columns differ in length. Give each one a value for every record.")
    return [dict(zip(mapping, row, strict=True)) for row in zip(*mapping.values(), strict=True)]


def _from_array(array: NDArray[Any]) -> Any:
    if array.dtype.names:
        return [dict(zip(array.dtype.names, plain(row), strict=True)) for row in array.ravel().tolist()]
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.filled(array.astype(float if holds_numbers(array) else object), np.nan)
    return np.asarray(array)


def _from_items(items: list[Any]) -> Any:
    """The items are records, rows of values, or the values of one row."""
    rows = [_item(item) for item in items]
    if not rows or any(isinstance(row, Mapping) for row in rows):
        return rows
    if len({len(row) if isinstance(row, list) else None for row in rows}) > 1:
        raise InvalidTable("The rows differ in length. Give each one a value for every feature, or None.")
    return np.array(rows, object)


def _item(item: Any) -> Any:
    if hasattr(item, "_asdict"):
        return plain(item._asdict())
    return plain(item.to_dict() if hasattr(item, "iloc") else item)
