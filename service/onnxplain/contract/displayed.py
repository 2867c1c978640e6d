"""The base of results and reports, which people look at in a terminal or a notebook."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from onnxplain.contract.base import Output

# These are long, say nothing of the answer, or may identify an applicant.
_NOT_IN_REPR = {"id", "cached", "reference", "alt_text", "question", "errors"}
_LONGEST_TEXT = 40
_MOST_CODES = 8


class Displayed(Output):
    """Its repr is one line, with none of a record's values. The layer that can draw it gives it its HTML."""

    __slots__ = ("_html",)  # no field, so it is neither compared, copied nor written out

    def display_with(self, html: Callable[[Self], str]) -> None:
        object.__setattr__(self, "_html", html)

    def _repr_html_(self) -> str | None:
        html = getattr(self, "_html", None)
        return html(self) if html else None

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        for name, value in self:
            if name not in _NOT_IN_REPR and (brief := _brief(value)) is not None:
                yield name, brief


class _Count(int):
    def __repr__(self) -> str:
        return f"<{int(self):,}>"


def _code(item: Any) -> Any:
    return getattr(item, "code", item)


def _brief(value: Any) -> Any:
    """Return a few characters' worth of a field, or None."""
    match value:
        case float():
            return float(f"{value:.6g}")
        case int():
            return value
        case str() if len(value) <= _LONGEST_TEXT:
            return value
        case [_, *_] if len(value) <= _MOST_CODES and all(isinstance(code, str) for code in map(_code, value)):
            return [_brief(_code(item)) for item in value]
        case [_, *_]:
            return _Count(len(value))
        case Output() if "scale" in type(value).model_fields:
            return _brief(getattr(value, "value", None))
    return None
