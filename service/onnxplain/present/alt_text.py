"""A result in sentences."""

from onnxplain.contract.attributions import Attribution
from onnxplain.contract.base import Locale
from onnxplain.contract.predictions import Prediction
from onnxplain.contract.results import Result

_NAMED_PLAYERS = 4


def alt_text(result: Result, locale: Locale) -> str:
    if isinstance(result, Prediction):
        return f"The model's output is {result.output.value:.3g} ({result.output.unit})."
    if not isinstance(result, Attribution) or result.baseline is None:
        return ""
    sentences = [
        f"The model's output is {result.output.value:.3g} ({result.output.unit}), "
        f"against a baseline of {result.baseline.value:.3g}."
    ]
    for player in result.attributions[:_NAMED_PLAYERS]:
        size = player.attribution or 0
        sentences.append(f"{player.label} ({player.value}) {'raises' if size > 0 else 'lowers'} it by {abs(size):.3g}.")
    if rest := result.attributions[_NAMED_PLAYERS:]:
        sentences.append(f"The other {len(rest)} add up to {sum(player.attribution or 0 for player in rest):.3g}.")
    sentences.append("These values are exact." if result.exact else "These values are estimates.")
    return " ".join(sentences)
