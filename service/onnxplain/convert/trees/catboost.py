"""Read CatBoost's models from its JSON format.

A target statistic is a number that CatBoost looks up by a category, or by a combination of categories and other
splits. A split on one is so a condition on those columns, and is written out as tests of them.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import catboost
import numpy as np
import orjson
from numpy.typing import NDArray

from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column
from onnxplain.convert.trees.conditions import (
    Axis,
    Branch,
    Condition,
    Expander,
    Intervals,
    Leaf,
    Test,
    TooManyNodes,
    condition_of,
    trees_of,
)
from onnxplain.convert.trees.ensemble import Ensemble, Link, at_most_in_float32, numbered_classes, numbers_in_training

type _Json = dict[str, Any]

_CLASS_LINKS = {
    **dict.fromkeys(["CrossEntropy", "Focal", "Logloss", "MultiClassOneVsAll"], Link.SIGMOID),
    "MultiClass": Link.SOFTMAX,
}
_UNSEEN = "a category that training did not have"
_MAX_SPLITS = 1_000_000
_MAX_COMBINATIONS = 5_000_000
_HASH_FACTOR = np.uint64(0x4906BA494954CB65)


def read_catboost(model: catboost.CatBoost, columns: Sequence[Column]) -> Ensemble:
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise NotConvertible("CatBoost's `text_features` and `embedding_features` cannot be converted.")
    categories = {place: _categories(columns[place]) for place in model.get_cat_feature_indices()}
    texts = {place: [*map(_as_text, values), _UNSEEN] for place, values in categories.items()}
    saved = _save(model, texts)
    scale, biases = saved["scale_and_bias"]
    link = _link_of(model, len(biases))
    splits = _Splits(saved, texts)
    expander = Expander(splits.level_counts, _MAX_SPLITS // len(biases))
    try:
        roots = [_read_symmetric(tree, splits) for tree in saved.get("oblivious_trees", [])]
        roots += [_read_nested(tree, splits) for tree in saved.get("trees", [])]
        trees = [tree for root in roots for tree in trees_of(expander.expand(root), splits.numbers)]
    except TooManyNodes:
        raise NotConvertible(
            f"Written as plain trees, the CatBoost model has more than {_MAX_SPLITS:,} splits. Train it with "
            "`max_ctr_complexity=1`, which combines no categories, or with fewer or shallower trees."
        ) from None
    return Ensemble(
        trees=[tree._replace(value=scale * tree.value) for tree in trees],
        offsets=np.array(biases, np.float64),
        width=len(splits.level_counts),
        link=link,
        categories=categories,
        codes_others=True,
        classes=_classes(model, len(biases)) if link in _CLASS_LINKS.values() else None,
    )


def predict_catboost(model: catboost.CatBoost, records: Any) -> NDArray[Any]:
    """Predict with the plain class that `catboost.train` returns, which gives margins unless it is told otherwise."""
    link = _link_of(model, len(np.atleast_1d(model.get_scale_and_bias()[1])))
    kind = {Link.IDENTITY: "RawFormulaVal", Link.EXP: "Exponent"}.get(link, "Probability")
    return np.asarray(model.predict(records, prediction_type=kind))


def _classes(model: catboost.CatBoost, margins: int) -> NDArray[Any]:
    """A model that was trained on probabilities has no labels."""
    return np.asarray(model.classes_) if len(model.classes_) else numbered_classes(margins)


def _categories(column: Column) -> Sequence[Any]:
    if column.categories is not None:
        return [*column.categories, column.blank] if column.is_blank_text else column.categories
    numbers = numbers_in_training(column)
    if numbers is None:
        raise NotConvertible(
            f"CatBoost takes {column.name} as a category, and keeps only the hashes of the numbers that an earlier "
            "step made. Hand it the column as X has it: CatBoost needs no encoder."
        )
    return list(numbers)


def _as_text(category: Any) -> str:
    """CatBoost hashes a whole number, or a bool, as its digits."""
    return category if isinstance(category, str) else str(int(category))


def _save(model: catboost.CatBoost, categories: Mapping[int, Sequence[str]]) -> _Json:
    """Given a pool, CatBoost also writes the hash of each category in it."""
    pool = None
    if categories:
        rows = np.zeros((max(map(len, categories.values())), len(model.feature_names_)), object)
        for column, values in categories.items():
            rows[:, column] = np.resize(np.array(values, object), len(rows))
        pool = catboost.Pool(rows, cat_features=list(categories), feature_names=model.feature_names_, thread_count=1)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        saved: _Json = orjson.loads(path.read_bytes())
    return saved


def _link_of(model: catboost.CatBoost, margins: int) -> Link:
    loss = orjson.loads(dict(model.get_metadata()).get("params", "{}")).get("loss_function", {}).get("type")
    if loss in _CLASS_LINKS and not isinstance(model, catboost.CatBoostRegressor):
        return _CLASS_LINKS[loss]
    if margins > 1:
        raise NotConvertible(f"CatBoost's loss {loss} predicts several targets. Train a model for each.")
    if isinstance(model, catboost.CatBoostClassifier):
        return Link.SIGMOID
    return Link.EXP if loss in ("Poisson", "Tweedie") else Link.IDENTITY


def _read_symmetric(tree: _Json, splits: _Splits) -> Branch | Leaf:
    """Each split gives one bit of the leaf's index, the lowest first."""
    tests = tree["splits"] or []
    level: list[Branch | Leaf] = list(map(tuple, np.reshape(tree["leaf_values"], (2 ** len(tests), -1)).tolist()))
    for test in reversed(tests):
        condition = splits.conditions[test["split_index"]]
        half = len(level) // 2
        level = [Branch(condition, *pair) for pair in zip(level[:half], level[half:], strict=True)]
    return level[0]


def _read_nested(node: _Json, splits: _Splits) -> Branch | Leaf:
    if "split" not in node:
        return tuple(np.ravel(node["value"]).tolist())
    condition = splits.conditions[node["split"]["split_index"]]
    return Branch(condition, _read_nested(node["left"], splits), _read_nested(node["right"], splits))


class _Combinations(NamedTuple):
    """What a table of counts holds for every combination of its elements."""

    axes: list[Axis]
    counts: NDArray[np.float32]  # with one more axis, of the classes; zero for a combination that training lacked
    denominator: int


class _Splits:
    """A model's splits as conditions on the levels of its columns."""

    def __init__(self, saved: _Json, categories: Mapping[int, Sequence[str]]) -> None:
        self._features = saved["features_info"]
        self._tables = saved.get("ctr_data", {})
        self._floats = self._features.get("float_features", [])
        self._categoricals = self._features.get("categorical_features", [])
        self._categories = categories

    @cached_property
    def numbers(self) -> dict[int, Intervals]:
        return {
            feature["flat_feature_index"]: Intervals(
                at_most_in_float32(np.array(feature["borders"] or [], np.float32)),
                missing_is_lowest=feature["nan_value_treatment"] != "AsTrue",
            )
            for feature in self._floats
        }

    @cached_property
    def level_counts(self) -> list[int]:
        counts = {column: len(intervals.thresholds) + 1 for column, intervals in self.numbers.items()}
        counts |= {column: len(values) for column, values in self._categories.items()}
        return [counts.get(column, 1) for column in range(max(counts) + 1)]

    @cached_property
    def conditions(self) -> list[Condition]:
        """In the order of `split_index`: the borders of numbers, one-hot values, and the borders of statistics."""
        axes = [self._above(feature, border) for feature in self._floats for border in feature["borders"] or []]
        axes += [self._equal(feature, value) for feature in self._categoricals for value in feature.get("values", [])]
        conditions: list[Condition] = [Test(axis.column, axis.levels[1], True, False) for axis in axes]
        combinations = cache(self._combinations)
        for statistic in self._features.get("ctrs", []):
            table = combinations(statistic["identifier"])
            values = _statistic_values(statistic, table)
            conditions += [condition_of(values > np.float32(border), table.axes) for border in statistic["borders"]]
        return conditions

    @cached_property
    def _hashes(self) -> dict[int, NDArray[np.int32]]:
        known = {entry["value"]: entry["hash"] for entry in self._features.get("cat_features_hash", [])}
        return {
            column: np.array([known[value] for value in values], np.int64).astype(np.int32)
            for column, values in self._categories.items()
        }

    def _above(self, feature: _Json, border: float) -> Axis:
        return self._false_and_true(feature["flat_feature_index"], -1 << (feature["borders"].index(border) + 1))

    def _equal(self, feature: _Json, value: int) -> Axis:
        column = feature["flat_feature_index"]
        codes = np.flatnonzero(self._hashes[column] == value).tolist()
        return self._false_and_true(column, sum(1 << code for code in codes))

    def _false_and_true(self, column: int, levels: int) -> Axis:
        every = (1 << self.level_counts[column]) - 1
        return Axis(column, [every & ~levels, every & levels])

    def _element(self, element: _Json) -> tuple[Axis, NDArray[Any]]:
        """Return an element of a combination, and what each of its entries adds to the hash."""
        if element["combination_element"] == "float_feature":
            return self._above(self._floats[element["float_feature_index"]], element["border"]), np.arange(2)
        feature = self._categoricals[element["cat_feature_index"]]
        if element["combination_element"] == "cat_feature_exact_value":
            return self._equal(feature, element["value"]), np.arange(2)
        column = feature["flat_feature_index"]
        return Axis(column, [1 << code for code in range(self.level_counts[column])]), self._hashes[column]

    def _combinations(self, identifier: str) -> _Combinations:
        elements = [self._element(element) for element in orjson.loads(identifier)["identifier"]]
        if math.prod(len(parts) for _, parts in elements) > _MAX_COMBINATIONS:
            raise TooManyNodes
        hashes = np.zeros((), np.uint64)
        for _, parts in elements:
            hashes = _HASH_FACTOR * np.add.outer(hashes, _HASH_FACTOR * parts.astype(np.uint64))
        table = self._tables[identifier]
        entries = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
        keys = np.array([int(key) for key in entries[:, 0]], np.uint64)
        order = np.argsort(keys)
        rows = order[np.searchsorted(keys, hashes, sorter=order).clip(max=len(keys) - 1)]
        counts = entries[:, 1:].astype(np.float32)[rows] * (keys[rows] == hashes)[..., None]
        # The tests that have two outcomes go first, so that the categories are grouped within each.
        first = np.argsort(hashes.shape, kind="stable").tolist()
        axes = [elements[place][0] for place in first]
        return _Combinations(axes, counts.transpose(*first, -1), table["counter_denominator"])


def _statistic_values(statistic: _Json, table: _Combinations) -> NDArray[np.float32]:
    """Work in float32, as CatBoost does: its borders are one rounding step from values that occur."""
    counts = table.counts
    border = statistic["target_border_idx"]
    match statistic["ctr_type"]:
        case "Borders":
            hits = counts[..., border + 1 :].sum(axis=-1)
            total = counts.sum(axis=-1)
        case "Buckets":
            hits = counts[..., border]
            total = counts.sum(axis=-1)
        case "BinarizedTargetMeanValue" | "FloatTargetMeanValue":
            hits = counts[..., 0]
            total = counts[..., 1]
        case "Counter" | "FeatureFreq":
            hits = counts[..., 0]
            total = np.full_like(hits, table.denominator)
        case other:
            raise NotConvertible(f"CatBoost's statistic {other} cannot be converted.")
    prior_hits, prior_total, shift, scale = (
        np.float32(statistic[name]) for name in ("prior_numerator", "prior_denomerator", "shift", "scale")
    )
    return np.asarray(((hits + prior_hits) / (total + prior_total) + shift) * scale)
