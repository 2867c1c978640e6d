"""Read XGBoost's models, the trees through treelite."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
import treelite
import xgboost
from numpy.typing import NDArray
from scipy.special import softmax

from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column
from onnxplain.convert.trees.ensemble import (
    Ensemble,
    Interval,
    Link,
    Tree,
    at_most_in_float32,
    below_in_float32,
    numbered_classes,
)

_LINKS = {
    **dict.fromkeys(["binary:logistic", "reg:logistic"], Link.SIGMOID),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], Link.SOFTMAX),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "survival:aft", "survival:cox"], Link.EXP),
    **dict.fromkeys(["binary:logitraw", "rank:map", "rank:ndcg", "rank:pairwise"], Link.IDENTITY),
    **dict.fromkeys(["reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror"], Link.IDENTITY),
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror"], Link.IDENTITY),
}
_CLASSIFIERS = ("binary:logistic", "multi:softmax", "multi:softprob")
_CATEGORY_TEST = 2  # treelite's type of node


def read_xgboost(model: xgboost.XGBModel | xgboost.Booster, columns: Sequence[Column]) -> Ensemble:
    """Read what the model's own `predict` uses: a wrapper stops at its best iteration, and a Booster does not."""
    booster = model if isinstance(model, xgboost.Booster) else model.get_booster()
    config = _config(booster)
    objective = config["objective"]["name"]
    if objective not in _LINKS:
        raise NotConvertible(f"XGBoost's objective {objective} cannot be converted. These can: {', '.join(_LINKS)}.")
    if int(config["learner_model_param"]["num_target"]) > 1:
        raise NotConvertible("The XGBoost model predicts several targets. Train a model for each.")
    if config["gradient_booster"]["name"] == "gblinear":
        ensemble = _read_linear(booster)
    elif booster is not model and hasattr(booster, "best_iteration"):
        ensemble = _read_trees(booster[: booster.best_iteration + 1])
    else:
        ensemble = _read_trees(booster)
    # A model from before XGBoost 3.1 keeps no categories, and takes the frame's codes.
    categories = {
        place: ensemble.categories.get(place, column.categories)
        for place, column in enumerate(columns)
        if column.categories is not None
    }
    marker = np.nan if isinstance(model, xgboost.Booster) or model.missing is None else float(model.missing)
    return replace(
        ensemble,
        link=_LINKS[objective],
        categories=categories,
        missing=_missing_values(marker, ensemble.width),
        missing_marker=marker,
        classes=numbered_classes(len(ensemble.offsets)) if booster is model and objective in _CLASSIFIERS else None,
    )


def predict_booster(booster: xgboost.Booster, records: Any) -> NDArray[Any]:
    """`multi:softmax` predicts labels, so its probabilities come from its margins."""
    gives_labels = _config(booster)["objective"]["name"] == "multi:softmax"
    predictions = booster.predict(xgboost.DMatrix(records, enable_categorical=True), output_margin=gives_labels)
    return np.asarray(softmax(predictions, axis=1) if gives_labels else predictions)


def _config(booster: xgboost.Booster) -> Any:
    return orjson.loads(booster.save_config())["learner"]


def _missing_values(marker: float, width: int) -> dict[int, Interval]:
    """XGBoost compares each value with `missing` in float32."""
    if np.isnan(marker):
        return {}
    single = np.float32(marker)
    interval = Interval(float(np.nextafter(below_in_float32(single), np.inf)), float(at_most_in_float32(single)))
    return dict.fromkeys(range(width), interval)


def _read_linear(booster: xgboost.Booster) -> Ensemble:
    width = booster.num_features()
    saved = orjson.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    weights = np.reshape(saved["weights"], (width + 1, -1))[:-1]
    nothing = xgboost.DMatrix(np.full((1, width), np.nan))
    offsets = booster.predict(nothing, output_margin=True, validate_features=False)
    return Ensemble(trees=[], offsets=offsets.ravel().astype(np.float64), width=width, weights=weights)


def _read_trees(booster: xgboost.Booster) -> Ensemble:
    model = treelite.frontend.from_xgboost(booster)
    header = model.get_header_accessor()
    offsets = np.asarray(header.get_field("base_scores"), np.float64)
    trees = [
        tree
        for index, target in enumerate(header.get_field("class_id"))
        for tree in _read_tree(model.get_tree_accessor(index).get_field, int(target), len(offsets))
    ]
    categories = {column: found["categories"] for column, found in model.categorical_info.items()}
    return Ensemble(trees, offsets, booster.num_features(), categories=categories)


def _read_tree(field: Any, target: int, targets: int) -> Iterator[Tree]:
    """A tree with a vector in each leaf has the target -1, and becomes a tree for each."""
    left = field("cleft")
    right = field("cright")
    tests_set = field("node_type") == _CATEGORY_TEST
    sets = {}
    if tests_set.any():
        members = field("category_list").tolist()
        starts = field("category_list_begin")
        ends = field("category_list_end")
        sets = {node: members[starts[node] : ends[node]] for node in np.flatnonzero(tests_set).tolist()}
    # XGBoost sends a set's members to the right.
    tree = Tree(
        left=np.where(tests_set, right, left),
        right=np.where(tests_set, left, right),
        column=field("split_index"),
        threshold=below_in_float32(field("threshold")),
        missing_left=field("default_left").astype(bool) ^ tests_set,
        value=field("leaf_value"),
        sets=sets,
        target=target,
    )
    if target >= 0:
        yield tree
        return
    vectors = field("leaf_vector")
    starts = np.where(left < 0, field("leaf_vector_begin"), 0)
    for target in range(targets):
        yield tree._replace(value=vectors[starts + target], target=target)
