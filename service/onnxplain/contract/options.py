"""The base of each task's options."""

from typing import ClassVar, Self

from onnxplain.contract.base import Input, Locale
from onnxplain.contract.models import ModelInfo


class Options(Input):
    """Everything in a request, besides the record and the model, that a result depends on."""

    task: ClassVar[str]
    per_record: ClassVar[tuple[str, ...]] = ()  # the fields that hold a value for each record
    other_models: ClassVar[tuple[str, ...]] = ()  # the fields that name another uploaded model

    locale: Locale = "en"

    def resolve(self, model: ModelInfo) -> Self:
        """Fill in the defaults that depend on the model, and refuse what does not apply to it. Idempotent."""
        return self

    def named_models(self) -> dict[str, str]:
        """Return the id or name of each further model that is given, by its field."""
        return {field: model for field in self.other_models if (model := getattr(self, field)) is not None}
