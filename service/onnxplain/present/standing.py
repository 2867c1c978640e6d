"""Where an applicant's output stands, as far as the spec's `disclose` allows. A probability is a percentage here."""

from collections.abc import Iterator
from typing import Literal

from onnxplain.contract.base import Scale
from onnxplain.contract.results import Quantity
from onnxplain.contract.spec import Cutoff, Spec
from onnxplain.present.language import Language

Goal = Literal["approval", "automatic_approval", "target"]

# Further digits than these suggest a precision that no model has.
_LEAST_PROBABILITY = 0.001
_GREATEST_PROBABILITY = 0.999


def discloses_all(spec: Spec) -> bool:
    return {"output", "cutoff"} <= set(spec.policy.disclose)


def standing(
    output: Quantity, cutoff: Cutoff | None, spec: Spec, words: Language, goal: Goal = "approval"
) -> Iterator[str]:
    if "output" in spec.policy.disclose:
        kind = output.scale if output.scale in ("probability", "raw") else "score"
        yield words.say(f"standing.{kind}", value=output_value(output, cutoff, spec, words), unit=output.unit)
        if cutoff and "cutoff" in spec.policy.disclose:
            yield words.say(f"standing.{goal}", condition=condition(cutoff, output.scale, words))
    elif cutoff and "cutoff" in spec.policy.disclose:
        yield goal_sentence(cutoff, output, words, goal)
    if cutoff and cutoff.margin and goal == "target" and "cutoff" in spec.policy.disclose:
        yield words.say("standing.margin", aim=_exact(cutoff.aim, output.scale, words))


def goal_sentence(cutoff: Cutoff, output: Quantity, words: Language, goal: Goal) -> str:
    """State a threshold with its unit, for where no sentence on the output comes before it."""
    bound = words.say("standing.in_unit", condition=condition(cutoff, output.scale, words), unit=output.unit)
    return words.say(f"standing.{goal}", condition=bound)


def output_value(output: Quantity, cutoff: Cutoff | None, spec: Spec, words: Language) -> str:
    """Round an output, but never onto or across a threshold that judges it."""
    marks = _thresholds(cutoff, spec) if cutoff else []
    if output.scale != "probability":
        return words.beside(output.value, *marks)
    if output.value > _GREATEST_PROBABILITY >= max(marks, default=0):
        return words.say("value.over", bound=words.percent(_GREATEST_PROBABILITY))
    if output.value < _LEAST_PROBABILITY <= min(marks, default=1):
        return words.say("value.under", bound=words.percent(_LEAST_PROBABILITY))
    return words.percent(output.value, *marks)


def condition(cutoff: Cutoff, scale: Scale, words: Language) -> str:
    return words.say(f"condition.{cutoff.approve_if}", threshold=_exact(cutoff.threshold, scale, words))


def _thresholds(cutoff: Cutoff, spec: Spec) -> list[float]:
    thresholds = [cutoff.threshold, cutoff.aim, *(tier.threshold for tier in spec.policy.tiers)]
    if spec.decision:
        thresholds.append(spec.decision.threshold)
    if spec.policy.refer_threshold is not None:
        thresholds.append(spec.policy.refer_threshold)
    return thresholds


def _exact(value: float, scale: Scale, words: Language) -> str:
    return words.measure(words.exact(value, shift=2), "%") if scale == "probability" else words.exact(value)
