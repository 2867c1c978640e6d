"""The unit of a model's output."""

from onnxplain.contract.base import Label, Locale, Scale, in_locale
from onnxplain.contract.spec import OutputSpec, Spec
from onnxplain.present.language import language


def output_unit(output: OutputSpec, scale: Scale, label: Label | None, locale: Locale) -> str:
    """`label` is the class being explained, which need not be the one that the spec has words for."""
    say = language(locale).say
    if scale == "raw":
        return say("unit.raw")
    meaning = in_locale(output.label, locale) if output.label and label == output.class_ else None
    if output.kind != "score":
        return say(f"unit.{scale}", meaning=meaning or say("unit.class", label=label))
    unit = in_locale(output.unit, locale) if output.unit else meaning or say("unit.plain_score")
    return say("unit.squared_error", unit=unit) if scale == "loss" else unit


def spoken_scale(scale: Scale, spec: Spec) -> Scale:
    """A class's score is a raw score too, where the model's output is a probability."""
    return "raw" if scale == "score" and spec.output.kind == "probability" else scale


def for_scale(key: str, scale: Scale | None) -> str:
    """Return the key of a message that names the output, or of its twin for a raw score, which is not the output."""
    return key.replace(".", ".raw_") if scale == "raw" else key


def slope_unit(output_unit: str, feature_unit: str | None, locale: Locale) -> str:
    """Return a gradient's unit: the output's, for each of the feature's."""
    return language(locale).say("unit.per" if feature_unit else "unit.per_unit", output=output_unit, unit=feature_unit)
