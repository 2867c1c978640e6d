"""Read scikit-learn's trees from their arrays. treelite reads neither a lone tree nor categories of text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column
from onnxplain.convert.trees.ensemble import Ensemble, Floats, Link, Tree, at_most_in_float32, members_of

# By the name of the loss's link: ours, and its gain.
_LINKS = {
    "IdentityLink": (Link.IDENTITY, 1.0),
    "LogLink": (Link.EXP, 1.0),
    "LogitLink": (Link.SIGMOID, 1.0),
    "HalfLogitLink": (Link.SIGMOID, 2.0),
    "MultinomialLogit": (Link.SOFTMAX, 1.0),
}


def read_forest(model: Any, columns: Sequence[Column]) -> Ensemble:
    """Read a forest or a lone tree."""
    if model.n_outputs_ > 1:
        raise NotConvertible(f"The {type(model).__name__} predicts several targets. Train a model for each.")
    members = [member.tree_ for member in getattr(model, "estimators_", [model])]
    outputs = [1] if is_classifier(model) and model.n_classes_ == 2 else range(members[0].value.shape[2])
    trees = [
        _read_tree(member, member.value[:, 0, output] / len(members), target)
        for member in members
        for target, output in enumerate(outputs)
    ]
    return Ensemble(
        trees, np.zeros(len(outputs)), model.n_features_in_, Link.SHARES if is_classifier(model) else Link.IDENTITY
    )


def read_gradient_boosting(model: Any, columns: Sequence[Column]) -> Ensemble:
    start = model.init_
    is_constant = isinstance(start, str | DummyRegressor | DummyClassifier)
    if not is_constant or getattr(start, "strategy", None) == "stratified":
        raise NotConvertible(
            f"The {type(model).__name__} starts from a {type(start).__name__}, which cannot be converted. "
            "Train it without `init`."
        )
    trees = [
        _read_tree(member.tree_, member.tree_.value[:, 0, 0] * model.learning_rate, target)
        for stage in model.estimators_
        for target, member in enumerate(stage)
    ]
    offsets = model._raw_predict_init(np.zeros((1, model.n_features_in_)))[0]
    link, gain = _link_of(model)
    return Ensemble(trees, offsets, model.n_features_in_, link, gain)


def _read_tree(tree: Any, value: Floats, target: int) -> Tree:
    return Tree(
        left=tree.children_left,
        right=tree.children_right,
        column=tree.feature,
        threshold=at_most_in_float32(tree.threshold),
        missing_left=tree.missing_go_to_left.astype(bool),
        value=value,
        sets={},
        target=target,
    )


def _link_of(model: Any) -> tuple[Link, float]:
    name = type(model._loss.link).__name__
    if name not in _LINKS:
        raise NotConvertible(f"The {type(model).__name__}'s loss has the link {name}, which cannot be converted.")
    return _LINKS[name]


def read_histogram_boosting(model: Any, columns: Sequence[Column]) -> Ensemble:
    """Its trees compare doubles, and number the columns with the categorical ones first."""
    order = np.arange(model.n_features_in_)
    categories = {}
    if model.is_categorical_ is not None:
        order = np.argsort(~model.is_categorical_, kind="stable")
        encoder = model._preprocessor.named_transformers_["encoder"]
        for column, values in zip(order.tolist(), encoder.categories_, strict=False):
            categories[column] = values[~pd.isna(values)].tolist()
    trees = [
        Tree(
            left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
            right=nodes["right"],
            column=order[nodes["feature_idx"]],
            threshold=nodes["num_threshold"],
            missing_left=nodes["missing_go_to_left"].astype(bool),
            value=nodes["value"],
            sets={
                node: members_of(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
                for node in np.flatnonzero(nodes["is_categorical"]).tolist()
            },
            target=target,
        )
        for stage in model._predictors
        for target, predictor in enumerate(stage)
        for nodes in [predictor.nodes]
    ]
    link, gain = _link_of(model)
    return Ensemble(trees, model._baseline_prediction.ravel(), len(order), link, gain, categories)
