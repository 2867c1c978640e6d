"""Results and jobs keep their order when the clock steps."""

import os
from contextlib import closing
from pathlib import Path

import orjson

from onnxplain.settings import Settings
from onnxplain.storage.catalogue import Catalogue
from onnxplain.storage.database import clock
from onnxplain.storage.database.tables import DAY, now
from onnxplain.storage.job_list import JobCatalogue, JobEntry
from onnxplain.storage.opening import open_storage
from onnxplain.storage.result_index import Filter, Scope
from onnxplain.storage.retained import Origin, Retention, new_retained_id

HOUR = DAY // 24
MODEL_ID = "a" * 32
RESULT = orjson.dumps({"provenance": {"task": "predictions"}})


def test_order_survives_steps_of_an_hour_and_a_wild_clock_sets_no_later_time(tmp_path, database_url, monkeypatch):
    store, database = open_storage(Settings(data_dir=tmp_path, database_url=database_url or None))
    with closing(database):
        Catalogue(database, store).add(MODEL_ID, Path(os.devnull), name=None, key="test")
        retention = Retention(database, store.secret)
        jobs = JobCatalogue(database, store.secret)
        made = []
        for offset in (365 * DAY, 0, -HOUR, -HOUR, HOUR, 0):
            monkeypatch.setattr(clock, "now", lambda offset=offset: now() + offset)
            one = new_retained_id()
            retention.keep([retention.prepare(one, RESULT, Origin(MODEL_ID, [], None))], MODEL_ID)
            jobs.add(JobEntry(id=one, run=one, model_id=MODEL_ID, names=[], key=None, created_at=jobs.next_creation()))
            made.append(one)
        in_order = [*made[1:], made[0]]
        assert [one.retained_id for one in retention.search(Filter([Scope()]), None, 10).found] == in_order
        assert [one.id for one in jobs.newest(None, 0, 0, 10)] == in_order[::-1]
