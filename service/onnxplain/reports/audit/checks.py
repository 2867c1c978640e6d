"""What each check's figure is, and its default limit. docs/audit.md gives each limit's reason."""

from typing import Literal, NamedTuple

from onnxplain.contract.audit import CheckName


class Rule(NamedTuple):
    passes_if: Literal["<=", ">="]
    limit: float
    measure: str
    by_worst_row: bool = False  # the figure is the worst row's, and not the mean


_FOLLOWS = "How far the attributions move {}, as a share of how far the model's own responses move."
_GAIN = (
    "The area gained over random order by {} players in attribution order, as a share of what the order of the "
    "model's own responses gains."
)
_GAP = "The share of the credit that differs {}."

RULES: dict[CheckName, Rule] = {
    "parameter_randomisation": Rule(">=", 0.5, _FOLLOWS.format("when the weights or leaves are scrambled")),
    "label_randomisation": Rule(">=", 0.5, _FOLLOWS.format("on the twin that was trained on shuffled labels")),
    "deletion": Rule(">=", 0.5, _GAIN.format("deleting")),
    "insertion": Rule(">=", 0.5, _GAIN.format("inserting")),
    "completeness": Rule(
        "<=",
        0.05,
        "The largest residual, as a share of the distance from the baseline or, if more, of the output's spread.",
        by_worst_row=True,
    ),
    "surrogate_fit": Rule(">=", 0.75, "The share of the output's variance on fresh neighbours that the fit explains."),
    "stability": Rule("<=", 0.05, _GAP.format("after a small change that the output hardly notices")),
    "baseline_agreement": Rule("<=", 0.5, _GAP.format("from another baseline")),
    "background_agreement": Rule("<=", 0.05, _GAP.format("with another sample of the background")),
    "seed_agreement": Rule("<=", 0.05, _GAP.format("with another seed")),
    "method_agreement": Rule("<=", 0.33, _GAP.format("under another method")),
    "counterfactual_validity": Rule(
        ">=", 1, "The least share of a row's options that keep to the spec and meet the target.", by_worst_row=True
    ),
    "counterfactual_coverage": Rule(">=", 0.5, "The share of the declined rows that have a valid option."),
}
