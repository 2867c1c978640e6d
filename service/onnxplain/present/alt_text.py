"""A result in sentences. They describe the model, and never claim a cause in the world."""

from collections.abc import Iterator

from onnxplain.contract.attributions import Attribution, BaselineInfo, PlayerAttribution
from onnxplain.contract.base import Locale
from onnxplain.contract.predictions import Prediction
from onnxplain.contract.results import Result
from onnxplain.present.language import Language, language

# As many as a notice of adverse action gives.
_NAMED_PLAYERS = 4


def alt_text(result: Result, locale: Locale) -> str:
    words = language(locale)
    match result:
        case Attribution():
            return words.sentences(_attribution(result, words))
        case Prediction():
            return words.say("attribution.output", output=words.number(result.output.value), unit=result.output.unit)
    return ""


def method_of(result: Attribution) -> str:
    return str((result.provenance.method or {})["name"])


def has_slopes(result: Attribution) -> bool:
    """Slopes are each in a unit of their own, so they cannot be added."""
    return method_of(result) in ("gradient", "smoothgrad")


def player_value(player: PlayerAttribution, words: Language) -> str:
    """A group has none. A derived ratio has endless digits, and six identify it."""
    return "" if player.features else words.value(player.value, player.value_unit, digits=6)


def baseline_name(baseline: BaselineInfo, words: Language) -> str:
    return words.say(f"baseline.{baseline.kind}", count=baseline.rows)


def _attribution(result: Attribution, words: Language) -> Iterator[str]:
    say, number, slopes = words.say, words.number, has_slopes(result)
    output, unit = result.output.value, result.output.unit
    if baseline := result.baseline:
        digits = 3 if number(output) != number(baseline.value) else 6
        yield say(
            "attribution.output_and_baseline",
            output=number(output, digits),
            unit=unit,
            baseline=number(baseline.value, digits),
            rows=baseline_name(baseline, words),
        )
    else:
        yield say("attribution.output", output=number(output), unit=unit)
    named = [player for player in result.attributions[:_NAMED_PLAYERS] if player.attribution]
    for player in named:
        size, value = player.attribution or 0, player_value(player, words)
        amount = number(abs(size))
        if player.std_error:
            amount = f"{amount} ± {number(player.std_error, 2)}"
        yield say(
            f"attribution.{'slope_' if slopes else ''}{'up' if size > 0 else 'down'}",
            player=say("attribution.player", label=player.label, value=value) if value else player.label,
            amount=amount,
            unit=player.unit,
        )
    rest = [player.attribution for player in result.attributions[len(named) :] if player.attribution is not None]
    if not any(rest):
        yield say("attribution.rest_zero" if named else "attribution.all_zero", count=len(rest)) if rest else ""
    elif slopes:
        yield say("attribution.rest_slopes", count=len(rest))
    else:
        yield say("attribution.rest", count=len(rest), total=number(sum(rest), signed=True))
    if without := len(result.attributions) - len(named) - len(rest):
        yield say("attribution.no_slope", count=without)
    yield say(
        "attribution.exact" if result.exact else "attribution.estimated", method=say(f"method.{method_of(result)}")
    )
    if any(player.std_error for player in named):
        yield say("attribution.errors")
    if not slopes and not adds_up(result):
        residual = result.completeness_residual
        yield (
            say("attribution.residual", residual=number(residual, signed=True))
            if residual
            else say("attribution.apart")
        )


def adds_up(result: Attribution) -> bool:
    """Whether the values lead from the baseline to the output, as nearly as three digits can show."""
    if result.completeness_residual is None or result.baseline is None:
        return False
    sizes = (result.output.value, result.baseline.value, result.attributions[0].attribution or 0)
    return abs(result.completeness_residual) <= 1e-3 * max(map(abs, sizes))
