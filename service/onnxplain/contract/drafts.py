"""A revision before it is saved: edits to a spec, and what the result would decide for its background."""

from pydantic import JsonValue

from onnxplain.contract.base import Output
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.predictions import Outcome

type SpecPath = tuple[str, ...]


class SpecEdit(Output):
    path: SpecPath
    value: JsonValue  # None removes the field


class BackgroundOutcomes(Output):
    """Counts of the background's rows."""

    rows: int
    outcomes: dict[Outcome, int]
    tiers: dict[str, int]
    knocked_out: int
    untested_knockouts: list[str]  # the codes of those that read context fields, which a background lacks


class Assessed(Output):
    model: ModelInfo
    outcomes: BackgroundOutcomes | None  # None without a threshold or a background
