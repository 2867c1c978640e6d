"""Outcomes and reasons as they happen: in the metrics, and in the charts of trends."""

import json
from collections import Counter
from datetime import UTC, datetime
from xml.etree import ElementTree

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from onnxplain.contract.records import Trend, Trends
from onnxplain.present.charts.trends import trend_charts
from onnxplain.present.language import language
from onnxplain.server import metrics
from tests.records.lender import APPROVED, DECLINED, new_files, new_name, ok, problem

ODD_CODE = '<b>"R,1"\\\n'


def counts(exposition, model):
    samples = (sample for family in text_string_to_metric_families(exposition) for sample in family.samples)
    return {
        sample.labels.get("outcome") or sample.labels["code"]: sample.value
        for sample in samples
        if sample.labels.get("model") == model and sample.name.endswith("_total")
    }


def test_metrics_count_each_decision_that_is_sent(lender):
    admin = lender.admin
    files = new_files(ODD_CODE)
    context = {name: {"type": "category"} for name in ("outcome", "reasons", "needs_review")}
    model = admin.add(files=files | {"spec": json.dumps(json.loads(files["spec"]) | {"context": context}).encode()})
    misleading = dict.fromkeys(context, ',"reasons":[') | {"outcome": "refer"}
    records = [record | misleading for record in (APPROVED, DECLINED, DECLINED)]
    sent = admin.retain(model, records, retain=False) + admin.retain(model, records, once=model)
    assert sent[-1]["cached"]
    admin.retain(model, records, once=model)
    admin.retain(model, records, task="predictions")
    assert not admin.ask(model, [records[0], {}]).is_success

    reasons = Counter(reason["code"] for decision in sent for reason in decision["reasons"])
    assert reasons[ODD_CODE] == 4
    assert counts(admin.get("/metrics").text, model) == {"approve": 2, "refer": 0, "decline": 4, **reasons}


def test_the_series_are_bounded():
    def decision(code):
        fields = {"id": None, "outcome": "decline", "reasons": [{"code": code}], "needs_review": False}
        return json.dumps(fields, separators=(",", ":")).encode()

    metrics.count_decisions("first", [decision("x" * 101), *(decision(f"R{number}") for number in range(300))])
    first = counts(generate_latest().decode(), "first")
    assert (len(first), first["decline"], first["(other)"]) == (3 + 200, 301, 102)
    for number in range(100):
        metrics.count_decisions(f"later-{number}", [decision("R1")])
    assert counts(generate_latest().decode(), "first") == {}


def test_trends_have_alt_text_and_charts(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name, new_files(ODD_CODE))
    path = f"/v1/models/{name}/trends"
    assert ok(admin.get(path))["alt_text"] == "No decision was retained in this period."
    assert "No decision was retained" in admin.get(f"{path}/chart.svg").text

    admin.retain(name, [APPROVED, DECLINED, DECLINED, DECLINED])
    trends = ok(admin.get(f"{path}?every=month"))
    assert f"Declined: 75 at {trends['periods'][0]['start'][:7]}." in trends["alt_text"]
    assert "拒绝" in ok(admin.get(f"{path}?locale=zh"))["alt_text"]
    for part, words in {
        "outcomes": "Approved",
        "reasons": '<b>"R,1"',
        "count": "Decisions",
        "mean_output": "Mean",
    }.items():
        chart = admin.get(f"{path}/chart.svg", params={"part": part, "every": "week"})
        assert words in "".join(ElementTree.fromstring(chart.text).itertext())
    assert problem(lender.key("loans").get(f"{path}/chart.svg")) == (403, "forbidden")


def test_a_month_with_no_decision_is_a_gap_in_the_shares():
    def month(year, number, declines):
        outcomes = {"approve": 8 - declines, "decline": declines}
        start = datetime(year, number, 1, tzinfo=UTC)
        return Trend(start=start, count=8, outcomes=outcomes, reasons={"R1": declines}, mean_output=0.5)

    charts = trend_charts(Trends(periods=[month(2025, 12, 2), month(2026, 2, 5)]), "month", language("en"))
    lines = {
        part: [[point.value for point in curve.points] for curve in chart.curves] for part, chart in charts.items()
    }
    assert list(charts["outcomes"].places.values()) == ["2025-12", "2026-01", "2026-02"]
    assert lines == {
        "outcomes": [[75, None, 37.5], [25, None, 62.5]],
        "reasons": [[25, None, 62.5]],
        "count": [[8, 0, 8]],
        "mean_output": [[0.5, None, 0.5]],
    }
