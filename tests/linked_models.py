"""Small models that are sums and a link, exported as their libraries do it. Each has the input X, of four features."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.special import logit
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.multiclass import OneVsRestClassifier

from onnxplain import Explainer
from tests import graphs

WIDTH = 4
_random = np.random.default_rng(0)
ROWS = (_random.integers(0, 10, (400, WIDTH)) / 2).astype(np.float32)
_RISK = ROWS[:, 0] - ROWS[:, 1] + (ROWS[:, 2] - 2) * (ROWS[:, 3] - 2) / 2 + _random.normal(size=len(ROWS))
BINARY = (_RISK > 0).astype(int)
GRADES = np.digitize(_RISK, [-1, 1])


class Kind(NamedTuple):
    build: object  # gives the graph's bytes; the last column of its last output is the one explained
    structure: str
    exact_scales: list[str]
    sums: int  # behind the output


def with_knots_on_margins(fitted):
    """skl2onnx feeds margins to an isotonic calibrator that was fitted on probabilities, so move its knots."""
    if getattr(fitted, "method", None) == "isotonic" and hasattr(fitted.estimator, "decision_function"):
        for fold in fitted.calibrated_classifiers_:
            for calibrator in fold.calibrators:
                calibrator.X_thresholds_ = logit(calibrator.X_thresholds_)
                calibrator.X_min_, calibrator.X_max_ = calibrator.X_thresholds_[[0, -1]]
    return fitted


def _exported(estimator, target=BINARY):
    def build():
        with warnings.catch_warnings(action="ignore"):
            with_knots_on_margins(estimator.fit(ROWS, target))
            options = {"zipmap": False} if hasattr(estimator, "classes_") else None
            return to_onnx(estimator, ROWS[:1], options=options).SerializeToString()

    return build


def _booster():
    return ensemble.GradientBoostingClassifier(n_estimators=12, learning_rate=0.3, random_state=0)


def _forest():
    return ensemble.RandomForestClassifier(6, max_depth=4, random_state=0)


def _network(*layers):
    return neural_network.MLPClassifier(layers, max_iter=60, learning_rate_init=0.02, random_state=0)


def _calibrated(estimator, method, *, folds, target=BINARY):
    return _exported(CalibratedClassifierCV(estimator, method=method, cv=3, ensemble=folds), target)


def after_trees(text, count=1, *, width=WIDTH, trees_each=4):
    """Apply a formula to `count` small ensembles s1, s2, ..., each an operator of its own, and to x1, x2, .... too."""

    def build():
        random = np.random.default_rng(1)
        sums = [f"s{number + 1}" for number in range(count)]
        tail = onnx.load_from_string(graphs.formula(text, [*graphs.names(width), *sums])).graph
        nodes = []
        for name in sums:
            trees = [graphs.random_tree(random, width, 3, ("LEQ", "GT")) for _ in range(trees_each)]
            nodes += onnx.load_from_string(graphs.ensemble(trees, width)).graph.node
            nodes[-1].output[0] = name
        nodes.append(helper.make_node("Concat", ["X", *sums], ["joined"], axis=1))
        for node in tail.node:
            node.input[:] = ["joined" if name == "X" else name for name in node.input]
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in tail.initializer}
        return graphs.model([*nodes, *tail.node], width, constants)

    return build


def _ebm():
    """Bins by ArgMax, tables by GatherND, and a softmax over (0, score), which is how ebm2onnx writes one."""
    random = np.random.default_rng(2)
    edges = np.array([-np.inf, 0.7, 1.7, 2.7, 3.7])
    constants = {"edges": edges, "ranks": np.arange(5, dtype="f"), "axes": [1], "classes": np.array([0, 1], "f")}
    node = helper.make_node
    nodes = []
    for feature in range(WIDTH):
        constants[f"at{feature}"] = [feature]
        nodes += [
            node("Gather", ["X", f"at{feature}"], [f"x{feature}"], axis=1),
            node("Cast", [f"x{feature}"], [f"wide{feature}"], to=onnx.TensorProto.DOUBLE),
            node("LessOrEqual", ["edges", f"wide{feature}"], [f"past{feature}"]),
            node("Cast", [f"past{feature}"], [f"ones{feature}"], to=onnx.TensorProto.FLOAT),
            node("Mul", [f"ones{feature}", "ranks"], [f"ranked{feature}"]),
            node("ArgMax", [f"ranked{feature}"], [f"bin{feature}"], axis=1),
        ]
    terms = [(0,), (1,), (2,), (3,), (0, 1), (3, 1), (2, 3)]
    for number, term in enumerate(terms):
        constants[f"table{number}"] = (random.integers(-3, 4, (5,) * len(term) + (1,)) / 4).astype("f")
        nodes.append(node("Concat", [f"bin{feature}" for feature in term], [f"cell{number}"], axis=1))
        nodes.append(node("GatherND", [f"table{number}", f"cell{number}"], [f"term{number}"]))
    nodes += [
        node("Concat", [f"term{number}" for number in range(len(terms))], ["terms"], axis=1),
        node("ReduceSum", ["terms", "axes"], ["score"]),
        node("Mul", ["score", "classes"], ["scores"]),
        node("Softmax", ["scores"], ["probabilities"]),
    ]
    return graphs.model(nodes, WIDTH, constants)


def _vectorised():
    trees = onnx.load_from_string(after_trees("s1")()).graph.node[0]
    trees.input[0] = "features"
    nodes = [
        helper.make_node("Split", ["X"], ["left", "right"], axis=1, num_outputs=2),
        helper.make_node(
            "FeatureVectorizer", ["right", "left"], ["features"], domain="ai.onnx.ml", inputdimensions=[2, 2]
        ),
    ]
    return graphs.model([*nodes, trees], WIDTH)


def _nearest_knot():
    """Isotonic calibration as skl2onnx wrote it before its version 1.21."""
    trees = onnx.load_from_string(after_trees("s1")()).graph.node[0]
    knots = np.linspace(-4, 4, 12, dtype="f") + np.float32(0.013)
    levels = (np.array([0, 0, 1, 1, 2, 3, 3, 4, 5, 5, 7, 7]) / 7).astype("f")
    constants = {"knots": knots, "levels": levels, "least": knots[0], "most": knots[-1], "column": [-1, 1]}
    node = helper.make_node
    nodes = [
        node("Clip", ["s1", "least", "most"], ["clipped"]),
        node("Sub", ["clipped", "knots"], ["gaps"]),
        node("Abs", ["gaps"], ["distances"]),
        node("ArgMin", ["distances"], ["nearest"], axis=1),
        node("ArrayFeatureExtractor", ["levels", "nearest"], ["level"], domain="ai.onnx.ml"),
        node("Reshape", ["level", "column"], ["probability"]),
    ]
    return graphs.model([trees, *nodes], WIDTH, constants)


def _members():
    return [("boosted", _booster()), ("linear", linear_model.LogisticRegression()), ("forest", _forest())]


_LOGISTIC = linear_model.LogisticRegression
_TWO_TARGETS = np.column_stack([_RISK, ROWS[:, 3] - _RISK])
KINDS = {
    "platt": Kind(_calibrated(_booster(), "sigmoid", folds=False), "trees", ["logit", "raw"], 1),
    "isotonic": Kind(_calibrated(_booster(), "isotonic", folds=False), "trees", ["raw"], 1),
    "isotonic forest": Kind(_calibrated(_forest(), "isotonic", folds=False), "trees", ["raw"], 1),
    "isotonic linear": Kind(_calibrated(_LOGISTIC(), "isotonic", folds=False), "additive", ["raw"], 1),
    "platt folds": Kind(_calibrated(_booster(), "sigmoid", folds=True), "trees", [], 3),
    "isotonic folds": Kind(_calibrated(_booster(), "isotonic", folds=True), "trees", [], 3),
    "linear folds": Kind(_calibrated(_LOGISTIC(), "sigmoid", folds=True), "additive", [], 3),
    "calibrated classes": Kind(_calibrated(_booster(), "sigmoid", folds=False, target=GRADES), "trees", [], 3),
    "softmax trees": Kind(_exported(_booster(), GRADES), "trees", ["score"], 3),
    "softmax linear": Kind(_exported(_LOGISTIC(), GRADES), "additive", ["score"], 3),
    "one against the rest": Kind(_exported(OneVsRestClassifier(_LOGISTIC()), GRADES), "additive", [], 3),
    "vote": Kind(
        _exported(ensemble.VotingClassifier(_members(), voting="soft", flatten_transform=False)), "trees", [], 3
    ),
    "bagging": Kind(_exported(ensemble.BaggingClassifier(_forest(), 3, random_state=0)), "trees", ["probability"], 1),
    "stack": Kind(_exported(ensemble.StackingClassifier(_members(), cv=2)), "trees", [], 3),
    "stack of forests": Kind(
        _exported(ensemble.StackingClassifier([("a", _forest()), ("b", _forest())], cv=2, passthrough=True)),
        "trees",
        ["logit"],
        1,
    ),
    "poisson": Kind(_exported(linear_model.PoissonRegressor(), np.exp(_RISK / 3)), "additive", ["raw"], 1),
    "one target of two": Kind(
        _exported(ensemble.RandomForestRegressor(5, max_depth=4, random_state=0), _TWO_TARGETS), "trees", ["score"], 1
    ),
    "sigmoid written out": Kind(after_trees("1 / (1 + Exp(-s1))"), "trees", ["raw"], 1),
    "softmax written out": Kind(after_trees("Exp(s1) / (Exp(s1) + Exp(s2) + Exp(s3))", 3), "trees", [], 3),
    "points": Kind(after_trees("Clip(Round(600 - 28.85 * s1), 520, 680)"), "trees", ["raw"], 1),
    "points by odds": Kind(
        after_trees("Floor(600.5 + 28.85 * Log((1 - Sigmoid(s1)) / Sigmoid(s1)))"), "trees", ["raw"], 1
    ),
    "expected loss": Kind(after_trees("Sigmoid(s1) * Exp(s2 / 3)", 2), "trees", [], 2),
    "trees and terms": Kind(after_trees("Sigmoid(s1 + 0.4 * x1 - 0.3 * x4)"), "trees", ["logit"], 1),
    "an operator a tree": Kind(after_trees("0.5 * (s1 + s2) - s3", 3), "trees", ["score"], 1),
    "vectorised": Kind(_vectorised, "trees", ["score"], 1),
    "ebm": Kind(_ebm, "trees", ["logit"], 1),
    "network": Kind(_exported(_network(8, 6)), "network", [], 1),
    "softmax network": Kind(_exported(_network(8), GRADES), "network", [], 3),
    "calibrated network": Kind(_calibrated(_network(8), "isotonic", folds=False), "network", [], 1),
    "nearest knot": Kind(_nearest_knot, "trees", ["raw"], 1),
    "isotonic classes": Kind(_calibrated(_booster(), "isotonic", folds=False, target=GRADES), "trees", [], 3),
    "temperature": Kind(_calibrated(_booster(), "temperature", folds=False), "trees", ["logit", "raw"], 1),
}


@cache
def graph(kind):
    return KINDS[kind].build()


def explainer(kind, background=ROWS[:100], **spec):
    """Load a kind, with its last class as the one explained."""
    columns = graphs.onnxruntime_function(graph(kind), slice(None))(ROWS[:2]).shape[1]
    output = {"class": columns - 1} if columns > 1 else {}
    return Explainer(graph(kind), graphs.records(background), graphs.spec(WIDTH, output=output, **spec))
