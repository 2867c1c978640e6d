"""The body that every error is sent in."""

from typing import Self

from pydantic import Field

from onnxplain.contract import limits
from onnxplain.contract.base import Output
from onnxplain.errors import Fault, OnnxplainError, clipped


class ProblemDetails(Output):
    """An error, after RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="A stable name for the kind of error.")
    kind: str | None = Field(None, description="Its class in Python's `onnxplain.errors`, which several codes share.")
    detail: str
    errors: list[Fault] = Field(description="The first 1,000 faults, each with its record's index and its feature.")
    errors_left_out: int = Field(0, description="The number of further faults.")

    @classmethod
    def of(cls, error: OnnxplainError) -> Self:
        faults = error.faults[: limits.FAULTS]
        return cls(
            title=error.code.replace("_", " ").capitalize(),
            status=error.status,
            code=error.code,
            kind=error.kind,
            detail=clipped(error.detail, limits.DETAIL_LENGTH),
            errors=list(map(_short, faults)),
            errors_left_out=error.left_out + len(error.faults) - len(faults),
        )

    def as_error(self) -> OnnxplainError:
        """Return the error that this was made from. Without a `kind`, its class follows from its code or status."""
        kind = OnnxplainError.named(self.kind) if self.kind else OnnxplainError.likeliest(self.code, self.status)
        error = kind.rebuilt(self.detail, self.errors, self.code, self.status)
        error.left_out = self.errors_left_out
        return error


def _short(fault: Fault) -> Fault:
    feature = fault.feature and clipped(fault.feature, limits.MESSAGE_LENGTH)
    return Fault(clipped(fault.message, limits.MESSAGE_LENGTH), fault.record, feature)
