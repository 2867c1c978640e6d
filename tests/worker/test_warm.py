from onnxplain.storage.models import ModelFiles, archive_path
from onnxplain.storage.store import Store
from onnxplain.worker import model_cache
from tests.server.api.samples import linear


def test_the_model_used_least_recently_is_dropped_when_memory_is_short(tmp_path, monkeypatch):
    store = Store(str(tmp_path))
    for first, model_id in enumerate("abc", 1):
        store.put(archive_path(model_id), ModelFiles(**linear(first)).pack())
    models = model_cache.WarmModels(store, memory_mb=1000)
    readings = iter([400, 600, 400, 400])
    monkeypatch.setattr(model_cache, "_used_mb", lambda: next(readings))
    a, b = models.get("a"), models.get("b")
    assert models.get("a") is a
    models.get("c")
    assert models.get("a") is a
    assert models.get("b") is not b
