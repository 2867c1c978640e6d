"""What changes for callers when a name moves from one model to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxplain.contract.models import ModelInfo
from onnxplain.errors import Conflict


class Change(NamedTuple):
    """A setting of the spec. None stands for one that is not set."""

    path: tuple[str, ...]
    before: Any
    after: Any


@dataclass(frozen=True)
class Replacement:
    name: str
    old: ModelInfo
    new: ModelInfo

    @property
    def token(self) -> str:
        """A confirmation holds for these two models alone, so it lapses if the files change or the name moves."""
        return f"{self.name} {self.old.id} {self.new.id}"

    @property
    def spec_changes(self) -> list[Change]:
        """The settings that differ, apart from those of a feature that only one of the models has."""
        old, new = (model.spec.model_dump(mode="json", exclude={"decision"}) for model in (self.old, self.new))
        shared = old["features"].keys() & new["features"].keys()
        for spec in (old, new):
            spec["features"] = {name: about for name, about in spec["features"].items() if name in shared}
        return list(_changes((), old, new))


class Unconfirmed(Conflict):
    def __init__(self, replacement: Replacement) -> None:
        super().__init__(f"The name {replacement.name!r} is in use.")
        self.replacement = replacement


def _changes(path: tuple[str, ...], before: Any, after: Any) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _changes((*path, key), before.get(key), after.get(key))
    elif before != after:
        yield Change(path, before, after)
