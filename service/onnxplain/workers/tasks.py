"""What workers do for interactive requests. The API names these, and never imports them."""

from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from onnxplain import demo
from onnxplain.contract.base import Record, parse
from onnxplain.contract.checks import Accepted, CheckFailed, Refused
from onnxplain.contract.results import PER_CALL_FIELDS
from onnxplain.contract.tasks import TASKS
from onnxplain.errors import InvalidRecords
from onnxplain.model.files import hash_files
from onnxplain.storage.models import ModelFiles
from onnxplain.workers.warm import WarmModels


def inspect(models: WarmModels, archive: bytes) -> list[bytes]:
    """Run every upload check. A failed check file is an answer and no error, since the service remembers it."""
    files = ModelFiles.unpack(archive)
    try:
        explainer = models.add(files, "refuse")
    except CheckFailed as error:
        model_hash = hash_files(files.model, files.weights)
        return [to_json(Refused(model_hash=model_hash, failure=error.failure, faults=error.faults))]
    return [to_json(Accepted(info=explainer.info, coverage=explainer.model.check_coverage))]


def describe(models: WarmModels, archive: bytes) -> list[bytes]:
    """Describe a stored model. If its check file no longer passes, it says so and stays in service."""
    files = ModelFiles.unpack(archive)
    try:
        info = models.add(files, "warn").info
    except CheckFailed as error:
        info = models.add(replace(files, check=None), "warn").info.with_failed_check(error.detail)
    return [info.model_dump_json().encode()]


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
