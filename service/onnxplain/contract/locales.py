"""Language tags (BCP 47), and which of several suits a reader best."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import babel
from babel.core import get_global, parse_locale
from babel.numbers import get_decimal_symbol

# Those in which we have sentences of our own.
OWN_LOCALES = ("en", "zh", "es")


class _Subtags(NamedTuple):
    script: str | None
    region: str | None


def language_of(tag: str) -> str:
    return tag.partition("-")[0].lower()


@lru_cache(maxsize=256)
def conventions(tag: str) -> babel.Locale:
    """Return Babel's data for a tag or, failing that, for its language or for English."""
    for known in (tag, language_of(tag)):
        with suppress(ValueError, babel.UnknownLocaleError):
            return babel.Locale.parse(known, sep="-")
    return babel.Locale("en")


def nearest(wish: str, tags: Sequence[str]) -> str | None:
    """Return the tag in the wish's language that is most like it: by script, then by region, then the plainest."""
    alike = [tag for tag in tags if language_of(tag) == language_of(wish)]
    if len(alike) < 2:
        return alike[0] if alike else None
    wanted = _subtags(wish)
    wider = get_global("parent_exceptions").get(f"{language_of(wish)}_{wanted.region}", "")  # es_MX is within es_419

    def likeness(tag: str) -> tuple[int, ...]:
        script, region = _subtags(tag)
        is_wider = tag.replace("-", "_").lower() == wider.lower()
        return tag.lower() == wish.lower(), script == wanted.script, region == wanted.region, is_wider, -len(tag)

    return max(alike, key=likeness)


def match_locale(wish: str, choices: Sequence[str]) -> str | None:
    """Return the choice that serves a wish. Spanish keeps a region that writes numbers otherwise, as Mexico does."""
    choice = nearest(wish, choices)
    if choice and language_of(choice) == "es":
        regional = conventions(wish)
        if get_decimal_symbol(regional) != get_decimal_symbol(conventions(choice)):
            return str(regional).replace("_", "-")
    return choice


@lru_cache(maxsize=256)
def _subtags(tag: str) -> _Subtags:
    """A script that the tag leaves out is the usual one: zh-TW is written in Hant."""
    language = language_of(tag)
    try:
        _, region, script, *_ = parse_locale(tag, sep="-")
    except ValueError:
        return _Subtags(None, None)
    likely = get_global("likely_subtags")
    usual = likely.get(f"{language}_{region}") or likely.get(language) or language
    return _Subtags(script or parse_locale(usual)[2], region)
