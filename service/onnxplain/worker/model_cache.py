"""The models that a worker keeps loaded."""

import gc
import resource
import sys
from pathlib import Path

from onnxplain.contract.base import parse
from onnxplain.contract.spec import Spec
from onnxplain.engine.decision.wording import unworded_sides
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.model.evidence import Vetting
from onnxplain.engine.model.load import load_model
from onnxplain.errors import InvalidSpec
from onnxplain.storage.models import ModelFiles, read_archive
from onnxplain.storage.store import Store

_MAX_MODELS = 32


class WarmModels:
    """Loads models from the store, and keeps those used last within half of the worker's memory."""

    def __init__(self, store: Store, memory_mb: int) -> None:
        self.store = store
        self.memory_mb = memory_mb
        self._loaded: dict[str, Explainer] = {}  # the least recently used first

    @property
    def ids(self) -> frozenset[str]:
        return frozenset(self._loaded)

    def get(self, model_id: str) -> Explainer:
        if (explainer := self._loaded.pop(model_id, None)) is None:
            explainer = self._load(ModelFiles.unpack(read_archive(self.store, model_id)), None, "skip")
            explainer.info.id = model_id  # A later engine may fill in a spec otherwise, but a stored id stands.
        self._loaded[model_id] = explainer
        return explainer

    def add(self, files: ModelFiles, vetting: Vetting) -> Explainer:
        """Load a model that may not be stored yet, and hold it against its check file."""
        explainer = self._load(files, None if vetting == "skip" else files.check, vetting)
        if vetting != "skip":
            explainer.info.warnings += unworded_sides(explainer.model)
        self._loaded.setdefault(explainer.info.id, explainer)
        return explainer

    def clear(self) -> None:
        self._loaded.clear()

    def _load(self, files: ModelFiles, check: bytes | None, vetting: Vetting) -> Explainer:
        while self._loaded and (len(self._loaded) >= _MAX_MODELS or _used_mb() > self.memory_mb / 2):
            del self._loaded[next(iter(self._loaded))]
            gc.collect()
        spec = parse(Spec, {} if files.spec is None else files.spec, InvalidSpec)
        return Explainer.of(load_model(files.model, files.weights, spec, files.background, check, vetting))


def _used_mb() -> int:
    """The memory that counts toward this process's limit, where there is one."""
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize() >> 20
