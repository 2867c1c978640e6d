"""A spec's features and groups as a dictionary."""

from collections import defaultdict

import polars as pl

from onnxplain.contract.spec import Spec
from onnxplain.tables.dictionary.cells import write_cell
from onnxplain.tables.dictionary.columns import (
    FEATURE,
    FEATURE_SHAPE,
    GROUP,
    GROUP_SHAPE,
    POSITION,
    Leaves,
    Path,
    fixed_columns,
    flatten,
    header_of,
    path_of,
)

# These are there to be filled in, even if no feature has them yet.
_OFFERED = [
    *(FEATURE, GROUP, "label", "unit", "type", "min", "max", "protected", "code", "reason"),
    *(f"action.{name}" for name in ("direction", "step", "max_change", "cost", "to", "takes")),
    *(f"reasons.{side}.{name}" for side in ("high", "low", "missing") for name in ("text", "code")),
]
# A field whose keys would take more columns than this is written as JSON, in one.
_MAX_COLUMNS_OF_FIELD = 200
_PLACES = {path: place for place, path in enumerate(dict.fromkeys([(FEATURE,), (GROUP,), *fixed_columns()]))}


def dictionary_of(spec: Spec) -> pl.DataFrame:
    """Return a filled-in spec's dictionary. Every cell is text, as it should stand in a CSV file."""
    entries = {name: one.model_dump(mode="json", exclude_defaults=True) for name, one in spec.features.items()}
    whole = {"codes"} | _crowded_fields(list(entries.values()))
    rows: dict[str, Leaves] = {}
    for name, entry in entries.items():
        rows[name] = {(FEATURE,): name, ("protected",): False}
        rows[name] |= flatten({field: entry[field] for field in entry if field not in whole}, FEATURE_SHAPE)
        rows[name] |= {(field,): entry[field] for field in entry if field in whole}
    _add_groups(rows, spec)
    return pl.DataFrame(
        {
            header_of(path): [write_cell(row[path], path) if path in row else None for row in rows.values()]
            for path in _columns(list(rows.values()))
        }
    ).cast(pl.String)


def _crowded_fields(entries: list[dict[str, object]]) -> set[str]:
    columns = defaultdict(set)
    for entry in entries:
        for path in flatten(entry, FEATURE_SHAPE):
            columns[path[0]].add(path)
    return {field for field in ("labels", "special") if len(columns[field]) > _MAX_COLUMNS_OF_FIELD}


def _add_groups(rows: dict[str, Leaves], spec: Spec) -> None:
    """Each member's row has all its group's fields, so that any row may be left out."""
    places = {name: place for place, name in enumerate(rows)}
    for name, group in spec.groups.items():
        words = flatten(group.model_dump(mode="json", exclude_defaults=True, exclude={"features"}), GROUP_SHAPE)
        is_in_order = group.features == sorted(group.features, key=places.__getitem__)
        for position, member in enumerate(group.features, 1):
            rows[member] |= {(GROUP,): name} | {(GROUP, *path): leaf for path, leaf in words.items()}
            if not is_in_order:
                rows[member][GROUP, POSITION] = position


def _columns(rows: list[Leaves]) -> list[Path]:
    used = list(dict.fromkeys(path for row in rows for path in row))
    translated = {path[:-1] for path in used}
    offered = [path for path in map(path_of, _OFFERED) if path[-1] or path[:-1] not in translated]
    return sorted(dict.fromkeys([*used, *offered]), key=_place)


def _place(path: Path) -> tuple[int, Path]:
    """Order columns as the spec orders its fields, and then by their keys."""
    fixed = max(length for length in range(1, len(path) + 1) if path[:length] in _PLACES)
    return _PLACES[path[:fixed]], path[fixed:]
