import orjson
import pytest

from onnxplain.errors import NotFound
from onnxplain.storage.models import archive_path
from onnxplain.storage.retained import Retention, new_retained_id
from onnxplain.storage.store import Store


def results(count):
    fields = {"reference": "case 1", "provenance": {"model_id": "m"}}
    return [orjson.dumps({"retained_id": new_retained_id(), **fields}) for _ in range(count)]


@pytest.mark.parametrize("count", [6, 7])
def test_pages_hold_every_result_once(tmp_path, count):
    store = Store(str(tmp_path))
    store.put(archive_path("m"), b"")
    retention = Retention(store)
    kept = results(count)
    retention.keep("m", kept)
    found = []
    after = ""
    while after is not None:
        page = retention.search(None, "m", after, 3)
        after = page.next
        assert 1 <= len(page.entries) <= 3
        found += [orjson.dumps(entry.result) for entry in page.entries]
    assert sorted(found) == sorted(kept)


def test_nothing_is_retained_for_a_model_that_was_deleted_meanwhile(tmp_path):
    store = Store(str(tmp_path))
    with pytest.raises(NotFound):
        Retention(store).keep("m", results(3))
    assert list(store.paths("retained")) == []
