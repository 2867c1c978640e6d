"""Take over a job of store format 1. Its files stay as they are, and its new manifest holds their seals."""

from collections.abc import Callable
from contextlib import suppress

from pydantic import ValidationError

from onnxplain.contract.stored_jobs import Manifest
from onnxplain.contract.tasks import REPORTS
from onnxplain.errors import Damaged
from onnxplain.storage.database.tables import moment_of
from onnxplain.storage.job_list import JobEntry
from onnxplain.storage.jobs import PLAN, JobFolder
from onnxplain.storage.runs import END, MANIFEST, Run
from onnxplain.storage.store import Store

_PARQUET = b"PAR1"


def adopt_job(store: Store, stored_manifest: bytes, names_of: Callable[[str], list[str]]) -> JobEntry:
    """Return the job's entry for the list. `names_of` gives the names that a model has had. Repeating it is safe."""
    try:
        manifest = Manifest.model_validate_json(stored_manifest)
    except ValidationError:
        raise Damaged("A job's manifest cannot be read.") from None
    run = Run(store, manifest.id, manifest.run)
    manifest.former_seals = _seals(run, is_report=manifest.request["task"] in REPORTS)
    if twin := manifest.request.get("shuffled_label_model"):
        manifest.other_models = {twin: names_of(twin)}
    run.create(MANIFEST, manifest.model_dump_json().encode())
    ending = None
    with suppress(Damaged):
        ending = JobFolder.of(store, manifest).ending()
    return JobEntry(
        id=manifest.id,
        run=manifest.run,
        model_id=manifest.model_id,
        names=names_of(manifest.model_id),
        key=None,
        created_at=moment_of(manifest.created_at),
        ended_at=moment_of(ending.finished_at) if ending else None,
    )


def _seals(run: Run, *, is_report: bool) -> dict[str, str]:
    """A table that was cut short gets no seal, and so counts as damaged."""
    seals = {}
    for file in [END, *run.files("records"), *run.files("models"), *run.files("results"), *run.files("summaries")]:
        scan = run.scan(file)
        is_chunk = file.startswith("results/") and not (is_report or file.startswith(f"results/{PLAN}/"))
        is_table = is_chunk or file.startswith("records/")
        if scan is not None and (scan.tail.endswith(_PARQUET) or not is_table):
            seals[file] = scan.seal_of_all.hex()
    return seals
