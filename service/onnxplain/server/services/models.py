"""The models that the service holds, and their names."""

import asyncio
import hashlib
import json
import re
import time
from asyncio import to_thread
from collections.abc import Awaitable, Callable

from cachetools import LRUCache

from onnxplain.contract.calls import StoredModel
from onnxplain.contract.checks import Accepted, CheckFailed, Refused
from onnxplain.contract.messages import DescribeStored, InspectUpload
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.packets import Message, Reply
from onnxplain.contract.versions import ENGINE
from onnxplain.errors import Conflict, InvalidModel, InvalidRequest, NotFound, OnnxplainError, listing
from onnxplain.server.pool.pool import Pool
from onnxplain.storage.failed_checks import FailedChecks, Limit
from onnxplain.storage.models import ModelFiles, archive_path, read_archive
from onnxplain.storage.store import Store

_ID = re.compile(r"[0-9a-f]{32,64}")
_NAME = re.compile(r"\w[\w .-]{0,99}")
# A replica trusts what it read of a name for this long. Whoever changes one waits as long before answering, so
# after a promotion or a deletion is acknowledged, no replica starts a request on the old model.
_TRUST_SECONDS = 0.25
_CONTAINED = {
    "worker_crashed": "it crashed the process that loaded it",
    "time_limit": "loading and checking it went past the time limit",
    "memory_limit": "it needs more memory than a worker has",
    "internal_error": "its files could not be read",
}
_ADVICE = "Export it again, and check that its background and check files are not damaged."


class Registry:
    """A `limit` is that of the caller's key, which settles whose failed checks it sees, adds and clears."""

    def __init__(self, store: Store, pool: Pool) -> None:
        self._store = store
        self._pool = pool
        self._failed_checks = FailedChecks(store)
        self._infos = LRUCache[str, ModelInfo](256)
        self._trusted = LRUCache[str, tuple[float, list[str]]](4096)

    async def get(self, model: str) -> ModelInfo:
        """Return the model that has this id or name."""
        if not (model_id := await self.current(model)):
            raise NotFound(f"There is no model {model[:100]!r}. GET /v1/models lists them.", code="model_not_found")
        return self._infos.get(model_id) or await self._read_info(model_id)

    async def current(self, model: str) -> str | None:
        return next(reversed(await self.history(model)), None)

    async def history(self, model: str) -> list[str]:
        """Return the ids that an id or a name has stood for, the present one last: "" if that was deleted."""
        until, ids = self._trusted.get(model) or (0.0, [])
        if until < (now := time.monotonic()):
            ids = await to_thread(self._read_history, model)
            if ids and ids[-1]:  # A model that is absent may be uploaded at any moment.
                self._trusted[model] = now + _TRUST_SECONDS, ids
        return ids

    async def describe(self, model: str, limit: Limit) -> StoredModel:
        info = await self._latest_info((await self.get(model)).id)
        names = await to_thread(self._read_names)
        return _named(await to_thread(self._with_failed_check, info, names, limit), names, model)

    async def describe_all(self, limit: Limit) -> list[StoredModel]:
        names, paths = await to_thread(lambda: (self._read_names(), set(self._store.paths("models"))))
        ids = sorted(model_id for path in paths if path == archive_path(model_id := path.split("/")[1]))
        infos = [await self._latest_info(model_id) for model_id in ids]
        failed = await to_thread(self._failed_checks.graphs)
        infos = [
            await to_thread(self._with_failed_check, info, names, limit) if info.model_hash in failed else info
            for info in infos
        ]
        return sorted((_named(info, names) for info in infos), key=lambda model: (not model.names, model.names))

    async def upload(
        self,
        files: ModelFiles,
        name: str | None,
        limit: Limit,
        if_held: Callable[[str], Awaitable[None]] | None = None,
    ) -> tuple[StoredModel, bool]:
        """Check a model in a worker and store it. Also say whether it is new. `if_held` may refuse one that is not."""
        if name is not None:
            _check_name(name)
        archive = await to_thread(files.pack)
        with self._pool.admitted():
            inspection = (await self._load(InspectUpload(archive=archive))).outcome
        if isinstance(inspection, Refused):
            await to_thread(self._failed_checks.add, inspection.model_hash, inspection.failure, name, limit)
            raise CheckFailed(inspection.failure, inspection.faults)
        info = inspection.info
        created = not await to_thread(self._store.exists, archive_path(info.id))
        if if_held and not created:
            await if_held(info.id)
        await to_thread(self._settle_failed_checks, inspection, name, limit)
        if created or info.export_check == "passed":
            await to_thread(self._store.put, archive_path(info.id), archive)
            await self._keep_info(info)
        if name is not None:
            return await self.point(name, info.id, limit), created
        return await self.describe(info.id, limit), created

    async def point(self, name: str, model_id: str, limit: Limit) -> StoredModel:
        _check_name(name)
        before = await to_thread(self._read_history, name)
        if before[-1:] != [model_id]:
            ids = [*(earlier for earlier in before if earlier not in (model_id, "")), model_id]
            await to_thread(self._write_history, name, ids)
            await asyncio.sleep(_TRUST_SECONDS if before else 0)
        return await self.describe(name, limit)

    async def delete(self, model_id: str, needed_by: Callable[[str], list[str]]) -> None:
        """Remove a model and the names that point at it, unless `needed_by` finds retained results."""
        await to_thread(self._delete, model_id, needed_by)
        self._infos.pop(model_id, None)
        await asyncio.sleep(_TRUST_SECONDS)

    def _delete(self, model_id: str, needed_by: Callable[[str], list[str]]) -> None:
        if not (retained := needed_by(model_id)):
            archive = read_archive(self._store, model_id)
            self._store.delete(archive_path(model_id))
            # Retention writes and then looks for the model; this deletes and then looks again. One sees the other.
            if retained := needed_by(model_id):
                self._store.put(archive_path(model_id), archive)
        if retained:
            raise Conflict(
                f"Retained results need this model to be verified, such as {listing(retained)}. Find them with "
                "POST /v1/explanations/search, and erase them first.",
                code="model_in_use",
            )
        # A name keeps its past, so that a key limited to it can still read older results and roll back.
        for name in [name for name, ids in self._read_names().items() if ids[-1] == model_id]:
            self._write_history(name, [*self._read_history(name), ""])
        self._store.delete(*self._store.paths(f"models/{model_id}"))

    def _settle_failed_checks(self, upload: Accepted, name: str | None, limit: Limit) -> None:
        """Refuse an upload of a graph that failed a check, unless its own check outweighs that one."""
        graph = upload.info.model_hash
        for failure in self._failed_checks.standing(graph, [name] if name else [], limit):
            if upload.coverage is None or not upload.coverage.reaches(failure.needed):
                raise failure.refusal(upload.coverage, [feature.name for feature in upload.info.features])
        if upload.coverage is not None:
            self._failed_checks.clear(graph, upload.coverage, limit)

    def _with_failed_check(self, info: ModelInfo, histories: dict[str, list[str]], limit: Limit) -> ModelInfo:
        known_as = [info.id, *(name for name, ids in histories.items() if info.id in ids)]
        visible = [name for name in known_as if limit is None or name in limit]
        failures = self._failed_checks.standing(info.model_hash, visible, limit)
        return info.with_failed_check(failures[0].detail) if failures else info

    async def _load(self, message: Message[Reply]) -> Reply:
        """Send a message that has a worker load a model's files."""
        try:
            return await self._pool.run(message)
        except OnnxplainError as failure:
            if cause := _CONTAINED.get(failure.code):
                raise InvalidModel(f"The model was refused: {cause}. {_ADVICE}", code="unsafe_model") from None
            raise

    async def _latest_info(self, model_id: str) -> ModelInfo:
        """A description changes only when a check passes, which may happen on another replica."""
        info = self._infos.get(model_id)
        return info if info and info.export_check == "passed" else await self._read_info(model_id)

    async def _read_info(self, model_id: str) -> ModelInfo:
        """A description is derived from the uploaded files, once for each version of the engine."""
        if stored := await to_thread(self._store.get, _info_path(model_id)):
            self._infos[model_id] = info = ModelInfo.model_validate_json(stored)
            return info
        archive = await to_thread(read_archive, self._store, model_id)
        info = (await self._load(DescribeStored(archive=archive))).info
        return await self._keep_info(info.model_copy(update={"id": model_id}))

    async def _keep_info(self, info: ModelInfo) -> ModelInfo:
        await to_thread(self._store.put, _info_path(info.id), info.model_dump_json().encode())
        self._infos[info.id] = info
        return info

    def _read_history(self, model: str) -> list[str]:
        if _ID.fullmatch(model):
            return [model] if self._store.exists(archive_path(model)) else []
        stored = self._store.get(_name_path(model)) if _NAME.fullmatch(model) else None
        return list(json.loads(stored)["ids"]) if stored else []

    def _write_history(self, name: str, ids: list[str]) -> None:
        self._store.put(_name_path(name), json.dumps({"name": name, "ids": ids}).encode())

    def _read_names(self) -> dict[str, list[str]]:
        """Return each name's history."""
        entries = [json.loads(stored) for path in self._store.paths("names") if (stored := self._store.get(path))]
        return {entry["name"]: entry["ids"] for entry in entries}


def _named(info: ModelInfo, histories: dict[str, list[str]], asked: str | None = None) -> StoredModel:
    names = sorted(name for name, ids in histories.items() if ids[-1] == info.id)
    return StoredModel(**{**dict(info), "name": asked if asked in names else next(iter(names), None)}, names=names)


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or _ID.fullmatch(name):
        raise InvalidRequest(
            "A name is 1 to 100 letters, digits, spaces, '_', '.' and '-'. It starts with a letter or a digit, and "
            "must not look like an id.",
            code="invalid_name",
        )


def _name_path(name: str) -> str:
    # Hashed, because some file systems take 'Loans' and 'loans' for one file.
    return f"names/{hashlib.sha256(name.encode()).hexdigest()}.json"


def _info_path(model_id: str) -> str:
    return f"models/{model_id}/described-by-{ENGINE}.json"
