import json

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer, demo
from onnxplain.engine.decision.ranking import closeness
from onnxplain.errors import Conflict, InvalidRequest, NotApplicable
from tests import graphs
from tests.server.api.samples import call, problem, result


def scorecard(weights, approve_if=">=", **parts):
    """A weighted sum with a threshold of 0, whose background is one record of zeros."""
    spec = graphs.spec(len(weights), decision={"approve_if": approve_if, "threshold": 0}, **parts)
    return Explainer(graphs.linear(weights), pl.DataFrame(graphs.records([0] * len(weights))), spec)


def decide(explainer, row, **options):
    return explainer.decide(np.array([row], float), baseline="background", **options)[0]


def pushes(decision):
    return [(reason.code, round(reason.attribution, 4)) for reason in decision.reasons]


@pytest.fixture(scope="module")
def demo_model():
    return Explainer(*demo.build())


def test_an_applicant_better_than_average_and_worse_than_the_cutoff_gets_adverse_reasons(demo_server):
    """The mean risk is 10%, the cut-off 3%, and the applicant's 6%."""
    risks = np.concatenate([np.linspace(0.005, 0.0145, 100), np.linspace(0.0485, 0.0525, 300)])
    risks = np.concatenate([risks, np.full(400, 0.05 * 2 - risks.mean())])
    features = {"x1": {"code": "R1", "reason": "Debt is high"}, "x2": {"code": "R2", "reason": "Payments were late"}}
    spec = graphs.spec(2, output={"kind": "probability"}, decision={"approve_if": "<", "threshold": 0.03})
    model = demo_server.upload(
        model=graphs.formula("x1 + x2", 2),
        background=pl.DataFrame({"x1": risks, "x2": risks}).write_csv().encode(),
        spec=json.dumps(spec | {"features": features}).encode(),
    ).json()["id"]
    applicant = {"x1": 0.035, "x2": 0.025}

    decision = result(demo_server, model, "decisions", applicant)
    assert (decision["outcome"], decision["needs_review"], decision["counterfactual"]) == ("decline", False, None)
    nearest = risks[50:100]
    assert [(reason["code"], reason["text"], reason["attribution"]) for reason in decision["reasons"]] == [
        ("R1", "Debt is high", pytest.approx(0.035 - nearest.mean(), abs=1e-6)),
        ("R2", "Payments were late", pytest.approx(0.025 - nearest.mean(), abs=1e-6)),
    ]
    output_range = pytest.approx([2 * nearest[0], 0.029], abs=1e-6)
    assert decision["baseline"] == {"kind": "near_cutoff", "rows": 50, "output_range": output_range}

    against_all = result(demo_server, model, "decisions", applicant, baseline="background")
    assert against_all["attribution"]["baseline"]["value"] == pytest.approx(0.1)
    assert (against_all["reasons"], against_all["needs_review"]) == ([], True)


def test_the_demo_is_declined_in_words_for_the_applicant(demo_server):
    decision = result(demo_server, "demo", "decisions", demo.APPLICANT)
    assert (decision["outcome"], len(decision["reasons"])) == ("decline", 4)
    assert all(reason["text"] in decision["alt_text"] for reason in decision["reasons"])
    assert not any(word in decision["alt_text"] for word in ("log-odds", "_"))
    assert decision["counterfactual"]["status"] == "optimal"
    for option in decision["counterfactual"]["options"]:
        changed = demo.APPLICANT | {change["feature"]: change["to"] for change in option["changes"]}
        approval = result(demo_server, "demo", "decisions", changed)
        assert (approval["outcome"], approval["reasons"], approval["counterfactual"]) == ("approve", [], None)
    assert demo_server.client.post("/v1/verifications", json=decision).json()["matches"]
    decision["reasons"].reverse()
    assert not demo_server.client.post("/v1/verifications", json=decision).json()["matches"]


def test_scores_that_this_model_disagrees_with_are_a_conflict(demo_server):
    own = result(demo_server, "demo", "predictions", demo.APPLICANT, scale="probability")["output"]["value"]
    assert result(demo_server, "demo", "decisions", demo.APPLICANT, scores=[round(own, 4)])["outcome"] == "decline"
    response = call(demo_server, "demo", "decisions", demo.APPLICANT, demo.APPLICANT, scores=[own, own + 0.01])
    assert problem(response) == (409, "score_mismatch")
    assert [fault["record"] for fault in response.json()["errors"]] == [1]


def test_a_score_just_across_the_threshold_is_a_conflict():
    with pytest.raises(Conflict, match="other side of the threshold"):
        decide(scorecard([1]), [-1e-6], scores=[1e-6])


@pytest.mark.parametrize(("approve_if", "sign"), [(">=", -1), ("<=", 1)])
def test_reasons_are_adverse_strongest_first_and_never_padded(approve_if, sign):
    explainer = scorecard([sign] * 6, approve_if)
    assert pushes(decide(explainer, [1, 6, 2, 5, 3, 4])) == [("x2", 6), ("x4", 5), ("x6", 4), ("x5", 3)]
    assert pushes(decide(explainer, [-9, 0, 2, 8, 0, 0])) == [("x4", 8), ("x3", 2)]


def test_a_group_is_one_reason_and_a_protected_member_needs_review():
    groups = {"pair": {"features": ["x1", "x2"], "reasons": {"high": {"code": "G", "text": "Both"}}}}
    explainer = scorecard([-1] * 3, groups=groups, features={"x2": {"protected": True}})
    decision = decide(explainer, [2, 2, 3])
    assert (pushes(decision), decision.needs_review) == ([("G", 4), ("x3", 3)], True)
    assert (decision.reasons[0].features, decision.reasons[0].protected) == (["x1", "x2"], True)
    assert "protected_reason" in decision.review
    assert "protected_reason" not in decide(explainer, [2, -3, 3]).review


def test_a_near_tie_is_flagged_even_with_a_reason_that_was_left_out():
    decision = decide(scorecard([-1] * 5), [10, 9.9, 5, 3, 2.95])
    assert [reason.near_tie for reason in decision.reasons] == [True, True, False, True]
    assert not any(reason.in_doubt for reason in decision.reasons)


def test_an_error_puts_a_place_or_a_sign_in_doubt():
    values = np.tile([9, 6, 5, 0.1, -4], (4, 1))
    errors = np.tile([0.1, 0.4, 0.4, 0.1, 0.1], (4, 1))
    for estimate_errors, baseline_errors in [(errors, 0 * errors), (0 * errors, errors)]:
        close = closeness(np.arange(4), values, estimate_errors, baseline_errors, floors=np.zeros(4))
        assert close.in_doubt.tolist() == close.near_tie.tolist() == [False, True, True, True]


def test_an_estimated_reason_carries_its_doubt():
    """Twenty features play the same part, so only sampling error orders them."""
    graph = graphs.formula(f"-Sin(({' + '.join(graphs.names(20))}) / 15)", 20)
    explainer = Explainer(graph, spec=graphs.spec(20, decision={"approve_if": ">=", "threshold": 0}))
    baseline = {"records": graphs.records(-np.eye(20))}
    decision = explainer.decide(np.ones((1, 20)), baseline=baseline)[0]
    assert not decision.attribution.exact
    assert [reason.in_doubt for reason in decision.reasons] == [True] * 4


def test_what_is_adverse_among_three_classes_follows_the_probability():
    """x1 raises class 0's own score, and lowers its probability by raising a rival's more."""
    graph = graphs.network([([[1, 3, 0], [1, 0, 0]], [0, 0, 0])], last="Softmax")
    spec = graphs.spec(2, output={"class": 0}, decision={"approve_if": ">", "threshold": 0.3})
    decision = decide(Explainer(graph, pl.DataFrame(graphs.records([0, 0])), spec), [1, 0.1])
    assert [reason.code for reason in decision.reasons] == ["x1"]


def test_a_decision_needs_the_specs_threshold_and_no_looser_target():
    with pytest.raises(NotApplicable, match="approve_if"):
        Explainer(graphs.linear([1]), spec=graphs.spec(1)).decide({"x1": 1})
    with pytest.raises(InvalidRequest, match="looser"):
        decide(scorecard([1]), [-1], target={"approve_if": ">=", "threshold": -2})


def test_a_batch_and_its_flat_table_agree_with_each_record_alone(demo_model):
    rows = demo_model.model.background[:25]
    batch = demo_model.decide(rows, locale="zh")
    assert 0 < batch.approved.sum() < len(rows)
    for row, decision, flat in zip(rows, batch, pl.DataFrame(batch.columns()).to_dicts(), strict=True):
        assert decision == demo_model.decide(row[None], locale="zh")[0]
        advice, texts = decision.counterfactual, [reason.text for reason in decision.reasons]
        assert [flat[f"reason.{place}.text"] for place in (1, 2, 3, 4)] == (texts + [None] * 4)[:4]
        assert (flat["outcome"], flat["status"]) == (decision.outcome, advice and advice.status)
        assert flat["cost"] == (advice.options[0].cost if advice and advice.options else None)


def test_a_count_of_zero_gives_the_reasons_alone(demo_model):
    alone, whole = (demo_model.decide(demo.APPLICANT, count=count)[0] for count in (0, 3))
    assert (alone.reasons, alone.counterfactual) == (whole.reasons, None)
