"""A model's files, as an upload sends them and as an explainer is saved and pickled."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxplain.errors import InvalidModel
from onnxplain.python.inputs import is_file, read_file

# The name in a folder of each part of an upload.
FILE_NAMES = {"model": "model.onnx", "spec": "spec.json", "background": "background.parquet", "check": "check.parquet"}


@dataclass(frozen=True, kw_only=True, repr=False)
class UploadFiles:
    model: bytes
    spec: bytes | None = None
    background: bytes | None = None
    check: bytes | None = None
    weights: Mapping[str, bytes] = field(default_factory=dict)

    def parts(self) -> dict[str, bytes]:
        """Return the files that there are, but for the weights, by the name of their part in an upload."""
        return {part: file for part in FILE_NAMES if (file := getattr(self, part)) is not None}

    def by_name(self) -> dict[str, bytes]:
        """Return every file, by its name in a folder."""
        return {**self.weights, **{FILE_NAMES[part]: file for part, file in self.parts().items()}}


def model_files(model: Any, weights: Mapping[str, bytes] | None) -> tuple[bytes, Mapping[str, bytes]]:
    """Return a model's bytes and its weights, which for a path are by default read from beside it."""
    # Deferred, so that a client that only asks for answers never loads them.
    import onnx

    from onnxplain.onnx_files import weights_beside

    if isinstance(model, onnx.ModelProto):
        return model.SerializeToString(), weights or {}
    if not is_file(model):
        fix = "Explainer.from_model(model, X) converts it: see docs/exporting.md. " if hasattr(model, "predict") else ""
        raise InvalidModel(
            f"A {type(model).__name__} is not an ONNX model. {fix}Give its path, its bytes or an onnx.ModelProto."
        )
    file = read_file(model, "model", InvalidModel)
    if weights is None and isinstance(model, str | os.PathLike):
        return file, weights_beside(Path(model))
    return file, weights or {}
