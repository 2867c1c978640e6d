"""A feature's name and value, as an applicant reads them."""

import re

from onnxplain.contract.base import Text, Value, in_locale
from onnxplain.contract.spec import FeatureSpec
from onnxplain.present.language import Language

_BETWEEN_WORDS = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ANSWERS = {"yes": "value.yes", "true": "value.yes", "no": "value.no", "false": "value.no"}


def label_of(name: str, label: Text | None, words: Language) -> str:
    """Return a feature's or a group's label or, if it has none, its name in words: `debt_ratio` is "Debt ratio"."""
    if label and label != name:
        return in_locale(label, words.locale)
    parts = [part.lower() if part.istitle() else part for part in _BETWEEN_WORDS.split(name) if part]
    text = " ".join(parts) or name
    return text[:1].upper() + text[1:]


def feature_value(value: Value, feature: FeatureSpec, words: Language, *, exact: bool = False) -> str:
    """Word a value: a category or a special number by its label, and a quantity with its unit.

    A quantity is rounded unless `exact`, which is for a number that was checked, such as an advised one.
    """
    if value is None:
        return words.say("value.missing")
    if isinstance(value, str | bool) or feature.type == "category":
        return _category(value, feature, words)
    if special := feature.special_values.get(value):
        return in_locale(special.label, words.locale) if special.label else words.exact(value)
    shown = value if exact else round(value, 2)
    return words.measure(words.exact(shown), feature.unit and in_locale(feature.unit, words.locale))


def _category(value: Value, feature: FeatureSpec, words: Language) -> str:
    name = str(value)
    if label := (feature.labels or {}).get(name):
        return in_locale(label, words.locale)
    if answer := _ANSWERS.get(name.lower()):
        return words.say(answer)
    return name.replace("_", " ")
