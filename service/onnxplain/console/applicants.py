"""One applicant, in a form made from the spec. It is posted, so that no URL holds an applicant's data."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response

from onnxplain import demo, limits
from onnxplain.api.access import Sender
from onnxplain.console.pages import PageRoute, locale_of, render
from onnxplain.contract.base import Record, Value, parse
from onnxplain.contract.calls import CALLS
from onnxplain.contract.models import FeatureInfo, ModelInfo
from onnxplain.contract.tasks import TASKS
from onnxplain.errors import InvalidRequest, OnnxplainError

router = APIRouter(route_class=PageRoute)


@router.get("/console/models/{model}/applicant")
async def show_form(caller: Sender, request: Request, model: str) -> Response:
    stored = await caller.describe(model)
    is_demo = "demo" in stored.names and demo.APPLICANT.keys() <= stored.spec.features.keys()
    form = {f"value.{name}": value for name, value in demo.APPLICANT.items()} if is_demo else {}
    return await render(request, "applicant", model=stored, form=form, result=None)


@router.post("/console/models/{model}/applicant")
async def explain(caller: Sender, request: Request, model: str) -> Response:
    stored = await caller.describe(model)
    form = {name: str(text) for name, text in (await request.form(max_fields=3 * limits.FEATURES)).items()}
    try:
        options = options_of(form) | {"locale": locale_of(request), "records": [_record(stored, form)]}
        if (task := options.pop("task")) not in TASKS:
            raise InvalidRequest("That question needs a file of records.")
        (answer,) = await caller.service.explanations.answer(stored, parse(CALLS[task], options))
    except OnnxplainError as error:
        return await render(request, "applicant", error=error, model=stored, form=form, result=None)
    return await render(
        request, "applicant", model=stored, form=form, result=TASKS[task].result.model_validate_json(answer)
    )


def options_of(form: Mapping[str, Any]) -> dict[str, Any]:
    """Read the question: a task, with its method after a dot, and whichever other options were filled in."""
    task, _, method = str(form.get("question", "")).partition(".")
    options = {
        name: form[name] for name in ("baseline", "class", "label", "by", "shuffled_label_model") if form.get(name)
    }
    return options | {"task": task} | ({"method": {"name": method}} if method else {})


def _record(model: ModelInfo, form: Mapping[str, str]) -> Record:
    """A blank is a missing value; in a derived feature, one to compute."""
    return {feature.name: _value(feature, form.get(f"value.{feature.name}", "")) for feature in model.features}


def _value(feature: FeatureInfo, text: str) -> Value:
    """What is no number goes on as text, for the model to refuse in its own words."""
    with suppress(ValueError):
        if feature.type != "category" and math.isfinite(float(text)):
            return float(text)
    return text or None
