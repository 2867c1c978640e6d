"""A model's files, kept as they were uploaded in one zip archive, so that they are written whole or not at all."""

import io
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Self

from onnxplain.contract.versions import ENGINE
from onnxplain.errors import Damaged, NotFound, Unavailable
from onnxplain.storage.store import PIECE_BYTES, Store

_PARTS = ("model", "background", "spec", "check", "spec_alone")
_FILE_COUNT_FROM_END = -12  # two bytes, in the record that ends an archive with no comment


@dataclass(frozen=True)
class _Files[File]:
    model: File
    background: File | None = None
    spec: File | None = None
    check: File | None = None
    weights: Mapping[str, File] = field(default_factory=dict)
    # `spec` as it would be without any dictionary. By it, a revision knows what dictionaries have changed.
    spec_alone: File | None = None

    def _entries(self) -> dict[str, File]:
        parts = {part: file for part in _PARTS if (file := getattr(self, part)) is not None}
        return parts | {f"weights/{name}": file for name, file in self.weights.items()}

    @classmethod
    def _of_entries(cls, entries: dict[str, File]) -> Self:
        parts = {name: file for name, file in entries.items() if name in _PARTS}
        weights = {name.removeprefix("weights/"): file for name, file in entries.items() if name not in _PARTS}
        return cls(**parts, weights=weights)


class OpenFiles(_Files[IO[bytes]]):
    """A model's files as the server has them, which never holds one in memory."""

    @property
    def size(self) -> int:
        return sum(file.seek(0, io.SEEK_END) for file in self._entries().values())

    def with_parts(self, **parts: IO[bytes] | None) -> Self:
        """Return these files, with each part that is given in place of its own."""
        return self._of_entries(self._entries() | {part: file for part, file in parts.items() if file is not None})

    def pack_into(self, target: IO[bytes]) -> None:
        with zipfile.ZipFile(target, "w") as archive:
            for name, file in self._entries().items():
                entry = zipfile.ZipInfo(name)
                entry.file_size = file.seek(0, io.SEEK_END)  # By this zipfile knows when it needs ZIP64.
                file.seek(0)
                with archive.open(entry, "w") as packed:
                    shutil.copyfileobj(file, packed, PIECE_BYTES)
        target.flush()


class ModelFiles(_Files[bytes]):
    """A model's files as a worker loads them."""

    def opened(self) -> OpenFiles:
        return OpenFiles._of_entries({name: io.BytesIO(content) for name, content in self._entries().items()})

    def pack(self) -> bytes:
        packed = io.BytesIO()
        self.opened().pack_into(packed)
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls.read(io.BytesIO(packed))

    @classmethod
    def read(cls, packed: IO[bytes]) -> Self:
        with _open_archive(packed) as archive:
            return cls._of_entries({name: archive.read(name) for name in archive.namelist()})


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
    if not _is_sound(io.BytesIO(packed)):
        raise damaged_model(model_id)
    return packed


def has_sound_archive(store: Store, model_id: str) -> bool:
    """Say whether `read_archive` would succeed, without holding the archive in memory."""
    packed = store.open(archive_path(model_id))
    return packed is not None and _is_sound(packed)


def open_archive(store: Store, model_id: str) -> OpenFiles | None:
    """Return a model's files to be read in pieces, or None if its archive is absent or damaged."""
    packed = store.open(archive_path(model_id))
    if packed is None or not _is_sound(packed):
        return None
    archive = zipfile.ZipFile(packed)
    return OpenFiles._of_entries({name: archive.open(name) for name in archive.namelist()})


def _is_sound(packed: IO[bytes]) -> bool:
    try:
        with _open_archive(packed) as archive:
            return "model" in archive.namelist() and archive.testzip() is None
    except Unavailable, MemoryError:
        raise
    except Exception:  # zipfile raises a dozen kinds, by which byte is wrong.
        return False


@contextmanager
def _open_archive(packed: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    with zipfile.ZipFile(packed) as archive:
        packed.seek(_FILE_COUNT_FROM_END, io.SEEK_END)
        # One wrong length in the directory makes zipfile pass over the later files, such as the spec, in silence.
        if len(set(archive.namelist())) < int.from_bytes(packed.read(2), "little"):
            raise zipfile.BadZipFile("Some of the archive's files are missing.")
        yield archive
