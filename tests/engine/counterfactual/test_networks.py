"""Advice and bounds for piecewise-linear networks, against running every allowed record in onnxruntime."""

import numpy as np
import pytest
from onnx import helper

from onnxplain import Explainer
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.counterfactual import search, suspects
from onnxplain.engine.counterfactual.solvers import catalogue, network
from onnxplain.engine.model.form.bodies import Network
from onnxplain.engine.networks.intervals import output_range
from onnxplain.engine.networks.rounding import checked_units
from onnxplain.engine.networks.softmax import body_and_link
from tests import graphs
from tests.engine.counterfactual.test_against_exhaustive_search import SEEDS
from tests.engine.counterfactual.test_holding import holding

ACTIVATIONS = ["Relu", "LeakyRelu", "PRelu", "Abs", "Clip", "Max", "Min", "Softplus"]
STEPS = [1, 1, 40]
AXES = [np.arange(0.0, 201, step) for step in STEPS]
GRID = np.stack(np.meshgrid(*AXES, indexing="ij"), axis=-1)
ROWS = GRID.reshape(-1, 3)


def random_network(random, activation, depth=2, classes=1):
    """The inputs are scaled, or their logarithms are. A layer may be normalised, and may be skipped over."""
    nodes = []
    constants = {}

    def emit(operator, *inputs, **attributes):
        names = [one if isinstance(one, str) else f"c{len(nodes)}_{at}" for at, one in enumerate(inputs)]
        constants.update((n, np.asarray(one, "f")) for n, one in zip(names, inputs, strict=True) if n is not one)
        nodes.append(helper.make_node(operator, names, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    if random.random() < 0.3:
        tensor = emit("Sub", emit("Log", emit("Add", "X", 10)), 4)
    else:
        tensor = emit("Div", emit("Sub", "X", 100), 50)
    *hidden, last = graphs.random_layers(random, [3, *[12] * depth, classes])
    for place, layer in enumerate(hidden):
        sums = emit("Gemm", tensor, *layer)
        if random.random() < 0.3:
            sums = emit("BatchNormalization", sums, *random.uniform(0.5, 2, (4, 12)))
        extras = {"PRelu": [random.uniform(-0.5, 1.5, 12)], "Clip": [-0.3, 0.8], "Max": [0.2], "Min": [0.1]}
        units = emit(activation, sums, *extras.get(activation, []))
        tensor = emit("Add", units, tensor) if place and random.random() < 0.5 else units
    link = "Softmax" if classes > 1 else str(random.choice(["Identity", "Sigmoid"]))
    emit(link, emit("Gemm", tensor, *last))
    return graphs.model(nodes, 3, constants)


def load(graph, rates, classes=1):
    actions = [{"step": step, "cost": rate} for step, rate in zip(STEPS, rates, strict=True)]
    features = {f"x{at + 1}": {"min": 0, "max": 200, "action": action} for at, action in enumerate(actions)}
    output = {"class": classes - 1} if classes > 1 else {}
    return Explainer(graph, graphs.records(ROWS[::2_501]), graphs.spec(3, features=features, output=output))


def questions(seed, robust):
    """Yield a result and the costs of the true options. There are 240,000 allowed records."""
    random = np.random.default_rng(seed)
    classes = [1, 1, 3, 2, 5][seed % 5]
    graph = random_network(random, ACTIVATIONS[seed % len(ACTIVATIONS)], seed % 3 + 1, classes)
    rates = random.uniform(0.5, 2, 3)
    explainer = load(graph, rates, classes)
    outputs = graphs.onnxruntime_function(graph)(ROWS)
    for share in [0.4, 0.6, 0.9, 0.999]:
        approve_if = str(random.choice(["<", "<=", ">", ">="]))
        scores = outputs * (1 if ">" in approve_if else -1)
        record = random.choice(ROWS[scores <= np.quantile(scores, 0.2)])
        threshold = outputs[np.argsort(scores)[int(share * len(scores))]]
        target = Cutoff(approve_if=approve_if, threshold=threshold, margin=random.choice([0, 0, 0.01]))
        is_option = target.replace(threshold=target.aim, margin=0).approves(outputs)
        if robust:
            moves = [axis - own for axis, own in zip(AXES, record, strict=True)]
            is_option &= holding(target.approves(outputs).reshape(GRID.shape[:-1]), moves).ravel()
        result = explainer.counterfactuals(record[None], target=target, count=1, robust=robust)[0]
        if result.status != "already_met":
            yield result, np.abs(ROWS - record)[is_option] @ rates


@pytest.fixture
def solver_alone(monkeypatch):
    whole_plan = search._plan
    monkeypatch.setattr(search, "_plan", lambda problem: whole_plan(problem)[:1])


@pytest.mark.parametrize("seed", SEEDS[:: 2 if len(SEEDS) < 20 else 1])
@pytest.mark.parametrize("robust", [False, True])
def test_the_solver_alone_finds_and_proves_the_cheapest(seed, robust, solver_alone):
    for result, costs in questions(seed + robust, robust):
        assert (result.status, result.provenance.algorithm) == ("optimal" if len(costs) else "infeasible", "network")
        assert [option.cost for option in result.options] == pytest.approx(np.sort(costs)[:1])


@pytest.mark.parametrize("limit", ["work", "findings"])
def test_a_search_that_reaches_a_limit_claims_no_more_than_it_has_shown(limit, solver_alone, monkeypatch):
    if limit == "work":
        monkeypatch.setitem(catalogue.SOLVERS, Network, catalogue.SOLVERS[Network]._replace(full_work=20_000))
    else:
        doubting = network.NetworkSolver._question
        monkeypatch.setattr(network, "_MAX_DOUBTFUL", 1)
        monkeypatch.setattr(
            network.NetworkSolver,
            "_question",
            lambda *given: (asked := doubting(*given))._replace(required_score=asked.required_score - 0.02, doubt=0.04),
        )
    statuses = set()
    for seed in range(2):
        for result, costs in questions(seed, robust=False):
            statuses.add(result.status)
            assert (result.lower_bound or 0) <= costs.min(initial=np.inf) * (1 + 1e-9)
            assert result.status != "infeasible" or not len(costs)
    assert statuses & {"feasible", "not_found"}


@pytest.mark.parametrize(("activation", "classes"), [*((name, 1) for name in ACTIVATIONS), ("Relu", 3), ("Abs", 6)])
def test_bounds_hold_in_onnxruntime_and_are_close_at_a_point(activation, classes):
    random = np.random.default_rng(len(activation))
    graph = random_network(random, activation, 3, classes)
    model = load(graph, [1, 1, 1], classes).model
    label = model.spec.output.class_
    function, link = body_and_link(model, label)
    near = random.uniform(0, 150, (300, 3))
    widths = random.choice([0, 0.01, 5, 50], (300, 1)) * np.ones(3)
    ends = (function.preprocess(rows).astype(float) for rows in (near, near + widths))
    least, greatest = output_range(checked_units(model, label), *ends)
    low, high = link.bounds(least[None], greatest[None])
    inside = near + widths * random.choice([0, 0.3, 0.6, 1], (40, 300, 3))
    outputs = graphs.onnxruntime_function(graph)(inside.reshape(-1, 3)).reshape(40, 300)
    assert ((low <= outputs) & (outputs <= high)).all()
    assert (greatest - least)[widths[:, 0] == 0].max() < 2e-3


@pytest.mark.parametrize("depth", [0.5, 2])
def test_a_dip_one_step_wide_is_seen_among_a_million_steps(depth, monkeypatch):
    """The score rises to 1 by x1 = 10, and dips at 700,001 alone. The threshold is 0."""
    monkeypatch.setattr(suspects, "_MAX_SUSPECTS", 200)
    first = ([[1, -1, -1], [1, 1, 1]], [-700_001, 700_001, 10])
    second = ([[-1, 0], [-1, 0], [0, 1]], [1, 0])
    graph = graphs.network([first, second, ([[-depth], [-0.25]], [1])])
    features = {"x1": {"min": 0, "max": 1_000_000, "action": {"direction": "increase", "step": 1, "cost": 1}}}
    explainer = Explainer(graph, spec=graphs.spec(2, features=features))
    result = explainer.counterfactuals(np.zeros((1, 2)), target=Cutoff(approve_if=">", threshold=0), count=1)[0]
    assert [(option.cost, option.holds_if_exceeded) for option in result.options] == [(7, depth < 1)]


def test_a_smooth_network_is_searched_as_a_black_box():
    graph = graphs.network(graphs.random_layers(np.random.default_rng(0), [3, 8, 1]), "Tanh")
    model = load(graph, [1, 1, 1]).model
    assert model.info.structure == "network"
    assert checked_units(model, None) is None
