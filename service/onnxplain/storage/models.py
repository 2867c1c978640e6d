"""A model's files, kept as they were uploaded in one zip archive, so that they are written whole or not at all."""

import io
import zipfile
from dataclasses import dataclass, field
from typing import Self

from onnxplain.contract.versions import ENGINE
from onnxplain.errors import Damaged, NotFound
from onnxplain.storage.store import Store

_PARTS = ("model", "background", "spec", "check")
_FILE_COUNT = slice(-12, -10)  # in the record that ends an archive with no comment


@dataclass(frozen=True)
class ModelFiles:
    model: bytes
    background: bytes | None = None
    spec: bytes | None = None
    check: bytes | None = None
    weights: dict[str, bytes] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(map(len, self._entries().values()))

    def _entries(self) -> dict[str, bytes]:
        parts = {part: content for part in _PARTS if (content := getattr(self, part)) is not None}
        return parts | {f"weights/{name}": content for name, content in self.weights.items()}

    def pack(self) -> bytes:
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in self._entries().items():
                archive.writestr(name, content)
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        # One wrong length in the directory makes zipfile pass over the later files, such as the spec, in silence.
        if len(entries) < int.from_bytes(packed[_FILE_COUNT], "little"):
            raise zipfile.BadZipFile("Some of the archive's files are missing.")
        parts = {part: entries.pop(part) for part in _PARTS if part in entries}
        return cls(**parts, weights={name.removeprefix("weights/"): content for name, content in entries.items()})


def archive_path(model_id: str) -> str:
    return f"models/{model_id}/files.zip"


def description_path(model_id: str) -> str:
    return f"models/{model_id}/described-by-{ENGINE}"


def no_such_model(model: str) -> NotFound:
    return NotFound(f"There is no model {model[:100]!r}. GET /v1/models lists them.", code="model_not_found")


def damaged_model(model_id: str) -> Damaged:
    return Damaged(f"The stored files of the model {model_id} are damaged. Upload the same files again to mend it.")


def read_archive(store: Store, model_id: str) -> bytes:
    """Return a model's archive, once each file in it has matched its checksum."""
    packed = store.get(archive_path(model_id))
    if packed is None:
        raise NotFound(f"The model {model_id} has been deleted. Upload it again.", code="model_not_found")
    try:
        ModelFiles.unpack(packed)
    except Exception:  # zipfile raises a dozen kinds, by which byte is wrong.
        raise damaged_model(model_id) from None
    return packed
