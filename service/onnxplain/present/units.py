"""The unit of a model's output."""

from onnxplain.contract.base import Label, Locale, Scale, in_locale
from onnxplain.contract.spec import OutputSpec


def output_unit(output: OutputSpec, scale: Scale, label: Label | None, locale: Locale) -> str:
    """`label` is the class being explained, which need not be the one that the spec has words for."""
    meaning = in_locale(output.label, locale) if output.label and label == output.class_ else None
    if output.kind == "score":
        return in_locale(output.unit, locale) if output.unit else meaning or "score"
    measure = {"logit": "log-odds", "probability": "probability", "score": "raw score", "loss": "loss"}[scale]
    return f"{measure} of {meaning or f'class {label}'}"
