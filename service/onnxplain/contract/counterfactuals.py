"""Counterfactuals: the cheapest allowed changes that bring a record's output to a target."""

from typing import Literal, Self

from pydantic import Field

from onnxplain.contract import limits
from onnxplain.contract.base import Label, Output, Value
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.options import Options
from onnxplain.contract.results import Quantity, Result
from onnxplain.contract.spec import Cutoff
from onnxplain.errors import Fault, InvalidRequest, NotApplicable, suggestion

Status = Literal["optimal", "feasible", "infeasible", "not_found", "already_met"]

MAX_OPTIONS = 10
CUTOFF_EXAMPLE = '{"approve_if": "<", "threshold": 0.5}'


def has_actions(model: ModelInfo) -> bool:
    return any(feature.action for feature in model.spec.features.values())


class AdviceOptions(Options):
    """What counterfactuals and decisions both take."""

    count: int = Field(3, ge=1, le=MAX_OPTIONS, description="The most options to give.")
    max_changes: int = Field(3, ge=1, le=limits.FEATURES, description="The most features that one option changes.")
    target: Cutoff | None = Field(None, description="By default the spec's `decision`.")
    frozen: list[str] = Field([], max_length=limits.FEATURES, description="Features that this applicant cannot change.")
    only: list[str] | None = Field(
        None, max_length=limits.FEATURES, description="The features that may change. By default, all with an action."
    )
    robust: bool = Field(False, description="Give only options that hold if exceeded.")
    within_support: bool = Field(
        False, description="Rule out options outside the data and further out than the record."
    )

    def resolve(self, model: ModelInfo) -> Self:
        target = self.target or model.spec.decision
        _check_names("frozen", self.frozen, model)
        _check_names("only", self.only or [], model)
        if target is None:
            raise NotApplicable(
                f'Advice needs a threshold. Add "decision": {CUTOFF_EXAMPLE} to the spec, or send it as `target`.',
                code="no_threshold",
            )
        if model.spec.output.kind != "score" and not 0 <= target.threshold <= 1:
            raise InvalidRequest("target.threshold is compared with a probability, so it must lie between 0 and 1.")
        only = None if self.only is None else sorted(set(self.only))
        return self.replace(target=target, frozen=sorted(set(self.frozen)), only=only)

    def may_change(self, name: str) -> bool:
        return name not in self.frozen and (self.only is None or name in self.only)


def _check_names(option: str, given: list[str], model: ModelInfo) -> None:
    names = model.spec.features
    if unknown := [name for name in given if name not in names][:20]:
        faults = [Fault(f"{option}: no feature is named {n!r}.{suggestion(n, names)}", feature=n) for n in unknown]
        raise InvalidRequest(f"`{option}` names a feature that the model does not have.", faults)


class CounterfactualOptions(AdviceOptions):
    task = "counterfactuals"

    class_: Label | None = Field(None, alias="class", description="The class whose probability `target` is about.")

    def resolve(self, model: ModelInfo) -> Self:
        if not has_actions(model):
            raise NotApplicable(
                "The spec lets no feature change. Give each one that an applicant can change an action, such as "
                '"features": {"debt": {"action": {"direction": "decrease", "step": 100}}}.',
                code="no_actions",
            )
        resolved = super().resolve(model)
        label = model.class_for(self.class_)
        if self.target is None and label != model.spec.output.class_:
            raise NotApplicable(f'The spec\'s threshold is for another class. Send "target": {CUTOFF_EXAMPLE} too.')
        if self.within_support and model.background is None:
            raise NotApplicable(
                '`within_support` needs a background. Upload the model with one, or send "within_support": false.',
                code="no_background",
            )
        return resolved.replace(class_=label)


class Change(Output):
    feature: str
    label: str
    from_: Value = Field(alias="from")
    to: Value
    unit: str | None = None
    takes: str | None = Field(None, description="How long the change takes.")
    derived: bool = Field(False, description="It follows from the other changes, and costs nothing.")


class Option(Output):
    changes: list[Change]
    cost: float
    output: Quantity = Field(description="From onnxruntime, for the record with these very changes.")
    in_support: bool | None = Field(description="Whether the changed record lies within the background, if any.")
    holds_if_exceeded: bool = Field(
        description="It is established that every further step the same way passes the threshold and knock-outs."
    )


class Counterfactual(Result):
    status: Status
    lower_bound: float | None = Field(description="No allowed change that meets the target costs less.")
    output: Quantity
    target: Cutoff
    options: list[Option] = Field(description="Cheapest first.")
    closest: Option | None = Field(
        None, description="Without options: the allowed change found that comes nearest. It misses the target."
    )
