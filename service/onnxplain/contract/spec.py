"""The spec: what a lender tells us about a model that its graph does not."""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from onnxplain.contract import limits
from onnxplain.contract.base import Input, Label, Text, at_most
from onnxplain.errors import listing

FeatureType = Literal["number", "integer", "category"]
OutputKind = Literal["probability", "logit", "score"]

# The key in `features` whose entry gives defaults.
EVERY_FEATURE = "*"

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def as_written(number: float) -> Fraction:
    """Return a number as its author meant it: 0.1 is a tenth."""
    return Fraction(Decimal(repr(number)))


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


class Action(Input):
    """How an applicant may change a feature."""

    direction: Literal["increase", "decrease", "any"] | None = None
    step: float | None = Field(None, gt=0, description="A changed value is a multiple of this. 1 for integers.")
    max_change: float | None = Field(None, gt=0)
    cost: float | None = Field(None, ge=0, description="Per unit, or per switch of a category.")
    fixed_cost: float = Field(0, ge=0)
    to: list[str | int] | None = Field(None, description="The categories that a category may switch to.")
    takes: Text | None = Field(None, description="How long the change takes, such as 'a year'.")


class ReasonWords(Input):
    text: Text
    code: str | None = None


class Reasons(Input):
    """What to tell an applicant, by where the value lies."""

    high: ReasonWords | None = None
    low: ReasonWords | None = None
    missing: ReasonWords | None = None
    category: ReasonWords | None = Field(None, description="Words that are true of every category.")


class Special(Input):
    """A number that is a code, such as -999 for "no credit file", and not a quantity."""

    label: Text | None = None
    code: str | None = None
    reason: Text | None = None


class FeatureSpec(Input):
    label: Text | None = None
    unit: Text | None = None
    type: FeatureType | None = None
    categories: list[str] | None = Field(None, description="The allowed values of a text input.")
    codes: dict[str, int | float] | None = Field(None, description="Names for a category taken as a number.")
    labels: dict[str, Text] | None = Field(None, description="What people call each category.")
    unknown: Literal["refuse", "missing"] = Field("refuse", description="What an unseen category is taken as.")
    special: dict[str, Special] | None = Field(None, description="By the number, written as text.")
    min: float | None = Field(None, description="Bounds advice only.")
    max: float | None = Field(None, description="Bounds advice only.")
    protected: bool = False
    action: Action | None = None
    code: str | None = None
    reason: Text | None = Field(None, description="For a number, this describes one side: high or low.")
    reasons: Reasons | None = None

    @property
    def special_values(self) -> dict[float, Special]:
        return {float(number): special for number, special in (self.special or {}).items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max.")
        if self.codes and len(set(self.codes.values())) < len(self.codes):
            raise ValueError("Two names in codes share a number. Give each category one name.")
        if unread := [text for text in self.special or {} if not _is_number(text)]:
            raise ValueError(f'The keys of special are numbers written as text, such as "-999": see {listing(unread)}.')
        if len(self.special_values) < len(self.special or {}):
            raise ValueError("Two keys of special are the same number. Keep one.")
        return self


class Group(Input):
    """Features that act as one player, and give one reason."""

    features: list[str] = Field(min_length=1)
    label: Text | None = None
    code: str | None = None
    reason: Text | None = None
    reasons: Reasons | None = None


class ContextField(Input):
    """A field that a record must carry, and that the model never sees."""

    label: Text | None = None
    type: FeatureType = "number"
    categories: list[str] | None = Field(None, description="A category's allowed values. Without them, any text.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.categories and self.type != "category":
            raise ValueError('Only a category has `categories`. Add "type": "category".')
        return self


class OutputSpec(Input):
    name: str | None = Field(None, description="The graph's output to explain.")
    kind: OutputKind | None = None
    class_: Label | None = Field(None, alias="class", description="A label or, without labels, a column.")
    label: Text | None = Field(None, description="What the class or score means, such as 'default'.")
    unit: Text | None = Field(None, description="A score's unit.")


class Cutoff(Input):
    """A rule on the spec's class's probability, or on the score."""

    approve_if: Literal["<", "<=", ">", ">="]
    threshold: float
    margin: float = Field(0, ge=0, description="Advice aims this far beyond the threshold.")

    @property
    def sign(self) -> int:
        """1 where a higher output is better for the applicant, and -1 where a lower one is."""
        return 1 if self.approve_if[0] == ">" else -1

    @property
    def aim(self) -> float:
        """What advice aims for: the threshold moved by the margin, added as decimals."""
        return float(as_written(self.threshold) + self.sign * as_written(self.margin))

    def approves(self, output: Any) -> Any:
        """Judge a number, or an array of them."""
        return self.meets(output, self.threshold)

    def meets(self, output: Any, threshold: float) -> Any:
        """Judge by `approve_if` against another threshold, such as a tier's."""
        return _COMPARISONS[self.approve_if](output, threshold)


class Knockout(Input):
    """A condition that declines an applicant whatever the score."""

    when: str = Field(description="An SQL condition on features and context fields.")
    code: str = Field(min_length=1)
    reason: Text


class Tier(Input):
    name: str = Field(min_length=1)
    threshold: float


class Policy(Input):
    knockouts: list[Knockout] = []
    tiers: list[Tier] = Field([], description="An approval's tier is the first whose threshold its output meets.")
    refer_threshold: float | None = Field(None, description="An output that meets only this has the outcome `refer`.")
    max_reasons: int = Field(4, ge=1, le=20)
    min_share: float = Field(0.02, ge=0, le=1, description="Of all the adverse attributions, for a reason to be given.")
    always_if_adverse: list[str] = Field([], description="Features whose reason is added past `max_reasons`.")
    disclose: list[Literal["output", "cutoff"]] = Field(
        ["output", "cutoff"], description="What the applicant's text may state."
    )

    @property
    def thresholds(self) -> list[float]:
        refer = [] if self.refer_threshold is None else [self.refer_threshold]
        return [tier.threshold for tier in self.tiers] + refer

    def check_thresholds(self, cutoff: Cutoff | None) -> None:
        """Raise a ValueError unless the tiers, the decision's threshold and the refer threshold come in that order."""
        if cutoff is None:
            if self.thresholds:
                raise ValueError(
                    "policy.tiers and policy.refer_threshold are met as `decision` says, so add one, such as "
                    '"decision": {"approve_if": "<", "threshold": 0.15}.'
                )
            return
        looser = "below" if cutoff.sign > 0 else "above"
        names = Counter(tier.name for tier in self.tiers)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"policy.tiers has {listing(repeated)} twice. Give each tier its own name.")
        for better, worse in pairwise(self.tiers):
            if cutoff.sign * worse.threshold >= cutoff.sign * better.threshold:
                raise ValueError(
                    f"policy.tiers is out of order: nobody would be in {worse.name!r}. List the best tier first, "
                    f"with each threshold {looser} the one before."
                )
        if beyond := [tier.name for tier in self.tiers if cutoff.sign * (tier.threshold - cutoff.threshold) < 0]:
            raise ValueError(
                f"policy.tiers: the threshold of {listing(beyond)} is {looser} decision.threshold, where nobody is "
                f"approved. End the tiers at {cutoff.threshold:.15g}, or use policy.refer_threshold."
            )
        if self.refer_threshold is not None and cutoff.sign * (self.refer_threshold - cutoff.threshold) >= 0:
            raise ValueError(
                f"policy.refer_threshold must be {looser} decision.threshold, {cutoff.threshold:.15g}: it refers "
                "the outputs that just miss approval."
            )


class BackgroundSpec(Input):
    source: Text | None = None
    stratified_by: str | None = None


class Spec(Input):
    inputs: dict[str, list[str]] | None = Field(None, description="Each input tensor's columns, in order.")
    output: OutputSpec = OutputSpec()
    decision: Cutoff | None = None
    background: BackgroundSpec = BackgroundSpec()
    decimal_mark: Literal[".", ","] | None = Field(None, description="Of the background and the check file.")
    features: Annotated[dict[str, FeatureSpec], at_most(limits.FIELDS)] = Field(
        {}, description='By name. "*" gives defaults for every feature.'
    )
    context: dict[str, ContextField] = {}
    groups: dict[str, Group] = {}
    derived: dict[str, str] = {}
    rules: list[str] = []
    policy: Policy = Policy()
    metadata: dict[str, JsonValue] = Field({}, description="The lender's own notes. Nothing reads them.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        members = Counter(name for group in self.groups.values() for name in group.features)
        if repeated := [name for name, count in members.items() if count > 1]:
            raise ValueError(f"A feature may be in one group only, and once: see {listing(repeated)}.")
        self.policy.check_thresholds(self.decision)
        return self

    def as_file(self) -> bytes:
        """Return JSON with the fields that were given."""
        return self.model_dump_json(exclude_unset=True, indent=2).encode()


def player_names(features: Iterable[str], groups: Mapping[str, Group]) -> list[str]:
    """Name each feature's player: its group, or else the feature itself."""
    group_of = {feature: name for name, group in groups.items() for feature in group.features}
    return [group_of.get(feature, feature) for feature in features]
