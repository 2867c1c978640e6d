from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer, demo
from onnxplain.contract.examples import DEMO_OPTIONS
from onnxplain.demo.applicants import draw_applicants
from tests.server.api.samples import call, problem, result
from tests.server.jobs import client as jobs

OPTIONS = DEMO_OPTIONS["offers"]


def chart_text(server, path):
    return " ".join(ElementTree.fromstring(server.client.get(path).raise_for_status().text).itertext())


@pytest.mark.parametrize("locale", ["en", "zh", "es"])
@pytest.mark.parametrize("income", [1_000, 90_000])
def test_offers_are_drawn_with_and_without_a_value(demo_server, locale, income):
    record = {name: value for name, value in demo.APPLICANT.items() if name != "debt_ratio"}
    answer = result(
        demo_server, "demo", "offers", record | {"income": income, "card_use": 10}, locale=locale, **OPTIONS
    )
    assert [offer["value"] is None for offer in answer["offers"]] == [income == 1_000] * 2
    assert answer["alt_text"] in chart_text(demo_server, f"/v1/explanations/{answer['id']}/chart.svg")


def test_a_raised_offer_does_not_verify(demo_server):
    claim = result(demo_server, "demo", "offers", demo.APPLICANT | {"card_use": 10}, **OPTIONS)
    claim["offers"][1]["value"] += 500
    verdict = demo_server.client.post("/v1/verifications", json=claim).json()
    assert [difference["path"] for difference in verdict["differences"]] == ["offers[1].value"]


@pytest.mark.parametrize("options", [{}, {"maximise": "loan_amount", "over": {"guarantor": ["maybe"]}}])
def test_bad_options_are_refused_in_a_call_and_before_a_job_starts(demo_server, options):
    assert problem(call(demo_server, "demo", "offers", demo.APPLICANT, **options)) == (422, "invalid_request")
    records, _ = draw_applicants(5)
    assert problem(jobs.send(demo_server, "demo", records, task="offers", **options)) == (422, "invalid_request")


def test_a_job_gives_the_table_the_json_and_the_summary(demo_server):
    records, _ = draw_applicants(120)
    expected = Explainer(*demo.build()).offers(records, **OPTIONS).values
    assert 0 < np.isnan(expected).mean() < 1
    spoilt = pl.concat([records, records.head(1).with_columns(housing=pl.lit("igloo"))], how="vertical_relaxed")
    path = jobs.start(demo_server, "demo", spoilt, task="offers", **OPTIONS)
    jobs.poll(demo_server, path)

    table = pl.read_csv(demo_server.client.get(f"{path}/results?format=csv").content)
    assert "igloo" in table["error"][-1]
    np.testing.assert_array_equal(table.select("offer.1.value", "offer.2.value")[:-1].to_numpy(), expected)
    values = [[offer["value"] for offer in line["offers"]] for line in jobs.lines(demo_server, path)[:-1]]
    np.testing.assert_array_equal(np.array(values, float), expected)

    summary = demo_server.client.get(f"{path}/summary?by=housing").json()
    assert [offer["with"] for offer in summary["offers"]] == ["guarantor: no", "guarantor: yes"]
    assert [offer["offered"]["count"] for offer in summary["offers"]] == list((~np.isnan(expected)).sum(axis=0))
    assert [offer["value"]["mean"] for offer in summary["offers"]] == pytest.approx(np.nanmean(expected, axis=0))
    assert (
        sum(part["offers"][0]["offered"]["count"] for part in summary["slices"])
        == summary["offers"][0]["offered"]["count"]
    )
    for part in ("offers", "offered"):
        assert "guarantor: yes" in chart_text(demo_server, f"{path}/chart.svg?part={part}&by=housing")
