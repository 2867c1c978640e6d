"""The bodies of the HTTP calls."""

from typing import Self

from pydantic import Field, model_validator

from onnxplain.contract import limits
from onnxplain.contract.attributions import AttributionOptions
from onnxplain.contract.base import Input, Output, SentRecord
from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.offers import OfferOptions
from onnxplain.contract.options import Options
from onnxplain.contract.predictions import PredictionOptions
from onnxplain.contract.records import Reference

# Asks for one model that the name in the URL points at, or has pointed at.
MODEL_ID_HEADER = "X-Model-Id"


class Call(Options):
    """What a request holds besides its task's options. Only the records bear on the results."""

    records: list[SentRecord] = Field(
        max_length=limits.RECORDS, description="By feature name; null is a missing value."
    )
    references: list[Reference | None] | None = Field(
        None, max_length=limits.RECORDS, description="The caller's own id for each record."
    )
    retain: bool = Field(False, description="Store each result under a `retained_id`.")

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name in ("references", *self.per_record):
            if (entries := getattr(self, name)) is not None and len(entries) != len(self.records):
                raise ValueError(f"There are {len(self.records)} records and {len(entries)} {name}. Give one for each.")
        return self


CALL_FIELDS = set(Call.model_fields) - set(Options.model_fields)


class PredictionRequest(PredictionOptions, Call): ...


class AttributionRequest(AttributionOptions, Call): ...


class CounterfactualRequest(CounterfactualOptions, Call): ...


class DecisionRequest(DecisionOptions, Call): ...


class OfferRequest(OfferOptions, Call): ...


CALLS: dict[str, type[Call]] = {
    call.task: call
    for call in (PredictionRequest, AttributionRequest, CounterfactualRequest, DecisionRequest, OfferRequest)
}


class Results[AnyResult](Output):
    results: list[AnyResult] = Field(description="One for each record, in order.")


class StoredModel(ModelInfo):
    names: list[str] = Field(description="Every name that points at this model.")


class Models(Output):
    models: list[StoredModel]
    damaged: list[str] = Field([], description="The ids of models whose files cannot be read. Upload them again.")


class NameTarget(Input):
    id: str = Field(description="A model's id, or a name that points at it now.")
