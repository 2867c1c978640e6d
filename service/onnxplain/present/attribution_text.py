"""An attribution in sentences, for an analyst."""

from collections.abc import Iterator

from onnxplain.contract.attributions import LEADING_PLAYERS, Attribution, BaselineInfo, PlayerAttribution
from onnxplain.contract.decisions import ComparedWith
from onnxplain.contract.methods import METHOD_OPTIONS, MethodOptions
from onnxplain.contract.spec import FeatureSpec, Spec
from onnxplain.present.language import Language
from onnxplain.present.limits import policy_limits, record_of
from onnxplain.present.units import for_scale, spoken_scale
from onnxplain.present.values import feature_value


def attribution_sentences(result: Attribution, spec: Spec, words: Language) -> Iterator[str]:
    yield output_sentence(result, spec, words)
    yield from _steps(result, spec, words)


def sentences_without_levels(result: Attribution, spec: Spec, words: Language) -> Iterator[str]:
    """State neither the output nor the baseline's, which lies near the cut-off."""
    assert result.baseline
    key = for_scale("attribution.levels_withheld", spoken_scale(result.output.scale, spec))
    yield words.say(key, unit=result.output.unit, rows=baseline_name(result.baseline, words))
    yield from _steps(result, spec, words)


def _steps(result: Attribution, spec: Spec, words: Language) -> Iterator[str]:
    yield from _players(result, spec, words)
    yield exactness(result, words)
    if any(player.std_error for player in result.attributions[:LEADING_PLAYERS]):
        yield words.say("attribution.errors")
    if result.completeness_residual and not is_complete(result):
        yield words.say("attribution.residual", residual=words.number(result.completeness_residual, signed=True))
    yield from _findings(result, words)


def output_sentence(result: Attribution, spec: Spec, words: Language) -> str:
    output = result.output
    scale = spoken_scale(output.scale, spec)
    baseline = result.baseline
    if baseline is None:
        return words.say(for_scale("attribution.output", scale), output=words.number(output.value), unit=output.unit)
    now, before = words.apart(output.value, baseline.value)
    rows = baseline_name(baseline, words)
    key = for_scale("attribution.output_and_baseline", scale)
    return words.say(key, output=now, unit=output.unit, baseline=before, rows=rows)


def _players(result: Attribution, spec: Spec, words: Language) -> Iterator[str]:
    kind = "attribution.slope_" if has_slopes(result) else "attribution."
    players = [(player, player.attribution) for player in result.attributions if player.attribution is not None]
    named = [(player, size) for player, size in players[:LEADING_PLAYERS] if size]
    for player, size in named:
        value = player_value(player, result, spec, words)
        error = player.std_error
        yield words.say(
            kind + ("up" if size > 0 else "down"),
            player=words.say("attribution.player", label=player.label, value=value) if value else player.label,
            amount=f"{words.number(abs(size))} ± {words.number(error, 2)}" if error else words.number(abs(size)),
            unit=player.unit,
        )
    rest = [size for _, size in players[len(named) :]]
    if any(rest):
        yield words.say(f"{kind}rest", count=len(rest), total=words.number(sum(rest), signed=True))
    elif rest:
        yield words.say(kind + ("rest_zero" if named else "all_zero"), count=len(rest))
    if without := len(result.attributions) - len(players):
        yield words.say("attribution.no_slope", count=without)


def _findings(result: Attribution, words: Language) -> Iterator[str]:
    """What only some methods and options report."""
    if found := result.diagnostics:
        if found.converged is False:
            yield words.say("attribution.not_converged")
        if found.fit_error is not None:
            yield words.say("attribution.fit", error=words.number(found.fit_error))
        if found.outside_share:
            yield words.say("attribution.outside", share=words.percent(found.outside_share))
        if found.conditional_model:
            yield words.say("attribution.conditional")
    if result.interactions and (pair := result.interactions[0]).value:
        labels = [player.label for player in result.attributions if player.feature in pair.features]
        yield words.say(
            "attribution.interaction", pair=words.listed(labels), value=words.number(pair.value, signed=True)
        )
    for other in result.comparisons or []:
        rows = baseline_name(other.baseline, words)
        change = words.number(abs(other.largest_change))
        yield words.say("attribution.comparison", rows=rows, change=change, count=abs(other.largest_rank_change))


def exactness(result: Attribution, words: Language) -> str:
    return words.say(
        "attribution.exact" if result.exact else "attribution.estimated", method=method_name(result, words)
    )


def method_name(result: Attribution, words: Language) -> str:
    return words.say(f"method.{_method_key(result)}")


def method_of(result: Attribution) -> type[MethodOptions]:
    """Return the class that declares what kind of values the result's method gives."""
    return METHOD_OPTIONS[_method_key(result)]


def _method_key(result: Attribution) -> str:
    return str((result.provenance.method or {})["name"])


def has_slopes(result: Attribution) -> bool:
    """Slopes are each in a unit of their own, so they cannot be added."""
    return not method_of(result).in_output_units


def is_complete(result: Attribution) -> bool:
    """Whether the values lead from the baseline to the output, as nearly as three digits can show."""
    if result.completeness_residual is None or result.baseline is None:
        return False
    sizes = (result.output.value, result.baseline.value, result.attributions[0].attribution or 0)
    return abs(result.completeness_residual) <= 1e-3 * max(map(abs, sizes))


def player_value(player: PlayerAttribution, result: Attribution, spec: Spec, words: Language) -> str:
    """A group has none."""
    # A stored result may list an input that is no longer a feature.
    feature = spec.features.get(player.feature, FeatureSpec(unit=player.value_unit))
    marks = policy_limits(player.feature, [player.value], spec, record_of(result))
    return "" if player.features else feature_value(player.value, feature, words, marks=marks)


def baseline_name(baseline: BaselineInfo | ComparedWith, words: Language) -> str:
    return words.say(f"baseline.{baseline.kind}", count=baseline.rows)
