"""Read how far each row belongs to each group: from a column that names it, or from membership probabilities."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from onnxplain.contract.fairness import MAX_GROUPS, FairnessOptions
from onnxplain.engine.arrays import Floats
from onnxplain.engine.labels import column_for
from onnxplain.engine.model.model import Model
from onnxplain.errors import Fault, InvalidRequest, OverLimit, listing, suggestion
from onnxplain.reports.slices import MISSING, column_keys
from onnxplain.tables import Table
from onnxplain.tables.categories import plain

# Room for probabilities that were each rounded to two decimals.
_ROUNDING_PER_GROUP = 0.005


def find_groups(model: Model, options: FairnessOptions, tables: Iterable[Table]) -> list[str]:
    """Return the groups' names, with the reference group's first."""
    if options.group is None:
        assert options.weights
        return sorted(options.weights, key=lambda name: name != options.reference)
    found = set[str]()
    for table in tables:
        names = _names(model, table, options.group)
        found.update(names.filter(~np.isin(np.arange(len(table)), list(table.broken))).unique())
        if len(found) > MAX_GROUPS:
            raise OverLimit(
                f"The column {options.group!r} has over {MAX_GROUPS} values, which is too many groups. "
                "Add a column that puts them into a few, such as age bands."
            )
    reference = _match_reference(options, sorted(found))
    return [reference, *sorted(found - {reference})]


def memberships(model: Model, options: FairnessOptions, table: Table, groups: list[str]) -> Floats:
    """Return (rows, groups)."""
    if options.group is None:
        return _probabilities(table, groups)
    places = _names(model, table, options.group).replace_strict(groups, range(len(groups)), return_dtype=pl.Int64)
    return np.asarray(np.eye(len(groups))[places.to_numpy()])


def weight_faults(table: Table, columns: list[str]) -> list[Fault]:
    weights = _probabilities(table, columns)
    is_sound = (weights >= 0) & (weights <= 1)
    faults = [
        Fault(f"{columns[at]}: Give a probability from 0 to 1.", row) for row, at in np.argwhere(~is_sound).tolist()
    ]
    is_over = weights.sum(axis=1, where=is_sound) > 1 + _ROUNDING_PER_GROUP * len(columns) + 1e-9
    message = "The membership probabilities add up to more than 1."
    return faults + [Fault(message, row) for row in np.flatnonzero(is_over).tolist()]


def _probabilities(table: Table, columns: list[str]) -> Floats:
    return np.column_stack([table.numbers(column_for(table, name, "weights"))[0] for name in columns])


def _names(model: Model, table: Table, group: str) -> pl.Series:
    keys = column_keys(model, table, column_for(table, group, "group"))
    return Table(keys.to_frame("key")).texts("key").fill_null(MISSING)


def _match_reference(options: FairnessOptions, names: list[str]) -> str:
    """Match the very text, and then in any letter case or as a number."""
    text = str(options.reference)
    if text in names:
        return text
    alike = [name for name in names if plain(name).removesuffix(".0") == plain(text).removesuffix(".0")]
    if len(alike) == 1:
        return alike[0]
    raise InvalidRequest(
        f"`reference` cannot be {text[:80]!r}: no row has that {options.group!r}.{suggestion(text, names)} "
        f"Use {listing(names)}."
    )
