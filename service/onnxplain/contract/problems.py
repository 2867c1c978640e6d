"""The body that every error is sent in."""

from typing import Self

from pydantic import Field

from onnxplain.contract.base import Output
from onnxplain.errors import Fault, OnnxplainError


class ProblemDetails(Output):
    """An error, after RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="A stable name for the kind of error.")
    detail: str
    errors: list[Fault] = Field(description="Every fault, with the index of its record and its feature.")

    @classmethod
    def of(cls, error: OnnxplainError) -> Self:
        title = error.code.replace("_", " ").capitalize()
        return cls(title=title, status=error.status, code=error.code, detail=error.detail, errors=error.faults)
