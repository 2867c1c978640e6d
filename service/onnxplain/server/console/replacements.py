"""What changes for callers when a name moves from one model to another."""

from dataclasses import dataclass

from onnxplain.contract.models import ModelInfo
from onnxplain.errors import Conflict
from onnxplain.present.language import Language
from onnxplain.server.console.differences import Difference, differences


@dataclass(frozen=True)
class Replacement:
    name: str
    old: ModelInfo
    new: ModelInfo

    @property
    def token(self) -> str:
        """A confirmation holds for these two models alone, so it lapses if the files change or the name moves."""
        return f"{self.name} {self.old.id} {self.new.id}"

    def differences(self, words: Language) -> list[Difference]:
        return differences(self.old, self.new, words)


class Unconfirmed(Conflict):
    def __init__(self, replacement: Replacement) -> None:
        super().__init__(f"The name {replacement.name!r} is in use.")
        self.replacement = replacement
