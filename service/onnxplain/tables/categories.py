"""Match a table's cells to the names of categories."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def plain(text: str) -> str:
    """Drop padding, letter case, and differences of width or of how an accent is composed."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def numbered_names(names: Iterable[str]) -> dict[float, str]:
    """Return the names that look like numbers, by number."""
    return {float(name): name for name in names if _NUMBER.fullmatch(name)}


def match_category(text: str, names: Collection[str]) -> str | float | None:
    """Return a cell's name, perhaps with other padding or letter case; or else its number, which may be a code.

    A blank cell is None, and any other is infinity.
    """
    for name in (text, text.strip()):
        if name in names:
            return name
    if alike := [name for name in names if plain(name) == plain(text)]:
        return alike[0] if len(alike) == 1 else math.inf
    if not text.strip():
        return None
    try:
        # A code is whole as a rule, so a comma before zeros is a decimal comma.
        number = float(text.strip().removesuffix(",0").removesuffix(",00"))
    except ValueError:
        return math.inf
    return None if math.isnan(number) else number
