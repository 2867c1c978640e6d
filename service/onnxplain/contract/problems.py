"""The errors that only a service has, and the body that every error is sent in."""

from typing import Self

from pydantic import Field

from onnxplain.contract.base import Output
from onnxplain.errors import Fault, OnnxplainError


class Unauthorized(OnnxplainError):
    status, code = 401, "unauthorized"


class Forbidden(OnnxplainError):
    status, code = 403, "forbidden"


class TooLarge(OnnxplainError):
    status, code = 413, "too_large"


class Busy(OnnxplainError):
    status, code = 429, "overloaded"


class Unavailable(OnnxplainError):
    status, code = 503, "unavailable"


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

    def error(self) -> OnnxplainError:
        """Return the error that this describes, as the class that has its code where there is one."""
        kinds = OnnxplainError.__subclasses__()
        kind = next((kind for kind in kinds if kind.code == self.code), OnnxplainError)
        error = kind.__new__(kind)
        OnnxplainError.__init__(error, self.detail, self.errors, code=self.code)
        error.status = self.status
        return error
