"""Attributions: each player's share of the output's distance from a baseline."""

from typing import Literal, Self

from pydantic import Field

from onnxplain import limits
from onnxplain.contract.base import Input, Label, Output, Record, Scale, Value
from onnxplain.contract.methods import Method, Shapley
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.options import Options
from onnxplain.contract.results import Quantity, Result


class BaselineRecords(Input):
    records: list[Record] = Field(min_length=1, max_length=limits.RECORDS)


BaselineChoice = Literal["background", "approved", "near_cutoff", "median"] | BaselineRecords
BaselineKind = Literal["background", "approved", "near_cutoff", "median", "records", "zero"]


class AttributionOptions(Options):
    task = "attributions"

    method: Method = Shapley()
    scale: Scale | None = Field(None, description="By default the first of the model's `scales`.")
    class_: Label | None = Field(None, alias="class")
    baseline: BaselineChoice = "background"
    grouped: bool = Field(False, description="Make each of the spec's groups one player.")
    seed: int = Field(0, ge=0, lt=2**32)

    def resolve(self, model: ModelInfo) -> Self:
        return self.replace(scale=model.scale_for(self.scale), class_=model.class_for(self.class_))


class BaselineInfo(Output):
    value: float = Field(description="The mean output over the baseline's rows.")
    kind: BaselineKind
    rows: int
    hash: str
    source: str | None = None


class PlayerAttribution(Output):
    feature: str = Field(description="The name of the feature or group.")
    label: str
    features: list[str] | None = Field(None, description="A group's members.")
    value: Value = None
    value_unit: str | None = None
    attribution: float | None
    unit: str
    std_error: float | None = None


class Attribution(Result):
    output: Quantity
    baseline: BaselineInfo | None
    attributions: list[PlayerAttribution] = Field(description="Every player, largest magnitude first.")
    exact: bool
    completeness_residual: float | None = Field(description="The attributions' sum less (output − baseline).")
