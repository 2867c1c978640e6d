"""The calls that explain records: one route for each task."""

import asyncio
import re
import sys
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Body, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from onnxplain import demo
from onnxplain.api.access import Sender, as_sender
from onnxplain.api.models import ModelPath, example
from onnxplain.contract.base import Locale, parse
from onnxplain.contract.calls import CALLS, Call, Results
from onnxplain.contract.tasks import TASKS
from onnxplain.errors import InvalidRequest

Answer = Coroutine[Any, Any, Response]
_WISH = re.compile(r"(?:^|,) *([a-z]+)[\w-]*(?: *; *q=(\d(?:\.\d+)?))?")


class _DirectRoute(APIRoute):
    """Documented by its endpoint's signature, but called directly: FastAPI's injection takes longer than a hit."""

    def get_route_handler(self) -> Callable[[Request], Answer]:
        async def handle(request: Request) -> Response:
            caller = await as_sender(request)
            if request.headers.get("content-type", "").startswith("multipart"):
                raise InvalidRequest("Send this call's records as JSON. A file of them goes to the model's /jobs.")
            call = parse(CALLS[self.name], await request.body())
            if "locale" not in call.model_fields_set and (languages := request.headers.get("accept-language")):
                call = call.replace(locale=preferred_locale(languages))
            answer: Answer = self.endpoint(caller, request.path_params["model"], call)
            return await (answer if len(call.records) < 2 else _while_connected(request, answer))

        return handle


async def _while_connected(request: Request, answer: Answer) -> Response:
    """Drop a call's remaining records when its client hangs up, or retries would pile up behind work for nobody."""
    working, leaving = asyncio.ensure_future(answer), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def preferred_locale(accept_language: str) -> Locale:
    """Return the one of our languages that a client weighs most, or lists first."""
    wishes = sorted(_WISH.findall(accept_language.lower()), key=lambda wish: -float(wish[1] or 1))
    languages = (language for language, _ in wishes)
    return next((locale for language in languages for locale in get_args(Locale) if locale == language), "en")


def _add_route(task: str) -> None:
    async def explain(caller: Sender, model: ModelPath, call: Call) -> Response:
        results = await caller.service.explanations.answer(await caller.model(model), call)
        return Response(b'{"results":[%s]}' % b",".join(results), media_type="application/json")

    explain.__annotations__["call"] = Annotated[
        CALLS[task], Body(openapi_examples=example({"records": [demo.APPLICANT]}))
    ]
    results = Results[TASKS[task].result]  # type: ignore[misc, valid-type]
    about = sys.modules[TASKS[task].options.__module__].__doc__
    router.post(f"/v1/models/{{model}}/{task}", name=task, description=about, response_model=results)(explain)


router = APIRouter(tags=["Explaining"], route_class=_DirectRoute)
for _task in TASKS:
    _add_route(_task)
