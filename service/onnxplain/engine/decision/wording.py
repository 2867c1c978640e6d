"""What the lender calls each reason."""

from typing import NamedTuple

from onnxplain.contract.base import Locale, in_locale
from onnxplain.contract.spec import FeatureSpec, Group, Spec
from onnxplain.present.language import language


class Wording(NamedTuple):
    code: str
    text: str
    features: list[str]
    protected: bool
    is_vague: bool  # the spec has no words for it


def word_reason(spec: Spec, player: str, locale: Locale) -> Wording:
    """Use the spec's `reason`, or else its labels, and never a column's name."""
    words = language(locale)
    part = spec.groups.get(player) or spec.features[player]
    features = part.features if isinstance(part, Group) else [player]
    label = _label(part, player, locale)
    members = [_label(spec.features[name], name, locale) for name in features]
    if not label and all(members):
        label = words.listed(members)
    text = in_locale(part.reason or "", locale)
    if label and not text:
        text = words.say("reason.fallback", label=label)
    protected = any(spec.features[name].protected for name in features)
    return Wording(
        code=part.code or player,
        text=text or words.say("reason.unnamed"),
        features=features,
        protected=protected,
        is_vague=not text,
    )


def _label(part: Group | FeatureSpec, name: str, locale: Locale) -> str:
    """A label that the spec left out has been filled in with the name."""
    return "" if part.label == name else in_locale(part.label or "", locale)
