"""Who may do what. Each route takes one of the callers below as a parameter, and reaches models through it."""

from asyncio import to_thread
from dataclasses import dataclass
from typing import Annotated, Any

import orjson
from fastapi import Depends, Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase

from onnxplain.contract import limits
from onnxplain.contract.calls import RetainedPage, Search, StoredModel
from onnxplain.contract.models import ModelInfo
from onnxplain.errors import Forbidden, TooLarge, listing
from onnxplain.server.keys import Key, Role
from onnxplain.server.state import Service
from onnxplain.storage.models import ModelFiles


@dataclass(slots=True)
class Caller:
    """The service as one key sees it. A key that is limited to a name has every model that has had the name."""

    service: Service
    key: Key

    async def may(self, model_id: str) -> bool:
        if self.key.models is None or model_id in self.key.models:
            return True
        return any([model_id in await self.service.registry.history(name) for name in self.key.models])

    async def require(self, model_id: str) -> None:
        if not await self.may(model_id):
            raise self._limited()

    def require_names(self, *names: str | None) -> None:
        """Refuse to let a limited key touch a name that is not its own. None stands for the whole service."""
        if self.key.models is not None and not set(names).issubset(self.key.models):
            raise self._limited()

    async def model(self, model: str) -> ModelInfo:
        """Return a model by its id or name. A limited key learns nothing of the others, not even which exist."""
        await self.service.started.wait()
        if self.key.models is not None and model not in self.key.models:
            await self.require(model)
        return await self.service.registry.get(model)

    async def describe(self, model: str) -> StoredModel:
        await self.model(model)
        return await self.service.registry.describe(model, self.key.models)

    async def models(self) -> list[StoredModel]:
        await self.service.started.wait()
        models = await self.service.registry.describe_all(self.key.models)
        return [model for model in models if await self.may(model.id)]

    async def upload(self, files: ModelFiles, name: str | None) -> tuple[StoredModel, bool]:
        self.require_names(name)
        most = self.service.settings.model_mb
        if files.size > most << 20:
            raise TooLarge(f"A model's files may take {most:,} MB in all. Send fewer background or check rows.")
        return await self.service.registry.upload(files, name, self.key.models, if_held=self.require)

    async def result(self, result_id: str) -> bytes:
        """Return a result by its `id` or `retained_id`."""
        result = await self.service.explanations.find(result_id)
        await self.require(orjson.loads(result)["provenance"]["model_id"])
        return result

    async def search(self, search: Search) -> RetainedPage:
        model_id = (await self.model(search.model)).id if search.model is not None else None
        find = self.service.retention.search
        entries, following = await to_thread(find, search.reference, model_id, search.after, limits.RECORDS)
        seen = [entry for entry in entries if await self.may(entry["result"]["provenance"]["model_id"])]
        results, times = [entry["result"] for entry in seen], [entry["retained_at"] for entry in seen]
        return RetainedPage(results=results, retained_at=times, next=following)

    def _limited(self) -> Forbidden:
        return Forbidden(f"This key is limited to the models {listing(self.key.models or [])}.")


class RequireRole(SecurityBase):
    """A dependency that gives the caller, if the key that the gate found has a role."""

    model = HTTPBearer()
    scheme_name = "key"

    def __init__(self, role: Role | None) -> None:
        self.role = role

    async def __call__(self, request: Request) -> Caller:
        key: Key = request.scope["key"]
        if self.role and self.role not in key.roles:
            raise Forbidden(f"This call needs a key with the role {self.role.value!r}.")
        return Caller(request.app.state.service, key)


async def _service(request: Request) -> Any:
    return request.app.state.service


as_sender = RequireRole(Role.EXPLAIN)
Serving = Annotated[Service, Depends(_service)]
CanManage = Annotated[Caller, Depends(RequireRole(Role.MANAGE))]
CanExplain = Annotated[Caller, Depends(as_sender)]
CanRead = Annotated[Caller, Depends(RequireRole(Role.READ))]
Anyone = Annotated[Caller, Depends(RequireRole(None))]
