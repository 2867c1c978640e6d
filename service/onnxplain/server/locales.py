"""Which language a client prefers."""

import re
from collections.abc import Sequence

from onnxplain.contract.base import Locale
from onnxplain.contract.locales import match_locale

_WEIGHTED_TAG = re.compile(r"(?:^|,) *([a-z][\w-]*)(?: *; *q=(\d(?:\.\d+)?))?")


def preferred_locale(accept_language: str, choices: Sequence[Locale]) -> Locale:
    """Return the choice that an Accept-Language header weighs most, or lists first. Failing any, English."""
    wishes = [(tag, float(weight or 1)) for tag, weight in _WEIGHTED_TAG.findall(accept_language.lower())]
    for tag, weight in sorted(wishes, key=lambda wish: -wish[1]):
        if weight and (locale := match_locale(tag.replace("_", "-"), choices)):
            return locale
    return "en"
