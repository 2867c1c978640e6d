"""What workers do for interactive requests. The API names these, and never imports them."""

from typing import Any

from pydantic_core import to_json

from onnxplain import demo
from onnxplain.contract.base import Record, parse
from onnxplain.contract.results import PER_CALL_FIELDS
from onnxplain.contract.tasks import TASKS
from onnxplain.errors import InvalidRecords
from onnxplain.storage.models import ModelFiles
from onnxplain.workers.warm import WarmModels


def describe(models: WarmModels, archive: bytes) -> list[bytes]:
    """Run every upload check, and return the model's description."""
    return [models.add(ModelFiles.unpack(archive)).info.model_dump_json().encode()]


def check(models: WarmModels, model_id: str, records: list[Record]) -> list[bytes]:
    if faults := models.get(model_id).encode(records)[1]:
        raise InvalidRecords(faults)
    return []


def explain(
    models: WarmModels, model_id: str, task: str, options: dict[str, Any], records: list[Record]
) -> list[bytes]:
    """Return the results' completeness residuals, and then each result without its per-call fields."""
    results = list(models.get(model_id).run(parse(TASKS[task].options, options), records))
    residuals = [getattr(result, "completeness_residual", None) for result in results]
    return [to_json(residuals), *(to_json(result, exclude=set(PER_CALL_FIELDS)) for result in results)]


def build_demo(models: WarmModels) -> list[bytes]:
    files = demo.build()
    return [ModelFiles(files.model, files.background, files.spec).pack()]
