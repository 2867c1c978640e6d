"""How a value is written in a cell, so that a spreadsheet neither runs it nor changes it, and how it is read back."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from onnxplain.errors import listing
from onnxplain.tables.dictionary.columns import Path, shape_at
from onnxplain.tables.numbers import EITHER
from onnxplain.tables.writing import FORMULA

_YES = {"true", "yes", "y", "1", "x", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si", "是"}
_NO = {"false", "no", "n", "0", "falsch", "nein", "faux", "non", "falso", "否"}
# A spreadsheet takes 007, 1.10, 1E3, 1-2, 5% and true for values, and saves them otherwise. It keeps a short integer.
_RETYPED = r"(?!(0|[1-9]\d{0,10})$)([$(.]?\d[\d.,:/\- ]*([eE][+-]?\d+|[%)])?|(?i:true|false))$"
_NEEDS_APOSTROPHE = re.compile(f"{FORMULA}|{_RETYPED}")
_FRAGILE = re.compile(r"[\x00-\x09\x0b-\x1f\ufeff]")
_BETWEEN_ITEMS = re.compile(r"[;\n；]")


def write_cell(value: Any, path: Path) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        number = repr(value).removesuffix(".0")
        return f"{number}0" if re.match(EITHER, number) else number  # 1.125 could be read as 1,125.
    if isinstance(value, str):
        return _guarded(_json(value) if _needs_quotes(value) else value)
    items = value if isinstance(value, list) else [f"{name} = {code}" for name, code in value.items()]
    short = "; ".join(map(str, items))
    with suppress(ValueError):
        if short and not _needs_quotes(short) and read_cell(_guarded(short), path) == value:
            return _guarded(short)
    return _json(value)


def read_cell(cell: str, path: Path) -> Any:
    """Return the value of a filled cell in any column but one of numbers, or raise a ValueError."""
    text = cell.replace("\r\n", "\n")
    if text.startswith("'") and _NEEDS_APOSTROPHE.match(text.lstrip("'")):
        text = text[1:]
    match shape_at(path).kind:
        case "string":
            quoted = _unquoted(text)
            return quoted if quoted is not None and _needs_quotes(quoted) else text
        case "choice":
            return text.casefold()
        case "flag":
            return _flag(text)
        case "list":
            return _from_json(text) if text.startswith(('["', "[]")) else _items(text)
        case _ if path == ("codes",) and not text.startswith("{"):
            return _codes(text)
        case _:
            return _from_json(text)


def _guarded(text: str) -> str:
    return f"'{text}" if _NEEDS_APOSTROPHE.match(text.lstrip("'")) else text


def _needs_quotes(text: str) -> bool:
    """Say whether reading would trim or lose a text, or take it for another one in quotes."""
    if not text or text != text.strip() or _FRAGILE.search(text):
        return True
    inner = _unquoted(text)
    return inner is not None and _needs_quotes(inner)


def _unquoted(text: str) -> str | None:
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    return None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        raise ValueError(f"{text[:60]!r} is not JSON. Write JSON here, or give each part its own column.") from None


def _flag(text: str) -> bool:
    if text.casefold() not in _YES | _NO:
        raise ValueError(f"{text[:60]!r} is neither yes nor no. Write one of them.")
    return text.casefold() in _YES


def _items(text: str) -> list[str]:
    return [item.strip() for item in _BETWEEN_ITEMS.split(text) if item.strip()]


def _codes(text: str) -> dict[str, float]:
    pairs = []
    for item in _items(text):
        found = re.fullmatch(r"([^=]+)=\s*([+-]?\d+([.,]\d+)?([eE][+-]?\d+)?)", item)
        if found is None:
            raise ValueError(f"{item[:60]!r} is not a name and its code. Write them as north = 0; south = 1.")
        pairs.append((found[1].strip(), float(found[2].replace(",", "."))))
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise ValueError(f"It has {listing(repeated)} twice. Give each category one code.")
    return dict(pairs)
