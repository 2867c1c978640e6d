"""The parts that every kind of result shares."""

from typing import Any

from pydantic import Field

from onnxplain.contract.base import Output, Scale
from onnxplain.contract.displayed import Displayed

# Set by the service on each call, so absent from a cached body.
PER_CALL_FIELDS = frozenset({"id", "cached", "reference", "retained_id"})


class Notice(Output):
    code: str
    message: str
    feature: str | None = None


class Quantity(Output):
    value: float
    scale: Scale
    unit: str


class Provenance(Output):
    task: str
    model_id: str
    model_hash: str
    method: dict[str, Any] | None = None
    algorithm: str | None = None
    seed: int | None = None
    model_rows: int = Field(description="Rows run through the model for this record.")
    version: str
    libraries: dict[str, str] = Field(description="Versions of the libraries that the numbers depend on.")
    request: dict[str, Any] = Field(description="The resolved options and `records`, which holds this one record.")


class Result(Displayed):
    id: str | None = Field(None, description="The cache key. Set by the service.")
    cached: bool = False
    reference: str | None = None
    retained_id: str | None = None
    alt_text: str = ""
    warnings: list[Notice] = []
    provenance: Provenance
