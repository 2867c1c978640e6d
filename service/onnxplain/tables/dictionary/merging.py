"""A dictionary laid over a spec. The table decides each cell that it has, filled or empty, and the spec the rest."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any

from pydantic import ValidationError

from onnxplain.contract.base import Input, parse
from onnxplain.contract.spec import FeatureSpec, Group, Spec
from onnxplain.errors import Fault, InvalidSpec
from onnxplain.tables.dictionary.columns import (
    FEATURE_SHAPE,
    GROUP,
    GROUP_SHAPE,
    PLAIN,
    POSITION,
    Leaves,
    Path,
    Shape,
    flatten,
    header_of,
    unflatten,
)
from onnxplain.tables.dictionary.reading import Dictionary, cell_fault, refuse

# A spreadsheet saves a number as it shows it, in this many characters or one more.
_SHOWN_LENGTH = 10


def with_dictionary(spec: Spec, dictionary: Dictionary, shown: Spec | None = None) -> Spec:
    """Return the two as one spec. `shown` is the filled-in spec that the table may have been written from."""
    faults: list[Fault] = []
    features = _features(spec, dictionary, shown, faults)
    groups = _groups(spec, dictionary, faults)
    refuse(faults)
    return parse(Spec, _stated(spec) | {"features": features, "groups": groups}, InvalidSpec)


def _stated(part: Input) -> dict[str, Any]:
    return part.model_dump(mode="json", exclude_unset=True)


def _features(spec: Spec, dictionary: Dictionary, shown: Spec | None, faults: list[Fault]) -> dict[str, Any]:
    entries = {name: _stated(entry) for name, entry in spec.features.items()}
    columns = _Columns([path for path in dictionary.columns if path[0] != GROUP], FEATURE_SHAPE)
    for name, row in dictionary.rows.items():
        cells = {path: value for path, value in row.items() if path[0] != GROUP}
        if shown and name in shown.features:
            exact = flatten(shown.features[name].model_dump(mode="json"), FEATURE_SHAPE)
            cells |= {path: exact[path] for path, value in cells.items() if _is_rounding_of(value, exact.get(path))}
        faults += [cell_fault(name, *fault) for fault in _two_english_texts(cells, name)]
        entries[name] = columns.laid_over(entries.get(name, {}), cells)
        faults += [cell_fault(name, *fault) for fault in _invalid(FeatureSpec, entries[name])]
    return entries


def _groups(spec: Spec, dictionary: Dictionary, faults: list[Fault]) -> dict[str, Any]:
    members = _members(spec, dictionary)
    grouped = {feature for features in members.values() for feature in features}
    for feature, row in dictionary.rows.items():
        if feature not in grouped and (stray := [path for path in row if path[0] == GROUP]):
            faults.append(cell_fault(feature, header_of(stray[0]), "The row has no `group`. Name one, or empty this."))
    columns = _Columns([path[1:] for path in dictionary.columns if _is_groups_field(path)], GROUP_SHAPE)
    groups = {}
    for name, features in members.items():
        entry = _stated(spec.groups[name]) if name in spec.groups else {}
        entry.pop("features", None)
        rows = {feature: dictionary.rows[feature] for feature in features if feature in dictionary.rows}
        if not rows:
            groups[name] = entry | {"features": features}
            continue
        cells = _agreed_cells(name, rows, faults)
        groups[name] = columns.laid_over(entry, cells) | {"features": features}
        found = [*_two_english_texts(cells, name), *_invalid(Group, groups[name])]
        faults += [cell_fault(next(iter(rows)), f"{GROUP}.{column}", cause) for column, cause in found]
    return groups


def _is_groups_field(path: Path) -> bool:
    return path[0] == GROUP and path[1:] not in ((), (POSITION,))


def _members(spec: Spec, dictionary: Dictionary) -> dict[str, list[str]]:
    """Return each group's features: by `group.position`, then in the spec's order, then in the table's."""
    before = {feature: name for name, group in spec.groups.items() for feature in group.features}
    after: dict[str, str | None] = dict(before)
    if (GROUP,) in dictionary.columns:
        after |= {feature: row.get((GROUP,)) for feature, row in dictionary.rows.items()}
    stayed = [feature for feature in before if after[feature] == before[feature]]
    members = defaultdict(list)
    for feature in dict.fromkeys([*stayed, *dictionary.rows]):
        if (name := after.get(feature)) is not None:
            members[name].append(feature)
    positions = {feature: row.get((GROUP, POSITION), math.inf) for feature, row in dictionary.rows.items()}
    for features in members.values():
        if all(feature in positions for feature in features):
            features.sort(key=positions.__getitem__)
    return members


def _agreed_cells(group: str, rows: dict[str, Leaves], faults: list[Fault]) -> Leaves:
    """Return a group's own cells. They may be filled on any of its rows."""
    cells: Leaves = {}
    first: dict[Path, str] = {}
    for feature, row in rows.items():
        for path in filter(_is_groups_field, row):
            other = first.setdefault(path, feature)
            if cells.setdefault(path[1:], row[path]) != row[path]:
                cause = f"The row {other!r} says otherwise of the group {group!r}. Make them alike, or empty one."
                faults.append(cell_fault(feature, header_of(path), cause))
    return cells


class _Columns:
    """The columns that a table has for a feature's fields, or for a group's."""

    def __init__(self, paths: Collection[Path], shape: Shape) -> None:
        self._paths = set(paths)
        self._shape = shape
        # A column such as `special` speaks for all its parts, unless they have columns too.
        self._whole = self._paths.difference(above for path in paths for above in _prefixes(path))

    def laid_over(self, entry: dict[str, Any], cells: Leaves) -> dict[str, Any]:
        kept = {}
        emptied = set[Path]()
        for path, leaf in flatten(entry, self._shape).items():
            is_replaced = any(above in cells for above in (*_prefixes(path), path))
            is_covered = path in self._paths or not self._whole.isdisjoint(_prefixes(path))
            # A null turns off a default of "*", and the table shows that as an empty cell.
            if not is_replaced and (leaf is None or not is_covered):
                kept[path] = leaf
            else:
                emptied.update(_prefixes(path))
        for path, value in sorted(cells.items(), key=lambda cell: len(cell[0])):
            if path[-1] == PLAIN:
                kept.pop((*path[:-1], "en"), None)
            if path[-1] == "en":
                kept.pop((*path[:-1], PLAIN), None)
            kept |= {path: value} if path[-1] == PLAIN else flatten(value, self._at(path), path)
        # What is left of an action whose cells were emptied must not keep it alive.
        for path, leaf in kept.items():
            if leaf is not None and (path, leaf) != (("action", "fixed_cost"), 0):
                emptied.difference_update(_prefixes(path))
        return unflatten({path: leaf for path, leaf in kept.items() if emptied.isdisjoint(_prefixes(path))})

    def _at(self, path: Path) -> Shape:
        shape = self._shape
        for step in path:
            shape = shape.values or shape.fields[step]
        return shape


def _prefixes(path: Path) -> Iterator[Path]:
    return (path[:length] for length in range(1, len(path)))


def _two_english_texts(cells: Leaves, name: str) -> Iterator[tuple[str, str]]:
    """A label that is only the name was filled in by us, and gives way."""
    for path, text in cells.items():
        english = (*path[:-1], "en")
        if path[-1] == PLAIN and text != name and cells.get(english, text) != text:
            yield header_of(path), f"It differs from {header_of(english)!r}, and both are read as English. Empty one."


def _invalid(kind: type[Input], entry: dict[str, Any]) -> Iterator[tuple[str | None, str]]:
    try:
        kind.model_validate(entry)
    except ValidationError as failure:
        for error in failure.errors():
            cause = error["msg"].removeprefix("Value error, ").rstrip(".")
            if error["type"] == "missing":
                cause = "It is needed, since other cells beside it are filled"
            yield ".".join(map(str, error["loc"])) or None, f"{cause}."


def _is_rounding_of(cell: object, exact: object) -> bool:
    """Say whether a cell holds what a spreadsheet makes of a long number, such as a default cost, when it saves it."""
    if not (isinstance(cell, float) and isinstance(exact, float) and math.isfinite(cell)):
        return False
    written = Decimal(repr(cell)).normalize()
    is_long = len(f"{written:f}") >= _SHOWN_LENGTH - 1 and cell % 1 != 0
    return is_long and float(f"{exact:.{len(written.as_tuple().digits)}g}") == cell
