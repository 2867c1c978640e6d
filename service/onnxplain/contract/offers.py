"""Offers: the largest value of one feature that would be approved."""

import math
from itertools import product
from typing import Annotated, Self

from pydantic import Field

from onnxplain.contract import limits
from onnxplain.contract.base import Output, Value
from onnxplain.contract.counterfactuals import CUTOFF_EXAMPLE
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.options import Options
from onnxplain.contract.results import Quantity, Result
from onnxplain.contract.spec import Spec
from onnxplain.errors import InvalidRequest, NotApplicable, OverLimit, suggestion

MAX_COMBINATIONS = 100
MAX_TRIES = 5_000_000  # values run through the model, for one record


class OfferOptions(Options):
    task = "offers"

    maximise: str = Field(description="A feature whose action has a step, such as the loan's amount.")
    over: dict[str, Annotated[list[Value], Field(max_length=limits.ITEMS, fail_fast=True)]] = Field(
        {},
        fail_fast=True,
        description=f"Values to try, by feature or context field. At most {MAX_COMBINATIONS} combinations.",
    )

    @property
    def combinations(self) -> list[dict[str, Value]]:
        """One for each offer. The last name of `over` varies fastest."""
        return [dict(zip(self.over, values, strict=True)) for values in product(*self.over.values())]

    def resolve(self, model: ModelInfo) -> Self:
        if model.spec.decision is None:
            raise NotApplicable(
                f'Offers need a threshold. Add "decision": {CUTOFF_EXAMPLE} to the spec.', code="no_threshold"
            )
        _check_maximised(self.maximise, model.spec)
        for name, values in self.over.items():
            if name == self.maximise:
                raise InvalidRequest(f"over: {name} is the feature to maximise. Leave it out of `over`.")
            _check_varied(name, values, model.spec)
        if math.prod(map(len, self.over.values())) > MAX_COMBINATIONS:
            raise OverLimit(f"`over` makes more than {MAX_COMBINATIONS} combinations. Split them between calls.")
        return self


def _check_maximised(name: str, spec: Spec) -> None:
    if name in spec.context:
        raise InvalidRequest(f"maximise: {name} is a context field, which has no step. Name a feature.")
    if name not in spec.features:
        raise InvalidRequest(f"maximise: no feature is named {name[:80]!r}.{suggestion(name, spec.features)}")
    feature = spec.features[name]
    if name in spec.derived:
        raise InvalidRequest(f"maximise: {name} is derived. Name a feature that it follows from.")
    if feature.type == "category":
        raise InvalidRequest(f"maximise: {name} is a category. Name a number, and put {name} in `over`.")
    if feature.action is None:
        raise NotApplicable(
            f'maximise: {name} has no step. Give it one in the spec, such as "action": {{"step": 500}}.', code="no_step"
        )
    if feature.min is None or feature.max is None:
        raise NotApplicable(
            f"maximise: {name} needs a `min` and a `max` in the spec, since no background gives them.", code="no_bounds"
        )


def _check_varied(name: str, values: list[Value], spec: Spec) -> None:
    known = [*spec.features, *spec.context]
    if name not in known:
        raise InvalidRequest(f"over: no feature or context field is named {name[:80]!r}.{suggestion(name, known)}")
    if name in spec.derived:
        raise InvalidRequest(f"over: {name} is derived. Name a feature that it follows from.")
    if not values:
        raise InvalidRequest(f"over: {name} has no values. List at least one, or leave it out.")
    if len(set(values)) < len(values):
        raise InvalidRequest(f"over: {name} repeats a value. List each one once.")


class Offer(Output):
    with_: dict[str, Value] = Field(alias="with", description="One combination of `over`.")
    with_text: str = Field(description="The combination, as an applicant reads it.")
    value: int | float | None = Field(
        None, description="The largest multiple of the step that is approved and keeps the rules, if there is one."
    )
    value_text: str | None = Field(None, description="The value, with its unit.")
    output: Quantity | None = Field(None, description="From onnxruntime, for the record with this very value.")
    tier: str | None = None
    holds_below: bool | None = Field(None, description="Whether every smaller multiple is approved too.")
    needs_review: bool = Field(False, description="A decision on this offer would need a person's review.")
    review: list[str] = Field([], description="The codes that say why, as in a decision.")


class OfferSet(Result):
    feature: str = Field(description="The one that is maximised.")
    label: str
    unit: str | None
    output: Quantity = Field(description="For the record as it was sent.")
    offers: list[Offer] = Field(description="One for each combination of `over`. Its last name varies fastest.")
