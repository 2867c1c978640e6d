"""The parameters that several routes share."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import Depends, Header, Path, Response
from fastapi.openapi.models import Example

from onnxplain.contract.calls import MODEL_ID_HEADER
from onnxplain.contract.jobs import Job
from onnxplain.errors import InvalidRequest, listing, suggestion
from onnxplain.server.dependencies import CanRead, Serving

NOT_MODIFIED: dict[int | str, dict[str, Any]] = {304: {"description": "No change since that ETag"}}


def tagged(body: str, version: str, if_none_match: str) -> Response:
    """Return JSON with an ETag, or nothing if the client has that version."""
    tag = f'"{version}"'
    headers = {"ETag": f"W/{tag}", "Cache-Control": "private, no-cache"}
    if tag in if_none_match:
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type="application/json")


def example(value: object) -> dict[str, Example]:
    """Return what /docs fills a field with, which must run against the demo."""
    return {"demo": Example(value=value)}


async def _known_job(service: Serving, principal: CanRead, job_id: str) -> Job:
    return await service.jobs.get(principal, job_id)


ModelPath = Annotated[str, Path(description="An id or a name.", openapi_examples=example("demo"))]
PinnedModel = Annotated[
    str | None,
    Header(
        alias=MODEL_ID_HEADER,
        description="Answer with this model, even if the name has moved on from it. Results are made under the name.",
    ),
]
KnownJob = Annotated[Job, Depends(_known_job)]


def check_parts(form: Iterable[str], known: list[str]) -> None:
    """Refuse a multipart form that has a part of another name."""
    unknown = set(form).difference(known)
    if unknown:
        part = min(unknown)
        hint = suggestion(part, known) or f" The parts are {listing(known)}."
        raise InvalidRequest(f"Unknown part {part!r}.{hint}")
