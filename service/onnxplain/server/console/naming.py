"""What moving a name would change, for the page that asks before it is moved."""

from dataclasses import dataclass
from typing import Self

from onnxplain.contract.drafts import Assessed
from onnxplain.errors import Conflict, NotFound
from onnxplain.present.language import Language
from onnxplain.server.auth import Principal
from onnxplain.server.console.differences import Difference, differences
from onnxplain.server.console.forms import Refusal
from onnxplain.server.names import check_name
from onnxplain.server.state import Service


@dataclass(frozen=True, kw_only=True)
class Comparison:
    before: Assessed | None
    after: Assessed
    differences: list[Difference]

    @classmethod
    def of(cls, before: Assessed | None, after: Assessed, words: Language) -> Self:
        found = differences(before.model, after.model, words) if before else []
        return cls(before=before, after=after, differences=found)


async def target_of(service: Service, principal: Principal, name: str) -> str:
    """Return the id that a name points at, or "" if it is free."""
    principal.require_names(name)
    check_name(name)
    try:
        return (await service.models.history(principal, name)).id or ""
    except NotFound:
        return ""


def moved_meanwhile(name: str, words: Language) -> Conflict:
    """A confirmation holds only for the model that it showed."""
    return Conflict(words.say("names.moved_meanwhile", name=name), code=Refusal.code)
