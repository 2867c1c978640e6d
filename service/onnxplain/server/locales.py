"""Which of our languages a client prefers."""

import re
from typing import get_args

from onnxplain.contract.base import Locale

_WEIGHTED_LANGUAGE = re.compile(r"(?:^|,) *([a-z]+)[\w-]*(?: *; *q=(\d(?:\.\d+)?))?")
_LOCALES: dict[str, Locale] = {locale: locale for locale in get_args(Locale)}


def preferred_locale(accept_language: str) -> Locale:
    """Return the one of our languages that an Accept-Language header weighs most, or lists first."""
    offers = _WEIGHTED_LANGUAGE.findall(accept_language.lower())
    for language, _ in sorted(offers, key=lambda offer: -float(offer[1] or 1)):
        if language in _LOCALES:
            return _LOCALES[language]
    return "en"
