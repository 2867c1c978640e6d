"""A dictionary's columns. Each is the path to a field, and is read off the spec's own types."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from onnxplain.contract.base import is_language_tag
from onnxplain.contract.spec import FeatureSpec, Group
from onnxplain.errors import listing, suggestion
from onnxplain.tables.table import fold

Path = tuple[str, ...]
# An entry of the spec, flat. A mapping is a value only where it is empty.
Leaves = dict[Path, Any]
Kind = Literal["fields", "mapping", "text", "string", "choice", "number", "flag", "list"]

FEATURE = "feature"
GROUP = "group"
POSITION = "position"
# The last step of the path to a text that names no language.
PLAIN = ""

_STEP = re.compile(r'\s*("(?:[^"\\]|\\.)*"|-?\d+\.\d+|[^."]+?)\s*(?:\.(?=.)|$)')
_BARE = re.compile(r"-?\d+\.\d+|[^.\"\s]+( [^.\"\s]+)*")


@dataclass(frozen=True)
class Shape:
    """What a field holds. `fields` have fixed names, while the keys of a `mapping` or a `text` are the user's."""

    kind: Kind
    fields: Mapping[str, Shape] = field(default_factory=dict)
    values: Shape | None = None

    def child(self, step: str) -> Shape | None:
        return self.values or self.fields.get(step)


def _shape_of(annotation: Any) -> Shape:
    is_union = get_origin(annotation) in (Union, UnionType)
    choices = [one for one in get_args(annotation) if one is not NoneType] if is_union else [annotation]
    first = choices[0]
    origin = get_origin(first)
    if origin is dict:
        return Shape("mapping", values=_shape_of(get_args(first)[1]))
    if origin is not None:
        return Shape("list" if origin is list else "choice")
    if issubclass(first, BaseModel):
        return Shape("fields", {name: _shape_of(one.annotation) for name, one in first.model_fields.items()})
    if first is str:
        return Shape("text", values=Shape("string")) if len(choices) > 1 else Shape("string")
    return Shape("flag" if first is bool else "number")


FEATURE_SHAPE = _shape_of(FeatureSpec)
GROUP_SHAPE = Shape(
    "fields",
    {name: shape for name, shape in _shape_of(Group).fields.items() if name != "features"}
    | {POSITION: Shape("number")},
)
_ROW = Shape("fields", {FEATURE: Shape("string"), **FEATURE_SHAPE.fields, GROUP: GROUP_SHAPE})


def shape_at(path: Path) -> Shape:
    """Return what a column's cells hold."""
    if path == (GROUP,):
        return Shape("string")
    shape = _ROW
    for step in path:
        shape = shape.values or shape.fields[step]
    return shape


def fixed_columns(shape: Shape = _ROW, above: Path = ()) -> Iterator[Path]:
    """Yield the columns whose names hold no key of the user's, in the order of the spec's fields."""
    for name, child in shape.fields.items():
        yield (*above, name)
        yield from fixed_columns(child, (*above, name))


def header_of(path: Path) -> str:
    """Return a column's name. A key that could be misread, such as one with a dot in it, goes in quotes."""
    steps = path[:-1] if path[-1] == PLAIN else path
    return ".".join(step if _BARE.fullmatch(step) else json.dumps(step, ensure_ascii=False) for step in steps)


def path_of(header: str) -> Path:
    """Read a column's name, or raise a ValueError that says what is wrong with it."""
    path: Path = ()
    shape = _ROW
    for step in _steps(header):
        if shape.kind == "fields":
            step = _field_named(step, shape, path)
        elif shape.values is None:
            raise ValueError(f"{header_of(path)!r} has no parts.")
        elif shape.kind == "text":
            step = _language(step, is_capitals=header.isupper() or header.istitle())
        path = (*path, step)
        shape = shape.values or shape.fields[step]
    return (*path, PLAIN) if shape.kind == "text" else path


def _steps(header: str) -> Iterator[str]:
    start = 0
    while start < len(header):
        found = _STEP.match(header, start)
        if found is None:
            raise ValueError('Join its parts with single dots, and put a key with a dot in quotes: labels."St. Ives".')
        yield json.loads(found[1]) if found[1].startswith('"') else found[1]
        start = found.end()


def _field_named(step: str, shape: Shape, above: Path) -> str:
    name = fold(step).replace(" ", "_")
    if name in shape.fields:
        return name
    known = [header_of((*above, one)) for one in shape.fields]
    hint = suggestion(header_of((*above, name or step)), known) or f" The choices are {listing(known)}."
    raise ValueError(f"There is no such field.{hint}")


def _language(step: str, *, is_capitals: bool) -> str:
    if not is_language_tag(step):
        raise ValueError(
            f"{step!r} is no language tag, such as 'fr' or 'pt-BR'. Put a category with a dot in quotes: "
            'labels."St. Ives".'
        )
    language, dash, rest = step.partition("-")
    return language.lower() + dash + rest if is_capitals else step


def flatten(value: Any, shape: Shape | None, above: Path = ()) -> Leaves:
    if shape and shape.kind == "text" and isinstance(value, str):
        return {(*above, PLAIN): value}
    if not (shape and isinstance(value, dict) and (value or not above)):
        return {above: value}
    return {
        path: leaf
        for step, inner in value.items()
        for path, leaf in flatten(inner, shape.child(step), (*above, step)).items()
    }


def unflatten(leaves: Leaves) -> dict[str, Any]:
    """Nest the leaves again. Beside other languages, a plain text is the English one, on which they fall back."""
    translated = {path[:-1] for path in leaves if path[-1] != PLAIN}
    entry: dict[str, Any] = {}
    for path, leaf in leaves.items():
        if path[-1] == PLAIN and _is_text(path[:-1]):
            path = (*path[:-1], "en") if path[:-1] in translated else path[:-1]
        place = entry
        for step in path[:-1]:
            if not isinstance(place.get(step), dict):
                place[step] = {}
            place = place[step]
        if not isinstance(place.get(path[-1]), dict):
            place[path[-1]] = {} if leaf == {} else leaf
    return entry


def _is_text(path: Path) -> bool:
    shape: Shape | None = FEATURE_SHAPE  # A group's texts have the paths of a feature's.
    for step in path:
        shape = shape and shape.child(step)
    return shape is not None and shape.kind == "text"
