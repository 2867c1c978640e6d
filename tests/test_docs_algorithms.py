"""Each result in bold in docs/algorithms.md is what the product gives."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.aggregate.importance import importance
from onnxplain.audit import audit
from onnxplain.engine.background.support import support_of
from tests import graphs

PAGE = (Path(__file__).parents[1] / "docs" / "algorithms.md").read_text()
INTERACTING = graphs.formula("x1 + 2 * x2 + 2 * x1 * x2", 2)
QUADRATIC = graphs.formula("x1 ** 2 + 3 * x2", 2)
LINEAR = graphs.linear([2, -1])
SCORECARD = graphs.linear([0.5, -0.25], -1)


def shown(heading):
    """Return the results in bold under a heading, from its example on: words, or tuples of numbers."""
    section = PAGE.split(f"# {heading}\n")[1].split("\n#")[0]
    results = re.findall(r"\*\*(.+?)\*\*", section.split("Example:")[1].replace("−", "-"), re.DOTALL)
    return [tuple(map(float, text[1:-1].split(","))) if text.startswith("(") else text for text in results]


def rounded(values, digits=2):
    return tuple(np.round(np.ravel(values), digits).tolist())


def load(graph, background, **spec):
    return Explainer(graph, graphs.records(background), graphs.spec(len(background[0]), **spec))


def attribute(graph, record, background, name="shapley", **options):
    return load(graph, background).attribute(graphs.records(record), method={"name": name, **options})


def advise(graph, record, threshold, actions, **options):
    """Return a counterfactual's algorithm, and its status with the first option's record and cost."""
    names = graphs.names(len(record))
    features = {name: {"min": 0, "max": 10, "action": action} for name, action in zip(names, actions, strict=True)}
    explainer = load(graph, [record], features=features, decision={"approve_if": ">=", "threshold": threshold})
    result = explainer.counterfactuals(graphs.records(record), count=1, **options)[0]
    if not result.options:
        return result.provenance.algorithm, [result.status]
    option = result.options[0]
    changed = dict(zip(names, record, strict=True)) | {change.feature: change.to for change in option.changes}
    return result.provenance.algorithm, [result.status, tuple(changed.values()), (option.cost,)]


def rising(cost, step=1, **limits):
    return {"direction": "increase", "step": step, "cost": cost, **limits}


@pytest.mark.parametrize(
    ("heading", "graph", "record", "background", "method", "algorithm"),
    [
        (
            "Interventional TreeSHAP",
            graphs.ensemble([(0, "LEQ", 0.5, 0, (1, "LEQ", 0.5, 6, 0))], 2),
            (1, 1),
            [(0, 0)],
            "shapley",
            "tree",
        ),
        ("Exact additive values", LINEAR, (3, 4), [(0, 0), (2, 2)], "shapley", "additive"),
        ("Enumeration", INTERACTING, (1, 1), [(0, 0)], "shapley", "enumeration"),
        ("The LIME-style surrogate", LINEAR, (3, 4), [(0, 0), (2, 2)], "surrogate", "weighted_least_squares"),
    ],
    ids=["trees", "additive", "enumeration", "surrogate"],
)
def test_attributions_by_a_named_algorithm(heading, graph, record, background, method, algorithm):
    batch = attribute(graph, record, background, method)
    assert batch[0].provenance.algorithm == algorithm
    assert shown(heading) == [rounded(batch.values)]


def test_sampling():
    batch = attribute(graphs.formula("x1 * x2 * x3", 3), (1, 1, 1), [(0, 0, 0)], algorithm="sampling")
    assert batch[0].provenance.algorithm == "sampling"
    assert (np.abs(batch.values - 1 / 3) <= 4 * batch.std_errors + 1e-6).all()
    assert shown("Sampling") == [rounded(batch.values.sum())]


def test_through_a_link():
    batch = attribute(graphs.formula("Exp(Floor(x1 + 2 * x2))", 2), (1, 1), [(0, 0)], budget=1)
    assert batch[0].provenance.algorithm == "link_sampling"
    assert shown("Shapley values through a link") == [rounded(batch.values, 0)]


def test_series():
    batch = attribute(graphs.formula("Exp(x1 + 2 * x2 - x3)", 3), (1, 1, 1), [(0, 0, 0)], budget=6)
    assert batch[0].provenance.algorithm == "link_series"
    assert shown("A smooth link of a weighted sum") == [rounded(batch.values)]


def test_interactions():
    columns = attribute(INTERACTING, (1, 1), [(0, 0)], interactions=True).columns()
    pairs = [values for name, values in columns.items() if name.startswith("interaction")]
    assert shown("Shapley interactions") == [rounded(pairs)]


def test_conditional_replacement():
    background = [(0, 0), (1, 1)] * 100
    batches = [
        attribute(graphs.linear([1, 0]), (1, 1), background, replacement=replacement)
        for replacement in ("marginal", "conditional")
    ]
    assert shown("Conditional replacement") == [rounded(batch.values) for batch in batches]


def test_occlusion():
    assert shown("Occlusion") == [rounded(attribute(INTERACTING, (1, 1), [(0, 0)], "occlusion").values)]


def test_gradients():
    batches = [attribute(QUADRATIC, (2, 1), [(0, 0), (4, 4)], name) for name in ("gradient", "gradient_x_input")]
    assert shown("Gradients from the graph") == [rounded(batch.values) for batch in batches]


def test_smoothgrad():
    batch = attribute(QUADRATIC, (2, 1), [(0, 0), (4, 4)], "smoothgrad")
    assert (np.abs(batch.values - shown("SmoothGrad")) <= 4 * batch.std_errors + 1e-4).all()
    assert batch.std_errors.max() < 0.1


def test_integrated_gradients():
    batches = [attribute(QUADRATIC, (2, 1), [start], "integrated_gradients") for start in [(0, 0), (1, 0)]]
    assert shown("Integrated gradients") == [rounded(batch.values) for batch in batches]


def test_exact_integrated_gradients():
    spike = "Relu(1 - 100 * Abs(x3 - 0.5) + 50 * (x1 - x2)) - Relu(1 - 100 * Abs(x3 - 0.5))"
    batch = attribute(graphs.formula(spike, 3), (1, 1, 1), [(0, 0, 0)], "integrated_gradients")
    assert shown("Exact integrated gradients") == [rounded(batch.values)]


def test_permutation_importance():
    rows = np.random.default_rng(0).choice([-1.0, 1.0], (2000, 2))
    table = pl.DataFrame({"x1": rows[:, 0], "x2": rows[:, 1], "label": rows[:, 0]})
    report = importance(load(graphs.linear([1, 0]), rows[:100]), table, label="label")
    assert shown("Permutation importance") == [rounded([feature.importance for feature in report.features], 0)]


def test_adverse_action_reasons():
    explainer = load(SCORECARD, [(6, 4)], decision={"approve_if": ">=", "threshold": 0})
    reasons = explainer.decide(graphs.records((4, 6)), baseline="background")[0].reasons
    assert [reason.code for reason in reasons] == ["x1", "x2"]
    assert shown("Adverse action reasons") == [rounded([reason.attribution for reason in reasons])]


def test_branch_and_bound():
    trees = [(0, "LEQ", 0.5, 0, 3), (1, "LEQ", 0.5, 0, 2), (1, "LEQ", 0.5, 0, (2, "LEQ", 0.5, 0, 2))]
    actions = [rising(cost, max_change=1) for cost in (4, 1, 2)]
    results = []
    for max_changes in (1, 2):
        algorithm, result = advise(graphs.ensemble(trees, 3), (0, 0, 0), 4, actions, max_changes=max_changes)
        assert algorithm == "tree"
        results += result
    assert shown("Branch and bound for trees") == results


def test_the_milp():
    actions = [rising(2, step=0.5), {"direction": "decrease", "step": 0.5, "cost": 0.5, "max_change": 1}]
    assert advise(SCORECARD, (4, 6), 0, actions) == ("additive", shown("The MILP for weighted sums"))


def test_networks():
    graph = graphs.network([([[1, 1], [1, -1]], [-2, 0]), ([[1], [1]], [0])])
    assert advise(graph, (0, 0), 4, [rising(2), rising(1.5)]) == ("network", shown("Branch and bound for networks"))


def test_several_sums():
    graph = graphs.formula("(Sigmoid(x1 + x2 - 4) + Sigmoid(2 * x1 - x2 - 2)) / 2", 2)
    found = advise(graph, (0, 0), 0.7, [rising(3), rising(1)])
    assert found == ("additive", shown("Several sums, and terms beside trees"))


def test_exhaustive_search():
    found = advise(graphs.formula("x1 * x2", 2), (1, 1), 6, [rising(1), rising(2)])
    assert found == ("exhaustive", shown("Beam search and exhaustive search"))


def test_the_support_test():
    explainer = load(LINEAR, [(value, value) for value in np.linspace(0, 1, 200)])
    outside = support_of(explainer.model).outside(np.array([(0.5, 0.5), (0.2, 0.8)]))
    assert shown("The support test") == ["outside" if is_outside else "inside" for is_outside in outside]


def test_the_audits_gap():
    report = audit(load(INTERACTING, [(0, 0)]), pl.DataFrame({"x1": [1.0] * 20, "x2": [1.0] * 20}))
    figures = [check.figure for check in report.checks if check.name == "method_agreement"]
    assert shown("The audit's checks") == [rounded(figures)]
