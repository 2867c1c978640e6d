import asyncio
import math
from dataclasses import replace

import pytest

from onnxplain.contract import limits
from onnxplain.errors import OverLimit
from onnxplain.server.pool.batcher import Computation
from onnxplain.server.services import explanations
from onnxplain.server.services.explanations import CacheableRequest, RecordInput

RECORD = {"x": 1, "y": None}
OPTIONS = {"baseline": "background", "seed": 0, "method": {"name": "shapley", "budget": 100}}
REQUEST = CacheableRequest(
    model_id="model", task="attributions", options=OPTIONS, per_record=["labels"], inputs=[RecordInput(RECORD, [0])]
)


def keys_of(request, secret):
    return asyncio.run(replace(request).keys(secret))


def test_each_part_of_a_request_changes_its_key(monkeypatch):
    baselines = ["median", *({"records": [{"x": x}]} for x in (1, None, math.inf))]
    options = [{"seed": 1}, {"method": {"name": "shapley", "budget": 101}}, *({"baseline": one} for one in baselines)]
    records = [{"x": 2, "y": None}, {"x": "1", "y": None}, {"x": None, "y": 1}, {"x": 1}, {"x": 1, "y": math.inf}]
    requests = [
        REQUEST,
        replace(REQUEST, model_id="other"),
        replace(REQUEST, task="predictions"),
        replace(REQUEST, inputs=[RecordInput(RECORD, [1])]),
        replace(REQUEST, per_record=["scores"]),
        *(replace(REQUEST, options=OPTIONS | change) for change in options),
        *(replace(REQUEST, inputs=[RecordInput(record, [0])]) for record in records),
    ]
    keys = [keys_of(request, b"secret")[0] for request in requests] + keys_of(REQUEST, b"another store")
    for library in ("onnxruntime", "highspy", "numpy"):
        monkeypatch.setitem(explanations.LIBRARIES, library, "0")
        keys += keys_of(REQUEST, b"secret")
    monkeypatch.setattr(explanations, "ENGINE", "0")
    keys += keys_of(REQUEST, b"secret")
    assert len(set(keys)) == len(keys)


def test_an_answer_is_given_up_once_it_grows_past_the_limit(monkeypatch):
    async def collect():
        outcomes = {key: asyncio.Future() for key in "abc"}
        for key in "ab":  # The third never comes.
            outcomes[key].set_result(bytes(60))
        await asyncio.wait_for(explanations._collect(list(outcomes), Computation([], outcomes), {}), 30)

    monkeypatch.setattr(limits, "ANSWER_BYTES", 100)
    with pytest.raises(OverLimit):
        asyncio.run(collect())


def test_a_records_key_ignores_its_neighbours():
    batch = replace(REQUEST, inputs=[RecordInput({"x": 5}, [1]), RecordInput({"y": None, "x": 1}, [0])])
    assert keys_of(batch, b"secret")[1:] == keys_of(REQUEST, b"secret")
