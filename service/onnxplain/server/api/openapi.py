"""The OpenAPI document that /docs shows. On the demo, the calls that need an id get a real one as their example."""

import copy
import io
from contextlib import suppress
from typing import Any

import orjson
from fastapi import Request, Response

from onnxplain.contract.base import parse
from onnxplain.contract.calls import CALLS
from onnxplain.contract.examples import DEMO_APPLICANT
from onnxplain.errors import OnnxplainError
from onnxplain.server.api import jobs, problems
from onnxplain.server.api.access import Caller
from onnxplain.server.keys import LOCAL

Document = dict[str, Any]


def with_problem_type(document: Document) -> Document:
    """FastAPI files a response's schema under its route's media type, which is wrong for errors."""
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    for operation in _operations(document):
        for status in ("4XX", "5XX"):
            operation["responses"][status]["content"] = content
    return document


async def with_live_examples(request: Request) -> Response:
    """Make a decision and a job on the demo, or find them made. The document needs no key, so this is for no keys."""
    document = copy.deepcopy(request.app.openapi())
    with suppress(OnnxplainError):  # The demo may have been deleted.
        caller = Caller(request.app.state.service, LOCAL)
        call = parse(CALLS["decisions"], {"records": [DEMO_APPLICANT]})
        result = orjson.loads(*await caller.service.explanations.answer(await caller.model("demo"), call))
        records = [DEMO_APPLICANT | {"card_use": percent} for percent in range(0, 100, 5)]
        job, _ = await jobs.send(caller, "demo", io.BytesIO(orjson.dumps(records)), {"task": "attributions"})
        ids = {"id": result["id"], "job_id": job.id}
        for operation in _operations(document):
            for parameter in operation.get("parameters", []):
                if parameter["name"] in ids:
                    parameter["examples"] = {"demo": {"value": ids[parameter["name"]]}}
        verification = document["paths"]["/v1/verifications"]["post"]["requestBody"]["content"]["application/json"]
        verification["examples"] = {"demo": {"value": result}}
    return Response(orjson.dumps(document), media_type="application/json")


def _operations(document: Document) -> list[dict[str, Any]]:
    return [operation for methods in document["paths"].values() for operation in methods.values()]
