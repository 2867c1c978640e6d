"""One language's messages, and its way of writing numbers, lists and sentences."""

import math
import re
import tomllib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from importlib.resources import files
from typing import Any

import babel
from babel import lists, numbers

from onnxplain.contract.base import Locale
from onnxplain.contract.locales import OWN_LOCALES, conventions, nearest
from onnxplain.present.grammar import FITTERS

# Enough to tell any two float64 values apart.
_ALL_DIGITS = 17
# Between these, a number is written out; beyond them it gets an exponent.
_SMALLEST = 1e-5
_LARGEST = 1e16
# Before it, the Spanish "y" becomes "e".
_SOUND_OF_I = re.compile("h?[ií](?![aeo])", re.IGNORECASE)


class Language:
    """A message is a format string in `messages/LOCALE.toml`, or a table of them by plural category.

    A locale with no such file gets English messages and numbers; `locale` still picks the spec's texts.
    """

    def __init__(self, locale: Locale, packages: Sequence[str]) -> None:
        self.locale = locale
        catalogue = nearest(locale, OWN_LOCALES) or "en"
        self.babel = conventions("en" if catalogue == "en" else locale)
        self._fit = FITTERS.get(catalogue)
        self.messages: dict[str, Any] = {}
        for package in packages:
            sections = tomllib.loads((files(package) / "messages" / f"{catalogue}.toml").read_text("utf-8"))
            self.messages |= {f"{name}.{key}": text for name, keys in sections.items() for key, text in keys.items()}
        # Python's digits with Babel's symbols: its own formatter would more than double an alt text's cost.
        symbols = {",": numbers.get_group_symbol(self.babel), ".": numbers.get_decimal_symbol(self.babel), "-": "−"}
        self._symbols = str.maketrans(symbols)
        self._percent_sign: str = self.babel.percent_formats[None].suffix[0]  # Spanish has a space in it.

    def say(self, key: str, /, **fields: Any) -> str:
        """Fill in a message. The field `count` picks its plural form."""
        message = self.messages[key]
        count = fields.get("count")
        if count is not None:
            fields["count"] = self.exact(count)
            if isinstance(message, dict):
                message = message.get(self.babel.plural_form(count), message["other"])
        if self._fit:
            message = self._fit(message, fields)
        text: str = message.format_map(fields)
        return text

    def term(self, section: str, name: str) -> str:
        """Translate one of an open set of names, such as a slice's; one that the catalogue lacks stays as it is."""
        term: str = self.messages.get(f"{section}.{name}", name)
        return term

    def language_name(self, tag: Locale) -> str:
        """Name another language in this one. A tag that Babel does not know stays as it is."""
        try:
            return babel.Locale.parse(tag, sep="-").get_display_name(self.babel) or tag
        except ValueError, babel.UnknownLocaleError:
            return tag

    def sentences(self, sentences: Iterable[str | None]) -> str:
        return self.say("text.between_sentences").join(filter(None, sentences))

    def clauses(self, clauses: Iterable[str]) -> str:
        """Join parts that may hold commas of their own."""
        return self.say("text.between_clauses").join(clauses)

    def listed(self, items: Sequence[str]) -> str:
        text = lists.format_list(items, locale=self.babel)
        if self.babel.language == "es" and len(items) > 1 and _SOUND_OF_I.match(items[-1]):
            return f"{text.removesuffix(f' y {items[-1]}')} e {items[-1]}"
        return text

    def number(self, value: float, digits: int = 3, *, signed: bool = False) -> str:
        """Round to significant digits, but keep every digit before the point."""
        text = _rounded(value, digits).translate(self._symbols)
        return f"+{text}" if signed and value > 0 else text

    def exact(self, value: float, shift: int = 0) -> str:
        """Write the digits that read back as this very number, with the point moved `shift` places right."""
        if type(value) is int:
            return f"{value * 10**shift:,}".translate(self._symbols)
        digits = Decimal(str(value + 0.0)).scaleb(shift).normalize()
        is_plain = not value or _SMALLEST <= abs(value) < _LARGEST
        return format(digits, ",f" if is_plain else "e").translate(self._symbols)

    def beside(self, value: float, *marks: float, shift: int = 0) -> str:
        return self.exact(rounded_beside(value, *marks), shift)

    def apart(self, first: float, second: float) -> tuple[str, str]:
        """Round two numbers, but not so far that they look the same."""
        digits = next((n for n in range(3, _ALL_DIGITS) if _rounded(first, n) != _rounded(second, n)), 3)
        return self.number(first, digits), self.number(second, digits)

    def percent(self, share: float, *marks: float) -> str:
        """Only none is 0%, and only all is 100%."""
        if 0 < share < _SMALLEST <= min(marks, default=1):
            return f"<{self.exact(_SMALLEST, 2)}{self._percent_sign}"
        return self.beside(share, 0, 1, *marks, shift=2) + self._percent_sign

    def measure(self, number: str, unit: str | None) -> str:
        if not unit or unit == "%":
            return number + (self._percent_sign if unit else "")
        # "4 10k CNY" would be read as one number.
        return f"{number} × {unit}" if unit[0].isdecimal() else f"{number} {unit}"


@lru_cache(maxsize=256)
def language(locale: Locale, *packages: str) -> Language:
    """Return a language with the messages for results, and those of any further packages."""
    return Language(locale, (__package__, *packages))


def rounded_beside(value: float, *marks: float) -> float:
    """Round, but never onto a mark or across one: beside a threshold of 0.3, 0.2996 stays 0.2996."""
    for digits in range(3, _ALL_DIGITS):
        shown = float(_rounded(value, digits).replace(",", ""))
        if all((shown < mark, shown > mark) == (value < mark, value > mark) for mark in marks):
            return shown
    return value


def _rounded(value: float, digits: int) -> str:
    if not _SMALLEST <= abs(value) < _LARGEST:
        return f"{value:.{digits}g}" if value else "0"
    places = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{value:,.{places}f}".rstrip("0").rstrip(".") if places > 0 else f"{value:,.0f}"
