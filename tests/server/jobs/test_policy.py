"""A policy through a real server: in a job's table and summary, and in what the cache tells apart."""

import io
import json
from collections import Counter

import numpy as np
import polars as pl
import pytest

from tests import graphs
from tests.server.jobs.client import poll, start

SPEC = graphs.spec(
    2,
    decision={"approve_if": "<", "threshold": 10},
    context={"cap": {}, "channel": {"type": "category", "categories": ["web", "branch"]}},
    policy={
        "knockouts": [
            {"when": "x1 > cap", "code": "K1", "reason": "Above the limit"},
            {"when": "channel = 'web' AND x2 > 7", "code": "K2", "reason": "Not sold online"},
        ],
        "tiers": [{"name": "A", "threshold": 5}, {"name": "B", "threshold": 10}],
        "refer_threshold": 13,
    },
)
_random = np.random.default_rng(0)
RECORDS = pl.DataFrame(_random.integers(10, size=(300, 2)), schema=["x1", "x2"]).with_columns(
    cap=_random.integers(5, 12, 300), channel=pl.Series(_random.choice(["web", "Web ", "branch"], 300))
)
_score = pl.col("x1") + pl.col("x2")
_is_web = pl.col("channel") != "branch"
EXPECTED = RECORDS.with_columns(K1=pl.col("x1") > pl.col("cap"), K2=_is_web & (pl.col("x2") > 7)).with_columns(
    band=pl.when(pl.col("K1") | pl.col("K2"))
    .then(pl.lit("decline"))
    .otherwise(_score.replace_strict(dict(enumerate(["A"] * 5 + ["B"] * 5 + ["refer"] * 3)), default="decline"))
)


@pytest.fixture(scope="module")
def model(demo_server):
    background = RECORDS.select("x1", "x2").write_csv()
    files = {"model": graphs.linear([1, 1]), "background": background, "spec": json.dumps(SPEC)}
    return demo_server.client.post("/v1/models", files=files).raise_for_status().json()["id"]


def counts(shares):
    return {name: share["count"] for name, share in shares.items()}


@pytest.mark.parametrize(("task", "column"), [("predictions", "decision"), ("decisions", "outcome")])
def test_a_jobs_table_and_summary_follow_the_policy(demo_server, model, task, column):
    path = start(demo_server, model, RECORDS, task=task)
    assert poll(demo_server, path)["failed"] == 0
    table = pl.read_parquet(io.BytesIO(demo_server.client.get(f"{path}/results?format=parquet").content))
    assert table["tier"].fill_null(table[column]).to_list() == EXPECTED["band"].to_list()

    bands = Counter(EXPECTED["band"])
    summary = demo_server.client.get(f"{path}/summary?by=channel").json()
    assert counts(summary["tiers"]) == {"A": bands["A"], "B": bands["B"]}
    assert counts(summary["outcomes"]) == {
        "approve": bands["A"] + bands["B"],
        "refer": bands["refer"],
        "decline": bands["decline"],
    }
    reasons = {reason["code"]: reason for reason in summary["reasons"]}
    for code in ("K1", "K2"):
        assert reasons[code]["count"] == EXPECTED[code].sum()
        assert reasons[code]["share"] == pytest.approx(EXPECTED[code].sum() / (bands["refer"] + bands["decline"]))
    web = RECORDS.filter(_is_web).height
    assert {part["name"]: part["rows"] for part in summary["slices"]} == {"web": web, "branch": 300 - web}
    by_tier = demo_server.client.get(f"{path}/summary?by=tier").json()["slices"]
    assert [(part["name"], part["rows"]) for part in by_tier[:2]] == [("A", bands["A"]), ("B", bands["B"])]


def test_records_that_differ_in_context_alone_get_their_own_answers(demo_server, model):
    def predict(**context):
        record = {"x1": 4, "x2": 0, "channel": "web", **context}
        return demo_server.client.post(f"/v1/models/{model}/predictions", json={"records": [record]})

    decisions = [predict(cap=cap).json()["results"][0]["decision"] for cap in (9, 3, 9)]
    assert decisions == ["approve", "decline", "approve"]
    refusal = predict()
    assert refusal.status_code == 422
    assert "lacks 'cap'" in refusal.text
