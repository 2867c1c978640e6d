"""The models that the service holds."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO

from cachetools import LRUCache

from onnxplain.contract import limits
from onnxplain.contract.calls import MODEL_ID_HEADER, Models, StoredModel
from onnxplain.contract.checks import Accepted, CheckFailed, Refused, subjects
from onnxplain.contract.drafts import Assessed, SpecEdit
from onnxplain.contract.messages import ComposeSpec, CountOutcomes, DescribeStored, InspectUpload, WriteDictionary
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.packets import Message, Packet
from onnxplain.contract.records import Name
from onnxplain.errors import (
    Conflict,
    Damaged,
    InvalidModel,
    InvalidRequest,
    NotFound,
    OnnxplainError,
    TooLarge,
    naming_dictionary_rows,
)
from onnxplain.server.auth import Principal
from onnxplain.server.names import Names, check_name, is_name
from onnxplain.server.pool.pool import Pool, task_of
from onnxplain.server.threads import on_database, on_store
from onnxplain.storage.catalogue import Catalogue, Held, no_such_name
from onnxplain.storage.events import Limit
from onnxplain.storage.failed_checks import FailedChecks
from onnxplain.storage.models import (
    ModelFiles,
    OpenFiles,
    archive_path,
    damaged_model,
    description_path,
    has_sound_archive,
    no_such_model,
    open_archive,
)
from onnxplain.storage.sealed import get_sealed, put_sealed
from onnxplain.storage.store import Store

# The errors that, while a worker loads a model, are the model's fault.
_UNSAFE_CAUSES = {
    "worker_crashed": "it crashed the process that loaded it",
    "time_limit": "loading and checking it went past the time limit",
    "memory_limit": "it needs more memory than a worker has",
    "internal_error": "its files could not be read",
}
_ADVICE = "Export it again, and check that its background and check files are not damaged."

type Vet = Callable[[ModelInfo], Awaitable[None]]


@dataclass(frozen=True)
class Upload:
    model: StoredModel
    is_new: bool


@dataclass(frozen=True, kw_only=True)
class Changes:
    """The parts that a revision sends."""

    spec: IO[bytes] | None = None
    dictionary: IO[bytes] | None = None
    background: IO[bytes] | None = None
    check: IO[bytes] | None = None
    edits: Sequence[SpecEdit] = ()


@dataclass(frozen=True, kw_only=True)
class _Revised:
    """The model that an upload revises."""

    info: ModelInfo
    names: list[str]  # those under which its failed checks hold for the caller
    keeps_check: bool


class ModelRegistry:
    """A principal's limit also settles whose failed checks it sees, adds and clears.

    Looking a model up waits for `started`, so that a request that arrives during start-up finds the demo.
    """

    def __init__(
        self, store: Store, pool: Pool, names: Names, catalogue: Catalogue, *, max_mb: int, started: asyncio.Event
    ) -> None:
        self._store = store
        self._pool = pool
        self._names = names
        self._catalogue = catalogue
        self._max_mb = max_mb
        self._started = started
        self._failed_checks = FailedChecks(store)
        self._infos = LRUCache[str, ModelInfo](256)
        self._suspects: set[str] = set()

    async def get(self, principal: Principal, model: str, pinned: str | None = None) -> ModelInfo:
        """Return a model by its id or name. A limited key learns nothing of the others, not even which exist.

        `pinned` is the id of a model that the name points at or has pointed at, and which the principal may use.
        """
        model_id = await self._find(principal, model)
        if pinned is not None and pinned != model_id:
            model_id = await self._find(principal, pinned)
            if model_id != pinned or model not in (await self._held(model_id)).ever:
                raise Conflict(f"{model!r} has never pointed at the model in {MODEL_ID_HEADER}.", code="model_changed")
        return await self.info(model_id)

    async def info(self, model_id: str) -> ModelInfo:
        """Return the model of a result or a job that the caller has been found to reach."""
        return self._infos.get(model_id) or await self._read_info(model_id)

    async def describe(self, principal: Principal, model: str) -> StoredModel:
        """Return a model with its names, and with any failed check that the principal may see."""
        return await self._stored(principal, await self._latest_info(await self._find(principal, model)), model)

    async def describe_all(self, principal: Principal) -> Models:
        """Describe the models that the principal may use, in the order of their names, and the nameless last."""
        await self._started.wait()
        failed = await on_store(self._failed_checks.subjects)
        models = []
        damaged = []
        for model_id, held in sorted((await on_database(self._catalogue.names)).items()):
            if not principal.reaches(model_id, held.now):
                continue
            try:
                await self._check_if_suspect(model_id)
                info = await self._latest_info(model_id)
            except Damaged, InvalidModel:
                damaged.append(model_id)
                continue
            except NotFound:  # It has just been deleted.
                continue
            if failed and not failed.isdisjoint(subjects(info.graph_hash, info.spec)):
                info = await on_store(self._with_failed_check, principal, info, held)
            models.append(_with_names(principal, info, held))
        return Models(models=sorted(models, key=lambda model: (not model.names, model.names)), damaged=damaged)

    async def upload(
        self,
        principal: Principal,
        files: OpenFiles,
        name: str | None,
        dictionary: IO[bytes] | None = None,
        *,
        vet: Vet | None = None,
    ) -> Upload:
        """Check a model in a worker, store it, and point a name at it. `vet` sees it first, and may refuse it."""
        _check_naming(principal, name)
        self._check_size(files)
        rows: list[str] = []
        if dictionary is not None:
            files, rows = await self._with_one_spec(files, {"spec": files.spec, "dictionary": dictionary})
        with naming_dictionary_rows(rows):
            return await self._add(principal, files, name, vet=vet)

    async def revise(self, principal: Principal, model: str, changes: Changes, name: str | None) -> Upload:
        """Upload a model again with some parts changed. No name moves but `name`."""
        _check_naming(principal, name)
        info = await self._latest_info(await self._find(principal, model))
        if changes == Changes():
            raise InvalidRequest("A revision needs a new `spec`, `dictionary`, `background` or `check`. Send one.")
        files, rows = await self._revised_files(info, changes)
        names = _visible_names(principal, info, await self._held(info.id))
        revised = _Revised(info=info, names=names, keeps_check=changes.check is None)
        with naming_dictionary_rows(rows):
            return await self._add(principal, files, name, revised)

    async def try_revision(self, principal: Principal, model: str, changes: Changes) -> Assessed:
        """Return the model that a revision would make. Nothing is stored or recorded."""
        files, rows = await self._revised_files(await self.get(principal, model), changes)
        with self._store.scratch_file() as archive, naming_dictionary_rows(rows):
            await on_store(files.pack_into, archive)
            async with self._pool.admitted(task_of("uploads")):
                inspection = await self._load(InspectUpload(path=archive.name, counts_outcomes=True))
        if isinstance(outcome := inspection.outcome, Refused):
            raise InvalidModel(outcome.failure.detail, outcome.faults, code=CheckFailed.code)
        return Assessed(model=outcome.info, outcomes=inspection.background_outcomes)

    async def assess(self, principal: Principal, model: str) -> Assessed:
        """Return a model with what it decides for its background."""
        info = await self.describe(principal, model)
        async with self._pool.admitted(task_of("uploads")):
            counted = await self._pool.run(CountOutcomes(model_id=info.id))
        return Assessed(model=info, outcomes=counted.background_outcomes)

    async def dictionary(self, principal: Principal, model: str, *, bom: bool = False) -> bytes:
        """Return a model's dictionary as CSV."""
        info = await self.get(principal, model)
        async with self._pool.admitted(task_of("uploads")):
            return (await self._pool.run(WriteDictionary(spec=info.spec, bom=bom))).data

    async def add_demo(self, principal: Principal, archive: bytes) -> None:
        """Store the demo model, to which the limit on uploads does not apply."""
        await self._add(principal, ModelFiles.unpack(archive).opened(), "demo")

    async def point(self, principal: Principal, name: str, model: str) -> StoredModel:
        """Point a name at the model that has this id or name."""
        principal.require_names(name)
        check_name(name)
        info = await self._latest_info(await self._find(principal, model))
        before = await on_database(self._catalogue.point, name, info.id, principal.key.name)
        if before is not None:
            await self._names.tell_replicas()
        return await self._stored(principal, info, name)

    async def history(self, principal: Principal, name: str) -> Name:
        await self._started.wait()
        principal.require_names(name)
        history = await on_database(self._catalogue.history, name) if is_name(name) else None
        if history is None:
            raise no_such_name(name)
        return history

    async def histories(self, principal: Principal, model: str) -> list[Name]:
        """Return the principal's names that point at a model, or ever did."""
        held = await self._held(await self._find(principal, model))
        return [await self.history(principal, name) for name in sorted(filter(principal.owns, held.ever))]

    async def remove_name(self, principal: Principal, name: str) -> None:
        """Make a name point at nothing. Its model, its history and what was made under it stay."""
        await self.history(principal, name)
        await on_database(self._catalogue.remove_name, name, principal.key.name)
        await self._names.tell_replicas()

    async def delete(self, principal: Principal, model: str) -> None:
        """Remove a model and the names that point at it, unless retained results need it."""
        model_id = await self._find(principal, model)
        held = await self._held(model_id)
        # A model that has been another team's may still be that team's way back.
        principal.require_names(*(held.now if principal.owns(model_id) else held.ever))
        await on_store(self._catalogue.delete, model_id, principal.key.name)
        self._infos.pop(model_id, None)
        await self._names.tell_replicas()

    async def absence(self, model_id: str) -> OnnxplainError:
        """Return why a model's archive was not found."""
        is_held = await on_database(self._catalogue.holds, model_id)
        return damaged_model(model_id) if is_held else no_such_model(model_id)

    def suspect(self, model_id: str) -> None:
        """Have the list read this model's files, since a call could not. It is too slow to read every model's."""
        self._suspects.add(model_id)

    async def _check_if_suspect(self, model_id: str) -> None:
        if model_id in self._suspects:
            if not await on_store(has_sound_archive, self._store, model_id):
                raise await self.absence(model_id)
            self._suspects.discard(model_id)

    async def _find(self, principal: Principal, model: str) -> str:
        await self._started.wait()
        await principal.require_model(model)
        model_id = await self._names.current(model)
        if model_id is None:
            raise no_such_model(model)
        return model_id

    async def _held(self, model_id: str) -> Held:
        """Return a model's names. One that has just been deleted has none."""
        return (await on_database(self._catalogue.names, model_id)).get(model_id) or Held(now=[], ever=set())

    async def _stored(self, principal: Principal, info: ModelInfo, asked_as: str | None) -> StoredModel:
        held = await self._held(info.id)
        info = await on_store(self._with_failed_check, principal, info, held)
        return _with_names(principal, info, held, asked_as)

    def _check_size(self, files: OpenFiles) -> None:
        if files.size > self._max_mb << 20:
            raise TooLarge(f"A model's files may take {self._max_mb:,} MB in all. Send fewer background or check rows.")

    async def _revised_files(self, info: ModelInfo, changes: Changes) -> tuple[OpenFiles, list[str]]:
        old = await on_store(open_archive, self._store, info.id)
        if old is None:
            raise await self.absence(info.id)
        files = old.with_parts(background=changes.background, check=changes.check)
        await on_store(self._check_size, files)
        specs = {
            "spec": changes.spec,
            "dictionary": changes.dictionary,
            "old_spec": old.spec,
            "old_spec_alone": old.spec_alone,
        }
        has_new_background = changes.background is not None
        return await self._with_one_spec(files, specs, info, has_new_background=has_new_background, edits=changes.edits)

    async def _with_one_spec(
        self,
        files: OpenFiles,
        parts: dict[str, IO[bytes] | None],
        revises: ModelInfo | None = None,
        *,
        has_new_background: bool = False,
        edits: Sequence[SpecEdit] = (),
    ) -> tuple[OpenFiles, list[str]]:
        """Return the files with the spec that these parts make together, and the features in the dictionary.

        It is stored as JSON, so a model never depends on how a later version reads a table.
        """
        contents = {part: await on_store(_read_part, part, file) for part, file in parts.items() if file is not None}
        message = ComposeSpec(
            parts=list(contents),
            files=list(contents.values()),
            revises=revises.spec if revises else None,
            has_new_background=has_new_background,
            edits=list(edits),
        )
        async with self._pool.admitted(task_of("uploads")):
            composed = await self._pool.run(message)
        spec = BytesIO(composed.spec.encode())
        return files.with_parts(spec=spec, spec_alone=BytesIO(composed.spec_alone.encode())), composed.rows

    async def _add(
        self,
        principal: Principal,
        files: OpenFiles,
        name: str | None,
        revised: _Revised | None = None,
        vet: Vet | None = None,
    ) -> Upload:
        with self._store.scratch_file() as archive:
            await on_store(files.pack_into, archive)
            return await self._add_archive(principal, Path(archive.name), name, revised, vet)

    async def _add_archive(
        self, principal: Principal, archive: Path, name: str | None, revised: _Revised | None, vet: Vet | None
    ) -> Upload:
        limit = principal.limit
        async with self._pool.admitted(task_of("uploads")):
            inspection = (await self._load(InspectUpload(path=str(archive)))).outcome
        if isinstance(inspection, Refused):
            for subject in _blamed(inspection, revised):
                await on_store(self._failed_checks.add, subject, inspection.failure, name, limit)
            raise InvalidModel(inspection.failure.detail, inspection.faults, code=CheckFailed.code)
        info = inspection.info
        is_new = not await on_database(self._catalogue.holds, info.id)
        if not is_new and not await principal.may_use(info.id):
            # A limited key may go back to a model of its own by sending its files again.
            principal.require_names(*((await self._held(info.id)).ever or [None]))
        if vet:
            await vet(info)
        await on_store(self._apply_failed_checks, inspection, name, limit, revised)
        is_unchanged = revised is not None and revised.keeps_check and revised.info.id == info.id
        has_new_check = info.export_check == "passed" and not is_unchanged
        if is_new or has_new_check or not await on_store(has_sound_archive, self._store, info.id):
            await on_store(self._store.put_file, archive_path(info.id), archive)
            await self._keep_info(info)
        else:
            info = await self._latest_info(info.id)
        before = await on_store(self._catalogue.add, info.id, archive, name, principal.key.name)
        if before is not None:  # Even if it is the same: this may repeat a call that could not tell them.
            await self._names.tell_replicas()
        return Upload(await self._stored(principal, info, name), is_new)

    def _apply_failed_checks(self, upload: Accepted, name: str | None, limit: Limit, revised: _Revised | None) -> None:
        """Refuse an upload of a graph that failed a check, unless its own check outweighs that one.

        A check file that a revision only keeps was there before the failure, and is no answer to it.
        """
        coverage = None if revised and revised.keeps_check else upload.coverage
        names = ([name] if name else []) + (revised.names if revised else [])
        checked = subjects(upload.info.graph_hash, upload.info.spec)
        for failure in self._failed_checks.standing(checked, names, limit):
            if coverage is None or not coverage.reaches(failure.needed):
                raise failure.refusal(coverage, [feature.name for feature in upload.info.features])
        if coverage is not None:
            for subject in checked:
                self._failed_checks.clear(subject, coverage, limit)

    def _with_failed_check(self, principal: Principal, info: ModelInfo, held: Held) -> ModelInfo:
        visible = _visible_names(principal, info, held)
        failures = self._failed_checks.standing(subjects(info.graph_hash, info.spec), visible, principal.limit)
        return info.with_failed_check(failures[0].detail) if failures else info

    async def _load[Reply: Packet](self, message: Message[Reply]) -> Reply:
        """Send a message that has a worker load a model's files."""
        try:
            return await self._pool.run(message)
        except OnnxplainError as failure:
            if cause := _UNSAFE_CAUSES.get(failure.code):
                raise InvalidModel(f"The model was refused: {cause}. {_ADVICE}", code="unsafe_model") from None
            raise

    async def _latest_info(self, model_id: str) -> ModelInfo:
        """A description changes only when a check passes, which may happen on another replica."""
        info = self._infos.get(model_id)
        return info if info and info.export_check == "passed" else await self._read_info(model_id)

    async def _read_info(self, model_id: str) -> ModelInfo:
        """A description is derived from the uploaded files, once for each version of the engine."""
        with suppress(Damaged):
            if stored := await on_store(get_sealed, self._store, description_path(model_id)):
                info = ModelInfo.model_validate_json(stored)
                self._infos[model_id] = info
                return info
        try:
            description = await self._load(DescribeStored(model_id=model_id))
        except NotFound:
            raise await self.absence(model_id) from None
        info = description.info.model_copy(update={"id": model_id})
        await self._keep_info(info)
        return info

    async def _keep_info(self, info: ModelInfo) -> None:
        await on_store(put_sealed, self._store, description_path(info.id), info.model_dump_json().encode())
        self._infos[info.id] = info


def _check_naming(principal: Principal, name: str | None) -> None:
    principal.require_names(name)
    if name is not None:
        check_name(name)


def _read_part(part: str, file: IO[bytes]) -> bytes:
    file.seek(0)
    if part != "dictionary":  # A spec has been measured already.
        return file.read()
    content = file.read(limits.SPEC_BYTES + 1)
    if len(content) > limits.SPEC_BYTES:
        raise TooLarge(f"A dictionary may take {limits.SPEC_BYTES >> 20} MB.")
    return content


def _blamed(refusal: Refused, revised: _Revised | None) -> list[str]:
    """Return what a failed check counts against. A model that passed this very file is not what went wrong."""
    if revised and revised.keeps_check and revised.info.export_check == "passed":
        sound = subjects(revised.info.graph_hash, revised.info.spec)
        return [subject for subject in refusal.subjects if subject not in sound]
    return refusal.subjects


def _visible_names(principal: Principal, info: ModelInfo, held: Held) -> list[str]:
    return list(filter(principal.owns, [info.id, *held.ever]))


def _with_names(principal: Principal, info: ModelInfo, held: Held, asked_as: str | None = None) -> StoredModel:
    """Add the principal's names that point at a model. Its `name` is the one it was asked for by, or else the first."""
    names = sorted(held.now if principal.owns(info.id) else filter(principal.owns, held.now))
    name = asked_as if asked_as in names else next(iter(names), None)
    return StoredModel(**{**dict(info), "name": name}, names=names)
