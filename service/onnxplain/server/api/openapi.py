"""The OpenAPI document that /docs shows. On the demo, the calls that need an id get a real one as their example."""

import copy
import io
from contextlib import suppress
from typing import Any

import orjson
from fastapi import Request, Response

from onnxplain.contract.base import parse
from onnxplain.contract.calls import DecisionRequest
from onnxplain.contract.examples import DEMO_APPLICANT
from onnxplain.errors import OnnxplainError
from onnxplain.server import problems
from onnxplain.server.auth import Principal
from onnxplain.server.dependencies import current_service
from onnxplain.server.keys import LOCAL
from onnxplain.server.state import Service

Document = dict[str, Any]


def corrected(document: Document) -> Document:
    """Mend, in place, what FastAPI writes that is untrue or that stops a generator of clients."""
    _set_problem_type(document)
    _drop_object_defaults(document)
    _drop_unsendable_nulls(document)
    return document


def _set_problem_type(document: Document) -> None:
    """FastAPI files a response's schema under its route's media type, which is wrong for errors."""
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    for operation in _operations(document):
        for status in ("4XX", "5XX"):
            operation["responses"][status]["content"] = content


def _drop_object_defaults(document: Document) -> None:
    """Generators leave out a whole call if an object has a default. Each of its own fields has one all the same."""
    for schema in document["components"]["schemas"].values():
        for field in schema.get("properties", {}).values():
            if isinstance(field.get("default"), dict) and field["default"]:
                del field["default"]


def _drop_unsendable_nulls(document: Document) -> None:
    """A form, a query and a header have no null. A generated client would send the text "None" for one."""
    for operation in _operations(document):
        fields = [parameter["schema"] for parameter in operation.get("parameters", [])]
        if form := operation.get("requestBody", {}).get("content", {}).get("multipart/form-data"):
            name = form["schema"].get("$ref", "").rpartition("/")[2]
            fields += document["components"]["schemas"].get(name, form["schema"])["properties"].values()
        for field in fields:
            if {"type": "null"} in field.get("anyOf", []):
                field["anyOf"].remove({"type": "null"})
                if len(field["anyOf"]) == 1:
                    field |= field.pop("anyOf")[0]


async def with_live_examples(request: Request) -> Response:
    """Make a decision and a job on the demo, or find them made. The document needs no key, so this is for no keys."""
    document = copy.deepcopy(request.app.openapi())
    if root_path := request.scope["root_path"]:
        document["servers"] = [{"url": root_path}]
    with suppress(OnnxplainError):  # The demo may have been deleted.
        await _add_live_examples(document, await current_service(request))
    return Response(orjson.dumps(document), media_type="application/json")


async def _add_live_examples(document: Document, service: Service) -> None:
    principal = Principal(LOCAL, service.names)
    call = parse(DecisionRequest, {"records": [DEMO_APPLICANT]})
    (answer,) = await service.explanations.answer(principal, "demo", call)
    result = orjson.loads(answer)
    records = [DEMO_APPLICANT | {"card_use": percent} for percent in range(0, 100, 5)]
    file = io.BytesIO(orjson.dumps(records))
    submission = await service.jobs.submit(principal, "demo", file, {"task": "attributions"})
    ids = {"id": result["id"], "job_id": submission.job.id}
    for operation in _operations(document):
        for parameter in operation.get("parameters", []):
            if parameter["name"] in ids:
                parameter["examples"] = {"demo": {"value": ids[parameter["name"]]}}
    verification = document["paths"]["/v1/verifications"]["post"]["requestBody"]["content"]["application/json"]
    verification["examples"] = {"demo": {"value": result}}


def _operations(document: Document) -> list[dict[str, Any]]:
    return [operation for methods in document["paths"].values() for operation in methods.values()]
