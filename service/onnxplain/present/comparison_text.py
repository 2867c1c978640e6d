"""The alt text of a comparison of two models."""

from onnxplain.contract.comparison import ComparisonReport, Swaps
from onnxplain.present.language import Language

_DESCRIBED_FEATURES = 3


def comparison_text(report: ComparisonReport, words: Language) -> str:
    sentences = [words.say("comparison.opening", count=report.rows)]
    if report.swaps:
        sentences += _swap_sentences("comparison.own", report.swaps, words)
    if moved := report.equal_rate_swaps:
        is_equal = moved.only_this_approves.count == moved.only_other_approves.count
        sentences += _swap_sentences("comparison.equal" if is_equal else "comparison.nearest", moved, words)
    if report.same_first_reason is not None:
        sentences.append(words.say("comparison.reasons", share=words.percent(report.same_first_reason)))
    if report.advice_still_valid is not None:
        sentences.append(words.say("comparison.advice", share=words.percent(report.advice_still_valid)))
    if report.difference is not None:
        difference = words.number(report.difference, signed=True)
        sentences.append(words.say("comparison.difference", difference=difference, unit=report.unit))
    if leading := [feature.label for feature in report.features[:_DESCRIBED_FEATURES] if feature.mean_absolute]:
        sentences.append(words.say("comparison.features", features=words.listed(leading)))
    return words.sentences(sentences)


def _swap_sentences(key: str, swaps: Swaps, words: Language) -> list[str]:
    this = swaps.only_this_approves
    other = swaps.only_other_approves
    sentences = [words.say(key, this=words.exact(this.count), other=words.exact(other.count))]
    if this.bad_rate is not None and other.bad_rate is not None:
        rates = {"this": words.percent(this.bad_rate), "other": words.percent(other.bad_rate)}
        sentences.append(words.say("comparison.bad_rates", **rates))
    return sentences
