"""A link is read as float32 runs it, even where no background row shows the difference."""

import numpy as np
import pytest
from onnx import helper

from onnxplain import Explainer
from onnxplain.engine.model.form.algebra import ONE, Algebra
from onnxplain.engine.model.form.link import single
from onnxplain.engine.model.form.operators import Range
from tests import graphs


def calibrated(knots, **options):
    """Look up the level at the knot nearest (x1 + x2) / 100, as isotonic calibration is exported."""
    constants = {"weights": [[0.01], [0.01]], "knots": knots, "levels": [0.1, 0.1, 0.3, 0.3, 0.5, 0.9]}
    nodes = [
        helper.make_node("MatMul", ["X", "weights"], ["sum"]),
        helper.make_node("Sub", ["sum", "knots"], ["gaps"]),
        helper.make_node("Abs", ["gaps"], ["distances"]),
        helper.make_node("ArgMin", ["distances"], ["nearest"], axis=1, **options),
        helper.make_node("Gather", ["levels", "nearest"], ["level"]),
    ]
    return graphs.model(nodes, 2, {name: np.array(value, "f") for name, value in constants.items()})


@pytest.mark.parametrize(
    ("close_knots", "options", "structure"),
    [
        ([0.1, 0.1], {}, "additive"),
        ([0.1, 0.1], {"select_last_index": 1}, "general"),
        ([1e-10, 2e-10], {}, "general"),
        ([1e-5, 2e-5], {}, "additive"),
    ],
)
def test_a_proof_behind_close_calibration_points_agrees_with_exhaustive_search(close_knots, options, structure):
    graph = calibrated([-0.2, *close_knots, 0.305, 0.7, 1], **options)
    background = np.random.default_rng(0).integers(20, 50, (100, 2))
    spec = graphs.spec(
        2,
        decision={"approve_if": "<", "threshold": 0.2, "margin": 0},
        features={"x1": {"min": -10, "max": 40, "action": {"step": 0.0001, "cost": 1}}},
    )
    explainer = Explainer(graph, graphs.records(background), spec)
    (result,) = explainer.counterfactuals({"x1": 40, "x2": 2}, count=1)

    allowed = np.arange(-100_000, 400_000) / 10_000
    outputs = graphs.onnxruntime_function(graph)(np.column_stack([allowed, np.full(len(allowed), 2)]))
    assert result.status == ("feasible" if structure == "general" else "optimal")
    if result.status == "optimal":
        assert result.options[0].cost == pytest.approx(40 - allowed[outputs < 0.2].max())
    assert explainer.info.structure == structure


def test_the_range_of_a_quotient_holds_though_its_denominator_may_dip_below_zero():
    algebra = Algebra(1, {0: Range(-1e-8, 1)})
    probability = single(0)
    low, high = algebra.range_of(algebra.apply("Div", algebra.difference(ONE, probability), probability))
    assert all(low <= (1 - value) / value <= high for value in (1e-6, 0.5, 1))


def test_a_probability_that_is_only_a_rounding_short_of_one_may_equal_it():
    algebra = Algebra(2, {0: Range(0, 25 * float(np.float32(1 / 25))), 1: Range(0, 0.9)})
    assert algebra.apply("Equal", single(0), ONE).terms
    assert algebra.apply("IsNotZero", algebra.difference(ONE, single(0))).terms
    assert not algebra.apply("Equal", single(1), ONE).terms
