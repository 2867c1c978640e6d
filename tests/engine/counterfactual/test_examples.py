"""Cases that can be checked by hand."""

import json

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer, demo
from onnxplain.engine.counterfactual.solvers.catalogue import SOLVERS
from onnxplain.engine.model.form.bodies import Additive, Ensemble
from onnxplain.errors import InvalidRequest, NotApplicable
from tests import graphs
from tests.server.api.samples import call, problem, result

LOAN = graphs.linear([0.5, -0.25], -1)
APPLICANT = {"income": 4, "debt": 6}


def loan_spec(decision=None, **debt):
    features = {
        "income": {"unit": "10k CNY", "action": {"direction": "increase", "step": 0.1, "cost": 2, "takes": "a year"}},
        "debt": {"unit": "10k CNY", "min": 0, "action": {"direction": "decrease", "step": 0.1, "cost": 0.5, **debt}},
    }
    return graphs.spec(APPLICANT, features=features, decision={"approve_if": ">=", "threshold": 0, **(decision or {})})


def upload(server, spec):
    return server.upload(model=LOAN, spec=json.dumps(spec).encode()).json()["id"]


def ways(answer):
    answer = answer if isinstance(answer, dict) else answer.model_dump()
    return [({change["feature"]: change["to"] for change in o["changes"]}, o["cost"]) for o in answer["options"]]


def movable(graph, width, threshold, background=None, action=None, **parts):
    """Every feature may go anywhere from 0 to 10, by ones, at a cost of 1 each. The threshold is to be reached."""
    feature = {"min": 0, "max": 10, "action": {"step": 1, "cost": 1, **(action or {})}}
    decision = {"approve_if": ">=", "threshold": threshold}
    features = dict.fromkeys(graphs.names(width), feature)
    return Explainer(graph, background, graphs.spec(width, features=features, decision=decision, **parts))


def test_the_loan_is_won_by_less_debt_or_by_more_income(demo_server):
    model = upload(demo_server, loan_spec())
    answer = result(demo_server, model, "counterfactuals", APPLICANT)
    assert (answer["status"], answer["lower_bound"], answer["output"]["value"]) == ("optimal", 1, -0.5)
    assert ways(answer) == [({"debt": 4}, 1), ({"income": 5}, 2)]
    assert [(o["output"]["value"], o["holds_if_exceeded"]) for o in answer["options"]] == [(0, True)] * 2
    for words in ("from 6 10k CNY to 4 10k CNY", "takes a year", "not a promise"):
        assert words in answer["alt_text"].replace("(", "").replace(")", "").replace("× ", "")
    assert result(demo_server, model, "counterfactuals", APPLICANT) == answer | {"cached": True}
    assert demo_server.client.post("/v1/verifications", json=answer).json()["matches"]


def test_a_limit_on_debt_brings_in_income(demo_server):
    answer = result(demo_server, upload(demo_server, loan_spec(max_change=1)), "counterfactuals", APPLICANT)
    assert (answer["status"], ways(answer)[0]) == ("optimal", ({"income": 4.5, "debt": 5}, 1.5))


@pytest.mark.parametrize(
    ("left_out", "code", "example"),
    [("features", "no_actions", '"action"'), ("decision", "no_threshold", "approve_if")],
)
def test_a_spec_that_cannot_give_advice_is_told_what_to_add(demo_server, left_out, code, example):
    spec = {name: part for name, part in loan_spec().items() if name != left_out}
    response = call(demo_server, upload(demo_server, spec), "counterfactuals", APPLICANT)
    assert problem(response) == (422, code)
    assert example in response.json()["detail"]


def test_a_misspelt_frozen_feature_is_refused(demo_server):
    response = call(demo_server, "demo", "counterfactuals", demo.APPLICANT, frozen=["incom"])
    assert "Did you mean 'income'?" in response.json()["errors"][0]["message"]


@pytest.mark.parametrize(("decision", "debt"), [({"approve_if": ">"}, 3.9), ({"margin": 0.25}, 3)])
def test_a_strict_threshold_and_a_margin_ask_for_more(decision, debt):
    assert ways(Explainer(LOAN, spec=loan_spec(decision)).counterfactuals(APPLICANT)[0])[0][0] == {"debt": debt}


def test_with_no_way_the_closest_is_given():
    explainer = Explainer(LOAN, spec=loan_spec(max_change=1))
    answer = explainer.counterfactuals(APPLICANT, frozen=["income"])[0]
    assert (answer.status, answer.options, answer.closest.output.value) == ("infeasible", [], -0.25)
    answer = explainer.counterfactuals(APPLICANT, frozen=["income", "debt"])[0]
    assert (answer.status, answer.closest) == ("infeasible", None)


def test_a_margin_out_of_reach_is_not_passed_off_as_a_threshold_out_of_reach():
    explainer = Explainer(LOAN, spec=loan_spec({"margin": 5}))
    answer = explainer.counterfactuals(APPLICANT, frozen=["income"])[0]
    assert (answer.status, answer.closest.output.value) == ("infeasible", 1)
    assert [notice.code for notice in answer.warnings] == ["margin_not_reached"]


def test_no_proof_reaches_past_the_steps_that_can_be_listed():
    graph = graphs.formula("0.5 * Abs(income) - 0.25 * debt - 1", APPLICANT)
    answer = Explainer(graph, spec=loan_spec({"threshold": 1e6})).counterfactuals(APPLICANT, count=1)[0]
    assert answer.status == "feasible"
    assert answer.lower_bound < answer.options[0].cost
    assert answer.options[0].output.value >= 1e6


def test_a_solver_that_runs_out_of_work_proves_nothing(monkeypatch):
    needle = (0, "EQ", 7, (1, "EQ", 7, (2, "EQ", 7, 1.0, 0.0), 0.0), 0.0)
    explainer = movable(graphs.ensemble([needle], 3), 3, 1, action={"step": 0.1})
    assert ways(explainer.counterfactuals(np.zeros((1, 3)))[0]) == [({"x1": 7, "x2": 7, "x3": 7}, 21)]
    monkeypatch.setitem(SOLVERS, Ensemble, SOLVERS[Ensemble]._replace(full_work=10))
    assert explainer.counterfactuals(np.zeros((1, 3)))[0].status == "not_found"


def test_a_body_with_no_solver_is_searched_as_a_black_box(monkeypatch):
    explainer = movable(graphs.linear([1, 2, 3]), 3, 40.005, action={"step": 0.01})
    answer = explainer.counterfactuals(np.zeros((1, 3)), count=1)[0]
    assert (answer.status, answer.provenance.algorithm) == ("optimal", "additive")
    monkeypatch.delitem(SOLVERS, Additive)
    answer = explainer.counterfactuals(np.zeros((1, 3)), count=1)[0]
    assert (answer.status, answer.provenance.algorithm) == ("feasible", "beam")


def test_a_large_search_of_any_graph_is_only_feasible():
    explainer = movable(graphs.formula("x1 * x2 * x3", 3), 3, 500, action={"step": 0.01})
    answer = explainer.counterfactuals(np.ones((1, 3)), count=1)[0]
    assert answer.status == "feasible"
    assert answer.lower_bound <= 3 * (500 ** (1 / 3) - 1) <= answer.options[0].cost < 20.9


@pytest.mark.parametrize(("beyond", "holds"), [(1.0, True), (0.0, False)])
def test_an_option_says_whether_more_of_the_same_passes(beyond, holds):
    explainer = movable(graphs.ensemble([(0, "LT", 3, 0.0, (0, "LT", 8, 1.0, beyond))], 1), 1, 1)
    assert explainer.counterfactuals({"x1": 0})[0].options[0].holds_if_exceeded is holds


def test_two_changes_are_also_exceeded_together():
    passing = (0, "GT", 5, (1, "GT", 5, 0.0, 1.0), 1.0)
    explainer = movable(graphs.ensemble([(0, "LT", 2, 0.0, (1, "LT", 2, 0.0, passing))], 2), 2, 1)
    assert not explainer.counterfactuals({"x1": 0, "x2": 0})[0].options[0].holds_if_exceeded


def test_support_is_reported_and_can_be_required():
    together = np.linspace(0, 10, 201)
    explainer = movable(graphs.linear([1.1, 1]), 2, 8, pl.DataFrame({"x1": together, "x2": together}))
    free, held = (explainer.counterfactuals({"x1": 2, "x2": 2}, within_support=on)[0] for on in (False, True))
    assert [option.in_support for option in free.options] == [False, False]
    assert (held.status, ways(held), held.options[0].in_support) == ("optimal", [({"x1": 4, "x2": 4}, 4)], True)


def test_schooling_raises_income_at_no_further_cost():
    features = {"school": {"type": "integer", "max": 20, "action": {"direction": "increase", "cost": 1}}}
    derived = {"income": "original.income + 0.1 * (school - original.school)"}
    spec = graphs.spec(["school", "income"], features=features, derived=derived)
    explainer = Explainer(graphs.linear([0, 1]), spec=spec)
    target = {"approve_if": ">", "threshold": 0.55}
    answer = explainer.counterfactuals({"school": 9, "income": 0.3}, target=target, max_changes=1)[0]
    assert ways(answer) == [({"school": 12, "income": 0.6}, 3)]
    assert [change.derived for change in answer.options[0].changes] == [False, True]


def test_a_rule_binds_even_if_the_record_breaks_it():
    explainer = movable(graphs.linear([1, 0]), 2, 7, rules=["x1 <= x2"])
    kept, broken = explainer.counterfactuals([{"x1": 4, "x2": 5}, {"x1": 6, "x2": 5}])
    assert ways(kept) == [({"x1": 7, "x2": 7}, 5)]
    assert ways(broken) == [({"x1": 7, "x2": 7}, 3)]


def test_a_broken_rule_that_no_change_can_mend_leaves_no_option_and_a_null_one_binds_nothing():
    explainer = movable(graphs.linear([1]), 1, 7, rules=["age >= 21"], context={"age": {"type": "number"}})
    young, unknown = explainer.counterfactuals([{"x1": 4, "age": 19}, {"x1": 4, "age": None}])
    assert (young.status, young.closest) == ("infeasible", None)
    assert ways(unknown) == [({"x1": 7}, 3)]


def knocking_out(when):
    policy = {"knockouts": [{"when": when, "code": "K1", "reason": "Against policy"}]}
    return movable(graphs.linear([1, 0]), 2, 7, policy=policy, context={"age": {"type": "number"}})


@pytest.mark.parametrize(
    ("when", "age", "status", "expected"),
    [
        ("x2 > 3", 30, "optimal", [({"x2": 3}, 2)]),
        ("age < 21", 19, "infeasible", []),
        ("age < 21", None, "already_met", []),
        ("x2 > 3 OR age < 21", None, "optimal", [({"x2": 3}, 2)]),
        ("1 / (x2 - 4) > 0", 30, "optimal", [({"x2": 3}, 2)]),  # at 4 it is NULL, by dividing by zero
    ],
)
def test_an_applicant_whose_score_passes_must_still_clear_the_knockouts(when, age, status, expected):
    answer = knocking_out(when).counterfactuals({"x1": 8, "x2": 5, "age": age})[0]
    assert (answer.status, ways(answer)) == (status, expected)


def test_a_knockout_further_on_makes_an_option_fail_if_exceeded():
    explainer = knocking_out("x1 = 9")
    record = {"x1": 4, "x2": 0, "age": 30}
    (plain,) = explainer.counterfactuals(record)[0].options
    assert (plain.changes[0].to, plain.holds_if_exceeded) == (7, False)
    assert ways(explainer.counterfactuals(record, robust=True)[0]) == [({"x1": 10}, 6)]


def test_only_names_the_features_that_may_change():
    explainer = movable(graphs.linear([2, 1]), 2, 4)
    assert ways(explainer.counterfactuals({"x1": 0, "x2": 0}, only=["x2"])[0]) == [({"x2": 4}, 4)]
    assert explainer.counterfactuals({"x1": 0, "x2": 0}, only=[])[0].status == "infeasible"
    with pytest.raises(InvalidRequest, match="`only` names"):
        explainer.counterfactuals({"x1": 0, "x2": 0}, only=["x3"])


def test_advice_neither_starts_from_nor_ends_at_a_suspected_value():
    values = np.append(np.arange(400) % 40, [-999] * 40)
    features = {"x1": {"action": {"step": 1, "cost": 1}}}
    spec = graphs.spec(1, features=features, decision={"approve_if": ">=", "threshold": 5})
    background = pl.DataFrame({"x1": values.astype(float)})
    assert Explainer(graphs.linear([1]), background, spec).counterfactuals({"x1": -999})[0].status == "infeasible"
    assert Explainer(graphs.linear([-1]), background, spec).counterfactuals({"x1": 3})[0].status == "infeasible"


def test_any_class_can_be_the_target():
    graph = graphs.network([([[-1, 0, 1]], [3, 0, -7])], last="Softmax")
    explainer = movable(graph, 1, 0.5, output={"class": 0})
    assert ways(explainer.counterfactuals({"x1": 5})[0]) == [({"x1": 2}, 3)]
    other = {"class": 2, "target": {"approve_if": ">", "threshold": 0.5}}
    assert ways(explainer.counterfactuals({"x1": 5}, **other)[0]) == [({"x1": 8}, 3)]
    with pytest.raises(NotApplicable, match="another class"):
        explainer.counterfactuals({"x1": 5}, **{"class": 2})


def test_each_record_of_a_batch_is_judged_alone():
    explainer = Explainer(LOAN, spec=loan_spec(max_change=1))
    records = [{"income": 9, "debt": 0}, APPLICANT, {"income": 4, "debt": 4.55}]
    batch = explainer.counterfactuals(records, frozen=["income"])
    assert list(batch) == [explainer.counterfactuals(record, frozen=["income"])[0] for record in records]
    table = pl.DataFrame(batch.columns())
    assert table.select("status", "cost", "option.1.changes", "closest.changes").rows() == [
        ("already_met", None, None, None),
        ("infeasible", None, None, "debt: 6 -> 5"),
        ("optimal", 0.275, "debt: 4.55 -> 4", None),
    ]
    assert pl.DataFrame(explainer.counterfactuals([]).columns()).columns == table.columns
