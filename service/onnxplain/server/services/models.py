"""The models that the service holds."""

import asyncio
from asyncio import to_thread
from dataclasses import dataclass

from cachetools import LRUCache

from onnxplain.contract.calls import StoredModel
from onnxplain.contract.checks import Accepted, CheckFailed, Refused, subjects
from onnxplain.contract.messages import DescribeStored, InspectUpload
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.packets import Message, Reply
from onnxplain.errors import Conflict, InvalidModel, NotFound, OnnxplainError, TooLarge, listing
from onnxplain.server.auth import Principal
from onnxplain.server.names import TRUST_SECONDS, History, Names, check_name
from onnxplain.server.pool.pool import Pool
from onnxplain.storage.failed_checks import FailedChecks, Limit
from onnxplain.storage.models import ModelFiles, archive_path, description_path, model_ids, read_archive
from onnxplain.storage.retained import Retention
from onnxplain.storage.store import Store

# The errors that, while a worker loads a model, are the model's fault.
_UNSAFE_CAUSES = {
    "worker_crashed": "it crashed the process that loaded it",
    "time_limit": "loading and checking it went past the time limit",
    "memory_limit": "it needs more memory than a worker has",
    "internal_error": "its files could not be read",
}
_ADVICE = "Export it again, and check that its background and check files are not damaged."


@dataclass(frozen=True)
class Upload:
    model: StoredModel
    is_new: bool


class ModelRegistry:
    """A principal's limit also settles whose failed checks it sees, adds and clears.

    Looking a model up waits for `started`, so that a request that arrives during start-up finds the demo.
    """

    def __init__(
        self, store: Store, pool: Pool, names: Names, retention: Retention, *, max_mb: int, started: asyncio.Event
    ) -> None:
        self._store = store
        self._pool = pool
        self._names = names
        self._retention = retention
        self._max_mb = max_mb
        self._started = started
        self._failed_checks = FailedChecks(store)
        self._infos = LRUCache[str, ModelInfo](256)

    async def get(self, principal: Principal, model: str) -> ModelInfo:
        """Return a model by its id or name. A limited key learns nothing of the others, not even which exist."""
        model_id = await self._find(principal, model)
        return self._infos.get(model_id) or await self._read_info(model_id)

    async def describe(self, principal: Principal, model: str) -> StoredModel:
        """Return a model with its names, and with any failed check that the principal may see."""
        return await self._describe(await self._find(principal, model), model, principal.limit)

    async def describe_all(self, principal: Principal) -> list[StoredModel]:
        """Describe the models that the principal may use, in the order of their names, and the nameless last."""
        await self._started.wait()
        histories = await to_thread(self._names.histories)
        failed = await to_thread(self._failed_checks.subjects)
        models = []
        for model_id in await to_thread(model_ids, self._store):
            if not await principal.may_use(model_id):
                continue
            info = await self._latest_info(model_id)
            if failed and not failed.isdisjoint(subjects(info.graph_hash, info.spec)):
                info = await to_thread(self._with_failed_check, info, histories, principal.limit)
            models.append(_with_names(info, histories))
        return sorted(models, key=lambda model: (not model.names, model.names))

    async def upload(self, principal: Principal, files: ModelFiles, name: str | None) -> Upload:
        """Check a model in a worker, store it, and point a name at it."""
        principal.require_names(name)
        if files.size > self._max_mb << 20:
            raise TooLarge(f"A model's files may take {self._max_mb:,} MB in all. Send fewer background or check rows.")
        if name is not None:
            check_name(name)
        return await self._add(principal, await to_thread(files.pack), name)

    async def add_demo(self, principal: Principal, archive: bytes) -> None:
        """Store the demo model, to which the limit on uploads does not apply."""
        await self._add(principal, archive, "demo")

    async def point(self, principal: Principal, name: str, model: str) -> StoredModel:
        """Point a name at the model that has this id or name."""
        principal.require_names(name)
        info = await self.get(principal, model)
        await self._names.point(name, info.id)
        return await self._describe(info.id, name, principal.limit)

    async def delete(self, principal: Principal, model: str) -> None:
        """Remove a model and the names that point at it, unless retained results need it."""
        stored = await self.describe(principal, model)
        principal.require_names(*stored.names)
        await to_thread(self._delete, stored.id)
        self._infos.pop(stored.id, None)
        await asyncio.sleep(TRUST_SECONDS)

    async def _find(self, principal: Principal, model: str) -> str:
        await self._started.wait()
        await principal.require_model(model)
        model_id = await self._names.current(model)
        if model_id is None:
            raise NotFound(f"There is no model {model[:100]!r}. GET /v1/models lists them.", code="model_not_found")
        return model_id

    async def _describe(self, model_id: str, asked_as: str | None, limit: Limit) -> StoredModel:
        info = await self._latest_info(model_id)
        histories = await to_thread(self._names.histories)
        info = await to_thread(self._with_failed_check, info, histories, limit)
        return _with_names(info, histories, asked_as)

    async def _add(self, principal: Principal, archive: bytes, name: str | None) -> Upload:
        limit = principal.limit
        with self._pool.admitted():
            inspection = (await self._load(InspectUpload(archive=archive))).outcome
        if isinstance(inspection, Refused):
            for subject in inspection.subjects:
                await to_thread(self._failed_checks.add, subject, inspection.failure, name, limit)
            raise InvalidModel(inspection.failure.detail, inspection.faults, code=CheckFailed.code)
        info = inspection.info
        is_new = not await to_thread(self._store.exists, archive_path(info.id))
        if not is_new:
            await principal.require_model(info.id)
        await to_thread(self._apply_failed_checks, inspection, name, limit)
        if is_new or info.export_check == "passed":
            await to_thread(self._store.put, archive_path(info.id), archive)
            await self._keep_info(info)
        if name is not None:
            await self._names.point(name, info.id)
        return Upload(await self._describe(info.id, name, limit), is_new)

    def _delete(self, model_id: str) -> None:
        retained = self._retention.needing(model_id)
        if not retained:
            archive = read_archive(self._store, model_id)
            self._store.delete(archive_path(model_id))
            # Retention writes and then looks for the model; this deletes and then looks again. One sees the other.
            retained = self._retention.needing(model_id)
            if retained:
                self._store.put(archive_path(model_id), archive)
        if retained:
            raise Conflict(
                f"Retained results need this model to be verified, such as {listing(retained)}. Find them with "
                "POST /v1/explanations/search, and erase them first.",
                code="model_in_use",
            )
        self._names.mark_deleted(model_id)
        self._store.delete(*self._store.paths(f"models/{model_id}"))

    def _apply_failed_checks(self, upload: Accepted, name: str | None, limit: Limit) -> None:
        """Refuse an upload of a graph that failed a check, unless its own check outweighs that one."""
        checked = subjects(upload.info.graph_hash, upload.info.spec)
        for failure in self._failed_checks.standing(checked, [name] if name else [], limit):
            if upload.coverage is None or not upload.coverage.reaches(failure.needed):
                raise failure.refusal(upload.coverage, [feature.name for feature in upload.info.features])
        if upload.coverage is not None:
            for subject in checked:
                self._failed_checks.clear(subject, upload.coverage, limit)

    def _with_failed_check(self, info: ModelInfo, histories: dict[str, History], limit: Limit) -> ModelInfo:
        known_as = [info.id, *(name for name, history in histories.items() if info.id in history)]
        visible = [name for name in known_as if limit is None or name in limit]
        failures = self._failed_checks.standing(subjects(info.graph_hash, info.spec), visible, limit)
        return info.with_failed_check(failures[0].detail) if failures else info

    async def _load(self, message: Message[Reply]) -> Reply:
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
        if stored := await to_thread(self._store.get, description_path(model_id)):
            info = ModelInfo.model_validate_json(stored)
            self._infos[model_id] = info
            return info
        archive = await to_thread(read_archive, self._store, model_id)
        description = await self._load(DescribeStored(archive=archive))
        info = description.info.model_copy(update={"id": model_id})
        await self._keep_info(info)
        return info

    async def _keep_info(self, info: ModelInfo) -> None:
        await to_thread(self._store.put, description_path(info.id), info.model_dump_json().encode())
        self._infos[info.id] = info


def _with_names(info: ModelInfo, histories: dict[str, History], asked_as: str | None = None) -> StoredModel:
    """Add the names that point at a model. Its `name` is the one that it was asked for by, or else the first."""
    names = sorted(name for name, history in histories.items() if history[-1] == info.id)
    name = asked_as if asked_as in names else next(iter(names), None)
    return StoredModel(**{**dict(info), "name": name}, names=names)
