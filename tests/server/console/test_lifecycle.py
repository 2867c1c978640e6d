"""From a model with no spec to a verified decision, in Chromium and by keyboard."""

import polars as pl
from playwright.sync_api import expect

from onnxplain import demo
from tests.server.api import samples
from tests.server.console.test_editing import CUTOFF, target, upload

PHONE = {"width": 360, "color_scheme": "dark"}
MARKUP = "<i>'\"&amp;{{1}}</i>"


def rows(analyst, table):
    found = analyst.page.get_by_role("table", name=table).get_by_role("row").all_inner_texts()
    return [row.split("\t") for row in found[1:]]


def test_an_analyst_gives_a_model_a_threshold_and_words_and_gets_a_decision(demo_server, visit):
    bare = upload(demo_server, "bare", 2.25)["id"]
    analyst = visit(demo_server, "/console/models/bare")
    analyst.follow("Set a threshold", "link")
    analyst.type("Threshold", 10)
    analyst.follow("Try on the background")
    expect(analyst.page.get_by_role("alert")).to_contain_text("This is needed")
    analyst.check()
    analyst.type("Approve if the output is", "At least")
    analyst.follow("Try on the background")
    assert rows(analyst, "Outcomes on the background")[0] == ["Approved", "–", "50% (100)"]
    analyst.follow("Review the changes")
    assert rows(analyst, "What changes") == [
        ["Approve if the output is", "–", "At least the threshold"],
        ["Threshold", "–", "10"],
    ]
    analyst.check()
    assert target(demo_server, "bare") == bare
    analyst.follow("Save, and move bare to it")

    analyst.follow("Edit the spec", "link")
    analyst.follow("Features and groups", "link")
    feature = analyst.page.locator("details").first
    analyst.reach(feature.locator("summary"))
    analyst.page.keyboard.press("Enter")
    for label, text in {"Label": MARKUP, "Advice may": "Raise it", "Step": "1"}.items():
        analyst.reach(feature.get_by_label(label, exact=True))
        analyst.page.keyboard.type(text)
    feature.get_by_role("group", name="Reason when it is low").get_by_label("Words").fill("Too little")
    analyst.follow("Review the changes")
    analyst.follow("Back to the form")
    expect(feature.get_by_label("Label", exact=True)).to_have_value(MARKUP)
    analyst.follow("Review the changes")
    assert [f"{MARKUP} › Allowed change › Step", "–", "1"] in rows(analyst, "What changes")
    analyst.follow("Save, and move bare to it")

    analyst.follow("Explain an applicant", "link")
    analyst.type(MARKUP, 1)
    analyst.page.get_by_label("x2").fill("0")
    analyst.follow("Explain")
    assert "Declined" in analyst.text
    assert "Too little" in analyst.text
    assert "Option 1" in analyst.text


def test_the_forms_fit_a_phone_in_chinese(demo_server, visit):
    analyst = visit(demo_server, "/console/models/demo/spec/features?start=9", locale="zh-CN", **PHONE)
    analyst.check()
    analyst.follow("阈值与政策", "link")
    analyst.page.get_by_label("阈值（%）").fill("32")
    analyst.follow("在背景数据上试算")
    analyst.check()
    analyst.follow("审阅更改")
    assert rows(analyst, "更改内容") == [["阈值", "30%", "32%"]]
    analyst.check()
    analyst.press("English")
    expect(analyst.page.get_by_role("row", name="Threshold")).to_contain_text("32%")


def test_a_dictionary_is_downloaded_filled_in_and_sent_back(demo_server, visit):
    upload(demo_server, "tabled", 2.5)
    analyst = visit(demo_server, "/console/models/tabled/spec/dictionary")
    with analyst.page.expect_download() as download:
        analyst.press("Download the dictionary", "link")
    table = pl.read_csv(download.value.path()).with_columns(unit=pl.lit("EUR"))
    analyst.attach("Filled-in dictionary", "filled.csv", table.write_csv().encode())
    analyst.page.get_by_label("Save under the name").fill("no/slash")
    analyst.press("Review the changes")
    expect(analyst.page.get_by_text("filled.csv is still chosen")).to_be_visible()
    analyst.check()
    analyst.page.get_by_label("Save under the name").fill("tabled-next")
    analyst.press("Review the changes")
    expect(analyst.page.get_by_role("row", name="X1 › Unit")).to_contain_text("EUR")
    analyst.follow("Save the revision")
    assert demo_server.client.get("/v1/models/tabled-next").json()["spec"]["features"]["x2"]["unit"] == "EUR"
    assert demo_server.client.get("/v1/models/tabled").json()["spec"]["features"]["x2"]["unit"] is None


def test_a_name_is_promoted_rolled_back_and_removed_and_a_model_deleted(demo_server, visit):
    first = upload(demo_server, "live one", 2.75, decision=CUTOFF)["id"]
    second = upload(demo_server, "candidate", 2.75, decision=CUTOFF | {"threshold": 20})["id"]
    analyst = visit(demo_server, "/console/models/candidate/names", **PHONE)
    analyst.type("Name", "live one")
    analyst.follow("Review the changes")
    assert rows(analyst, "What changes") == [["Threshold", "0", "20"]]
    assert rows(analyst, "Outcomes on the background")[0] == ["Approved", "90% (180)", "20% (40)"]
    assert target(demo_server, "live one") == first
    analyst.check()
    analyst.follow("Point live one at it")
    assert target(demo_server, "live one") == second
    assert "Callers reach it as candidate and live one" in analyst.text
    analyst.check()

    analyst.follow(f"Go back to {first[:12]}", "link")
    analyst.follow("Point live one at it")
    assert target(demo_server, "live one") == first
    analyst.follow("Remove the name live one", "link")
    analyst.check()
    analyst.follow("Remove the name")
    assert target(demo_server, "live one") is None
    expect(analyst.page.get_by_role("listitem")).to_contain_text(["Removed", first[:12], second[:12], first[:12]])

    analyst.follow(second[:12], "link")
    analyst.follow("Names", "link")
    analyst.follow("Delete this model", "link")
    assert "every call to them fails: candidate" in analyst.text
    analyst.check()
    analyst.follow("Delete it for good")
    assert demo_server.client.get(f"/v1/models/{second}").status_code == 404


def test_a_retained_decision_is_found_read_verified_and_printed(demo_server, visit):
    reference = f"applicant {MARKUP}"
    model = demo_server.client.post(
        "/v1/models/demo/revisions", files={"dictionary": b"feature,code\nage,R77\n"}
    ).json()
    decision = samples.result(
        demo_server, model["id"], "decisions", demo.APPLICANT, retain=True, references=[reference]
    )
    analyst = visit(demo_server, "/", **PHONE)
    visited = []
    analyst.page.on("request", lambda request: visited.append(request.url))
    analyst.follow("Decisions", "link")
    analyst.type("Reference", reference)
    analyst.follow("Find")
    assert f"Retained for {reference}" in analyst.text
    analyst.check()
    analyst.follow("Decision and reasons", "link")
    expect(analyst.page.locator("ol").first.get_by_role("listitem")).to_contain_text(
        [reason["text"] for reason in decision["reasons"]]
    )
    analyst.follow("Verify")
    assert "every field agrees" in analyst.text
    analyst.check()
    analyst.page.emulate_media(media="print")
    assert decision["alt_text"] in analyst.text
    assert reference in analyst.text
    assert "Verify" not in analyst.text
    assert not any("applicant" in place for place in [*visited, analyst.page.title()])
