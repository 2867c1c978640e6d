"""The base of each task's options."""

from typing import ClassVar, Self

from onnxplain.contract.base import Input, Locale
from onnxplain.contract.models import ModelInfo


class Options(Input):
    """Everything in a request, besides the record and the model, that a result depends on."""

    task: ClassVar[str]
    per_record: ClassVar[tuple[str, ...]] = ()  # the fields that are lists beside the records

    locale: Locale = "en"

    def resolve(self, model: ModelInfo) -> Self:
        """Fill in the defaults that depend on the model, and refuse what does not apply to it. Idempotent."""
        return self
