from xml.etree import ElementTree

import pytest

from onnxplain import demo
from tests.server.api.samples import call, problem, result
from tests.servers import wait_until


def chart(server, path, **view):
    response = server.client.get(f"{path}/chart.svg", params=view)
    assert response.headers["content-type"] == "image/svg+xml", response.text
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    return ElementTree.fromstring(response.text)


@pytest.mark.parametrize("task", ["predictions", "attributions", "counterfactuals"])
def test_a_result_is_drawn_in_its_own_language_and_described_by_its_alt_text(demo_server, task):
    answer = call(demo_server, "demo", task, demo.APPLICANT, headers={"Accept-Language": "zh-CN"}).json()["results"][0]
    drawn = chart(demo_server, f"/v1/explanations/{answer['id']}")
    assert drawn.findtext("{*}desc") == answer["alt_text"]
    assert "违约" in answer["alt_text"]
    assert not drawn.findtext("{*}title").isascii()


def test_a_decision_has_a_chart_of_each_part(demo_server):
    decision = result(demo_server, "demo", "decisions", demo.APPLICANT)
    path = f"/v1/explanations/{decision['id']}"
    assert chart(demo_server, path).findtext("{*}title") == "From the baseline to this output"
    assert "Option 3" in chart(demo_server, path, part="counterfactual").findtext("{*}desc")
    missing = demo_server.client.get(f"{path}/chart.svg?part=other")
    assert problem(missing) == (404, "chart_not_found")
    assert "'attribution', 'counterfactual'" in missing.json()["detail"]


@pytest.mark.parametrize("view", ["min=2&max=1", "min=nan", "max=inf", "width=10", "top=0", "mni=1"])
def test_a_bad_view_is_refused(demo_server, view):
    answer = result(demo_server, "demo", "attributions", demo.APPLICANT)
    response = demo_server.client.get(f"/v1/explanations/{answer['id']}/chart.svg?{view}")
    assert problem(response) == (422, "invalid_request")


@pytest.mark.parametrize(
    ("request_", "title", "marks", "count"),
    [
        ({"task": "attributions"}, "Spread of the attributions, by branch", "box", 3 * 2),
        ({"task": "importance", "label": "defaulted"}, "Permutation importance, by branch", "whisker", 3 * 2),
    ],
)
def test_a_jobs_chart_has_a_row_for_each_feature_and_slice(demo_server, request_, title, marks, count):
    records = [demo.APPLICANT | {"card_use": at, "branch": "ab"[at % 2], "defaulted": at // 50} for at in range(99)]
    job = demo_server.client.post("/v1/models/demo/jobs", json=request_ | {"records": records}).json()
    path = f"/v1/jobs/{job['id']}"
    wait_until(lambda: demo_server.client.get(path).json()["state"] == "done", 120)
    drawn = chart(demo_server, path, by="branch", top=3)
    assert drawn.findtext("{*}title") == title
    assert len(drawn.findall(f"*[@class='{marks}']")) == count
    assert "Credit card limit in use, a (50 rows)" in drawn.findtext("{*}desc")
