"""Offers, trends and the reports that compare, in Chromium. What a page shows is compared with what the API gives."""

import polars as pl
import pytest
from playwright.sync_api import expect

from onnxplain import demo
from onnxplain.demo.applicants import draw_applicants
from tests.server.api.samples import result
from tests.server.console.test_editing import CUTOFF, upload
from tests.server.console.test_lifecycle import PHONE

# 3.25 · x1 − x2 is above 0 on three quarters of these rows.
SMALL_FILE = pl.DataFrame(
    {"x1": [0, 1, 2, 3] * 20, "x2": 0, "side": ["east", "west"] * 40, "case": [f"case-{row}" for row in range(80)]}
)


@pytest.fixture(scope="module", autouse=True)
def models(demo_server):
    upload(demo_server, "asked", 3.25, decision=CUTOFF)
    upload(demo_server, "rival", 3.25, decision=CUTOFF | {"threshold": 5})


def start(analyst, server):
    """Send the form, wait for the job's end, and return the job."""
    analyst.follow("Start the job")
    expect(analyst.page.get_by_label("Slice by")).to_be_visible()
    analyst.check()
    return server.client.get(f"/v1/jobs/{analyst.page.url.rpartition('/')[2]}").json()


def test_an_analyst_finds_the_largest_loan_for_each_value_of_another_feature(demo_server, visit):
    analyst = visit(demo_server, "/console/models/demo/applicant", **PHONE)
    expect(analyst.page.get_by_label("Find the largest")).to_be_hidden()
    analyst.type("Guarantor", "yes")
    analyst.type("Question", "Offers")
    analyst.type("Find the largest", "Loan amount")
    analyst.type("For each value of", "Credit card")
    analyst.type("Values to try", "10, 30")
    analyst.follow("Explain")
    assert "with a semicolon" in analyst.text
    analyst.page.get_by_label("Values to try").fill("10; 30")
    analyst.follow("Explain")
    options = {"maximise": "loan_amount", "over": {"card_use": [10, 30]}}
    offers = result(demo_server, "demo", "offers", demo.APPLICANT | {"guarantor": "yes"}, **options)
    assert offers["alt_text"] in analyst.text
    assert [row[:2] for row in analyst.table("Largest offers")] == [
        [offer["with_text"], offer["value_text"]] for offer in offers["offers"]
    ]
    analyst.check()


def test_offers_for_a_file_try_every_category(demo_server, visit):
    analyst = visit(demo_server, "/console/models/demo/jobs")
    analyst.attach("Records", "few.csv", draw_applicants(6)[0].write_csv().encode())
    analyst.type("Question", "Offers")
    analyst.type("Find the largest", "Loan amount")
    analyst.type("For each value of", "Guarantor")
    assert sorted(start(analyst, demo_server)["request"]["over"]["guarantor"]) == ["no", "yes"]


def test_a_file_of_decisions_is_retained_by_reference_and_shows_in_trends(demo_server, visit):
    analyst = visit(demo_server, "/console/models/asked/trends", **PHONE)
    assert "No decision was retained" in analyst.text
    analyst.follow("Send a file", "link")
    analyst.attach("Records", "cases.csv", SMALL_FILE.write_csv().encode())
    analyst.type("Reference column", "case")
    analyst.page.get_by_label("Retain the results").check()
    start(analyst, demo_server)
    assert "Declined" in demo_server.client.post("/console/decisions", data={"reference": "case-4"}).text

    analyst.page.goto("/console/models/asked/trends")
    analyst.type("Count by", "Month")
    analyst.follow("Show")
    ((_, approved, declined),) = analyst.table("Outcomes of retained decisions")
    assert (approved, declined) == ("75", "25")
    analyst.check()
    day = demo_server.client.get("/v1/models/asked/trends").json()["periods"][-1]["start"][:10]
    assert "models: 80" in demo_server.client.get(f"/console/models/asked/trends?last={day}").text
    assert demo_server.client.get(f"/console/models/asked/trends?first={day}&last=2020-01-01").status_code == 422


@pytest.mark.parametrize(
    ("question", "typed", "asked", "shown"),
    [
        ("Drift", {}, {}, "Population stability index"),
        ("Fairness", {"Group column": "side", "Reference group": "west"}, {"group": "side"}, "over that of west"),
        ("Comparison", {"Other model": "rival"}, {}, "Only this model approves"),
    ],
)
def test_a_report_is_asked_for_and_read(demo_server, visit, question, typed, asked, shown):
    analyst = visit(demo_server, "/console/models/asked/jobs", **PHONE)
    analyst.attach("Records", "cases.csv", SMALL_FILE.write_csv().encode())
    for label, text in ({"Question": question} | typed).items():
        analyst.type(label, text)
    assert start(analyst, demo_server)["request"].items() >= asked.items()
    assert shown in analyst.text


def test_effects_are_asked_for_with_a_direction_to_check(demo_server, visit):
    analyst = visit(demo_server, "/console/models/asked/jobs", **PHONE)
    analyst.attach("Records", "cases.csv", SMALL_FILE.write_csv().encode())
    analyst.type("Question", "Effects")
    analyst.check()
    for group, feature in {"Features to draw": "X1", "never falls": "X2"}.items():
        analyst.reach(analyst.page.locator("details", has_text=group).get_by_label(feature))
        analyst.page.keyboard.press("Space")
    request = start(analyst, demo_server)["request"]
    assert (request["features"], request["monotone"]) == (["x1"], {"x2": "increasing"})
    assert "Monotonicity" in analyst.text
