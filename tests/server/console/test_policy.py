"""A lender's policy in the console."""

import json

from tests import graphs

BACKGROUND = "debt,home\n" + "".join(f"{debt},{home}\n" for debt in range(60) for home in "RO")
SPEC = graphs.spec(
    ["debt", "home"],
    features={
        "debt": {"label": "Debt", "special": {"-999": {"label": "no credit file"}}},
        "home": {"label": "Home", "codes": {"R": 0, "O": 1}, "labels": {"R": "rented", "O": "owned"}},
    },
    context={"age": {"label": "Age", "type": "integer"}, "channel": {"type": "category", "categories": ["web", "app"]}},
    decision={"approve_if": ">=", "threshold": 600},
    policy={
        "knockouts": [{"when": "age < 18", "code": "K1", "reason": "Under age"}],
        "tiers": [{"name": "A", "threshold": 700}, {"name": "B", "threshold": 600}],
        "refer_threshold": 500,
    },
)


def test_an_analyst_gives_context_and_reads_tiers_referrals_knock_outs_and_review_codes(demo_server, visit):
    files = {"model": graphs.linear([-7, 20], 800), "background": BACKGROUND.encode()}
    demo_server.upload("policy", spec=json.dumps(SPEC).encode(), **files).raise_for_status()
    overview = visit(demo_server, "/console/models/policy")
    for shown in ("Tier A: at least 700", "age < 18", "rented, owned", "-999 = no credit file"):
        assert shown in overview.text
    overview.check()

    def explain(**fields):
        analyst = visit(demo_server, "/console/models/policy/applicant")
        for label, text in fields.items():
            analyst.type(label, text)
        analyst.follow("Explain")
        analyst.check()
        return analyst.page.locator("#result").inner_text()

    assert "Tier B" in explain(Debt=20, Home="rented", Age=30, Channel="web")
    referred = explain(Debt=40, Home="rented")
    assert "Referred" in referred
    assert "knockout_undecided" in referred
    assert "Needs review" in referred
    knocked_out = explain(Debt=0, Home="owned", Age=17)
    for shown in ("Declined", "whatever the score", "Under age", "K1"):
        assert shown in knocked_out
