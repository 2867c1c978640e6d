"""What the holder of a key may do. Every permission is decided here.

A route declares the role that it needs (see `dependencies`). A service takes the principal, and asks it about each
model, result and job that a call touches.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from onnxplain.errors import Damaged, Forbidden, Unavailable, listing
from onnxplain.server.keys import Key, Role
from onnxplain.server.names import Names, is_id, is_name
from onnxplain.storage.result_index import Scope


@dataclass(slots=True)
class Principal:
    """Who makes a request.

    A key that is limited to a name has the model that the name points at now, and the results and jobs that were made
    under the name. A key that is limited to an id has that model, and all that it made.
    """

    key: Key
    names: Names

    @property
    def limit(self) -> list[str] | None:
        """The names and ids that the key is limited to, or None if it has every model."""
        return self.key.models

    def require_role(self, role: Role) -> None:
        if role not in self.key.roles:
            raise Forbidden(f"This call needs a key with the role {role.value!r}.")

    def owns(self, model: str | None) -> bool:
        """Say whether a name or an id is the key's own."""
        return self.limit is None or model in self.limit

    async def may_use(self, model: str) -> bool:
        """Say whether the key reaches the model that has this id or name."""
        return self.owns(model) or await self._own_name_of(model) is not None

    async def require_model(self, model: str) -> None:
        if not await self.may_use(model):
            raise self.refusal()

    async def made_under(self, model: str, model_id: str) -> list[str]:
        """Return the name, if any, under which a call to this id or name makes its results."""
        if model != model_id:
            return [model]
        if self.owns(model_id):
            return []
        name = await self._own_name_of(model_id)
        if name is None:
            raise self.refusal()
        return [name]

    def reaches(self, model_id: str, names: Collection[str]) -> bool:
        """Say whether the key has a result or a job that this model made under these names."""
        return self.owns(model_id) or any(map(self.owns, names))

    def require_reach(self, model_id: str, names: Collection[str]) -> None:
        if not self.reaches(model_id, names):
            raise self.refusal()

    @property
    def own_names(self) -> list[str]:
        """The names in the key's limit, in order."""
        return sorted(filter(is_name, self.limit or []))

    @property
    def scopes(self) -> list[Scope]:
        """The results that the key reaches."""
        if self.limit is None:
            return [Scope()]
        by_id = [Scope(model_id=model) for model in self.limit if is_id(model)]
        return by_id + [Scope(name=name) for name in self.own_names]

    def require_names(self, *names: str | None) -> None:
        """Refuse to let a limited key change a name that is not its own, or store a model under none."""
        if not all(map(self.owns, names)):
            raise self.refusal()

    def require_every_model(self) -> None:
        if self.limit is not None:
            raise self.refusal()

    def refusal(self) -> Forbidden:
        return Forbidden(
            f"This key is limited to the models {listing(self.limit or [])}. A name gives it the model that the name "
            "points at now, and the results and jobs that were made under the name."
        )

    async def _own_name_of(self, model_id: str) -> str | None:
        outage = None
        for name in self.own_names:
            try:
                with suppress(Damaged):  # A damaged name gives no model, and the key's other names still do.
                    if await self.names.current(name) == model_id:
                        return name
            except Unavailable as failure:  # Only the database can say that a name is absent.
                outage = failure
        if outage:
            raise outage
        return None
