"""Answer the messages about a stored job, whatever its kind."""

from functools import lru_cache
from pathlib import Path

from onnxplain.contract.messages import Content, Done, Export, ReadLines, ReadSummary, RunStep
from onnxplain.errors import Conflict
from onnxplain.storage.jobs import PLAN, VERSIONS, JobFolder, ReportFolder
from onnxplain.tables.writing import write_table
from onnxplain.worker.jobs.context import StoredJob
from onnxplain.worker.jobs.report_job import ReportJob
from onnxplain.worker.jobs.row_job import RowJob
from onnxplain.worker.model_cache import WarmModels


def job_of(models: WarmModels, folder: JobFolder) -> StoredJob:
    kind = ReportJob if isinstance(folder, ReportFolder) else RowJob
    return kind(models, folder)


@lru_cache(maxsize=1)
def _open(models: WarmModels, job_id: str, run: str) -> StoredJob:
    return job_of(models, JobFolder.open(models.store, job_id, run))


def run_step(models: WarmModels, message: RunStep) -> Done:
    job = _open(models, message.job_id, message.run)
    if job.folder.manifest.versions != VERSIONS:
        raise Conflict(
            f"The job began under {job.folder.manifest.versions}, and a worker has {VERSIONS}. Its rows must all come "
            "from one version: give every machine the same, and send the job again.",
            code="version_changed",
        )
    if message.step == PLAN:
        job.folder.finish(PLAN, job.plan().model_dump_json().encode())
    else:
        job.run(message.step)
    return Done()


def read_lines(models: WarmModels, message: ReadLines) -> Content:
    job = _open(models, message.job_id, message.run)
    lines = job.lines(message.part, range(message.start, message.stop), message.limit)
    return Content(data=b"".join(line + b"\n" for line in lines))


def export(models: WarmModels, message: Export) -> Done:
    with _open(models, message.job_id, message.run).results() as table:
        write_table(table, Path(message.path), message.format, bom=message.bom)
    return Done()


def read_summary(models: WarmModels, message: ReadSummary) -> Content:
    summary = _open(models, message.job_id, message.run).summary(message.by, message.label)
    return Content(data=summary.model_dump_json().encode())
