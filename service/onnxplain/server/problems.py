"""Every error leaves as RFC 9457 problem details."""

from asyncio import CancelledError
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from onnxplain import logs
from onnxplain.contract.base import fault_of
from onnxplain.contract.problems import ProblemDetails
from onnxplain.errors import InvalidRequest, OnnxplainError, Unavailable
from onnxplain.storage.outages import disk_outage

MEDIA_TYPE = "application/problem+json"
HANDLED = (OnnxplainError, RequestValidationError, HTTPException, ClientDisconnect)


async def respond(request: Request, failure: BaseException) -> Response:
    problem = ProblemDetails.of(as_error(failure))
    headers = dict(failure.headers or {}) if isinstance(failure, HTTPException) else {}
    if problem.status in (429, 503):
        headers["Retry-After"] = "1"
    if problem.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    request.scope["problem"] = problem.code
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def as_error(failure: BaseException) -> OnnxplainError:
    # FastAPI wraps whatever is raised while it reads a body.
    if isinstance(failure, HTTPException) and isinstance(failure.__cause__, OnnxplainError):
        return failure.__cause__
    if not isinstance(failure, OnnxplainError) and (outage := disk_outage(failure)):
        return outage
    match failure:
        case OnnxplainError():
            return failure
        case RequestValidationError():
            faults = [fault_of(details | {"loc": details["loc"][1:]}) for details in failure.errors()]
            return InvalidRequest("Some fields are not valid.", faults)
        case HTTPException():
            error = OnnxplainError(failure.detail, code=HTTPStatus(failure.status_code).name.lower())
            error.status = failure.status_code
            return error
        case CancelledError():
            return Unavailable("The service stopped before it could answer. Send this again.", code="shutting_down")
        case ClientDisconnect():
            return InvalidRequest("The client left before it was answered.", code="client_left")
    logs.log("request_failed", "error", **logs.trace(failure))
    return OnnxplainError("The service failed. Its log says where, under this response's X-Request-ID.")
