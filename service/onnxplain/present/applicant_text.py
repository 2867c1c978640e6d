"""Predictions, ways forward and decisions in sentences, for an applicant. A probability is a percentage here."""

from collections.abc import Iterator

from onnxplain.contract.base import Scale
from onnxplain.contract.counterfactuals import Change, Counterfactual, Option
from onnxplain.contract.decisions import Decision
from onnxplain.contract.predictions import Prediction
from onnxplain.contract.results import Quantity
from onnxplain.contract.spec import Cutoff
from onnxplain.present.language import Language


def prediction_sentences(result: Prediction, words: Language) -> Iterator[str]:
    if result.decision:
        yield words.say(f"decision.{result.decision}")
    yield standing(result.output, result.cutoff, words)


def decision_sentences(result: Decision, words: Language) -> Iterator[str]:
    yield words.say(f"decision.{result.outcome}")
    yield standing(result.output, result.cutoff, words)
    if texts := [reason.text.rstrip(".。") for reason in result.reasons]:
        yield words.say("decision.reasons", count=len(texts), reasons=words.clauses(texts))
    elif result.outcome == "decline":
        yield words.say("decision.no_reasons")
    if advice := result.counterfactual:
        if advice.target.model_dump(exclude={"margin"}) != result.cutoff.model_dump(exclude={"margin"}):
            yield words.say("standing.target", condition=condition(advice.target, result.output.scale, words))
        # A feature that the spec gives no label would reach the applicant as a column's name.
        options = [advice.closest] if advice.closest else advice.options
        if all(change.label != change.feature for option in options for change in option.changes):
            yield from _ways_forward(advice, words)
        elif advice.options:
            yield words.say("decision.ask")
        else:
            yield words.say(f"advice.{advice.status}")


def counterfactual_sentences(result: Counterfactual, words: Language) -> Iterator[str]:
    yield standing(result.output, result.target, words, "target")
    yield from _ways_forward(result, words)


def _ways_forward(result: Counterfactual, words: Language) -> Iterator[str]:
    yield words.say(f"advice.{result.status}", count=len(result.options))
    for place, option in enumerate(result.options, 1):
        yield from _option(option, words.say("advice.option", place=place), result.target, words)
        yield from cautions(option, words)
    if result.closest:
        yield from _option(result.closest, words.say("advice.closest"), result.target, words)
    if result.options or result.closest:
        yield words.say("advice.no_promise")


def _option(option: Option, name: str, target: Cutoff, words: Language) -> Iterator[str]:
    changes = words.clauses(instruction(change, words) for change in option.changes)
    yield words.say("advice.changes", name=name, changes=changes)
    yield words.say("advice.would_give", output=output_value(option.output, target, words))


def cautions(option: Option, words: Language) -> Iterator[str]:
    if option.in_support is False:
        yield words.say("advice.unusual")
    if not option.holds_if_exceeded:
        yield words.say("advice.fragile")


def instruction(change: Change, words: Language) -> str:
    before = change.from_
    after = change.to
    kind = "switch"
    if isinstance(before, int | float) and isinstance(after, int | float):
        kind = "raise" if after > before else "lower"
    if change.derived:
        kind = "derived"
    before, after = _ends(change, change.unit, words)
    text = words.say(f"change.{kind}", label=change.label, before=before, after=after)
    return words.say("change.takes", change=text, takes=change.takes) if change.takes else text


def short_change(change: Change, words: Language) -> str:
    before, after = _ends(change, None, words)
    return words.say("change.short", label=change.label, before=before, after=words.measure(after, change.unit))


def _ends(change: Change, unit: str | None, words: Language) -> tuple[str, str]:
    """An advised value is written in full, since that very number was checked. Only a derived one is rounded."""
    before = change.from_
    after = change.to
    if change.derived and isinstance(before, int | float) and isinstance(after, int | float):
        first, last = words.apart(before, after)
        return words.measure(first, unit), words.measure(last, unit)
    return words.value(before, unit), words.value(after, unit)


def standing(output: Quantity, cutoff: Cutoff | None, words: Language, goal: str = "approval") -> str:
    kind = "probability" if output.scale == "probability" else "score"
    said = [words.say(f"standing.{kind}", value=output_value(output, cutoff, words), unit=output.unit)]
    if cutoff:
        said.append(words.say(f"standing.{goal}", condition=condition(cutoff, output.scale, words)))
    if cutoff and cutoff.margin and goal == "target":
        said.append(words.say("standing.margin", aim=_exact(_aim(cutoff), output.scale, words)))
    return words.sentences(said)


def output_value(output: Quantity, cutoff: Cutoff | None, words: Language) -> str:
    marks = (cutoff.threshold, _aim(cutoff)) if cutoff else ()
    if output.scale == "probability":
        return words.percent(output.value, *marks)
    return words.beside(output.value, *marks)


def condition(cutoff: Cutoff, scale: Scale, words: Language) -> str:
    return words.say(f"condition.{cutoff.approve_if}", threshold=_exact(cutoff.threshold, scale, words))


def _aim(cutoff: Cutoff) -> float:
    """Return the threshold moved by the margin. Fifteen digits drop the binary rounding of the sum."""
    return float(f"{cutoff.aim:.15g}")


def _exact(value: float, scale: Scale, words: Language) -> str:
    return f"{words.exact(value, shift=2)}%" if scale == "probability" else words.exact(value)
