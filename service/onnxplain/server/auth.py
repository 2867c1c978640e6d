"""What the holder of a key may do. Every permission is decided here.

A route declares the role that it needs (see `dependencies`). A service takes the principal, and asks it about each
model that a call touches.
"""

from dataclasses import dataclass

from onnxplain.errors import Forbidden, listing
from onnxplain.server.keys import Key, Role
from onnxplain.server.names import Names


@dataclass(slots=True)
class Principal:
    """Who makes a request. A key that is limited to a name may use every model that has had the name."""

    key: Key
    names: Names

    @property
    def limit(self) -> list[str] | None:
        """The names and ids that the key is limited to, or None if it has every model."""
        return self.key.models

    def require_role(self, role: Role) -> None:
        if role not in self.key.roles:
            raise Forbidden(f"This call needs a key with the role {role.value!r}.")

    async def may_use(self, model: str) -> bool:
        """Say whether the key reaches the model that has this id or name."""
        if self.limit is None or model in self.limit:
            return True
        for name in self.limit:
            if model in await self.names.history(name):
                return True
        return False

    async def require_model(self, model: str) -> None:
        if not await self.may_use(model):
            raise self._refusal()

    def require_names(self, *names: str | None) -> None:
        """Refuse to let a limited key change a name that is not its own, or store a model under none."""
        if self.limit is not None and not set(names).issubset(self.limit):
            raise self._refusal()

    def require_every_model(self) -> None:
        if self.limit is not None:
            raise self._refusal()

    def _refusal(self) -> Forbidden:
        return Forbidden(f"This key is limited to the models {listing(self.limit or [])}.")
