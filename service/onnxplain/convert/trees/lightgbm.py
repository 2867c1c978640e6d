"""Read LightGBM's models from its own text format. treelite drops `zero_as_missing`, and cannot read linear leaves."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column
from onnxplain.convert.trees.ensemble import Ensemble, Interval, Link, Slope, Tree, members_of, numbered_classes

type _Section = dict[str, str]

_LINKS = {
    **dict.fromkeys(["binary", "cross_entropy", "multiclassova"], Link.SIGMOID),
    "multiclass": Link.SOFTMAX,
    "cross_entropy_lambda": Link.SOFTPLUS,
    **dict.fromkeys(["gamma", "poisson", "tweedie"], Link.EXP),
    **dict.fromkeys(["fair", "huber", "mape", "quantile", "regression", "regression_l1"], Link.IDENTITY),
    **dict.fromkeys(["custom", "lambdarank", "rank_xendcg"], Link.IDENTITY),
}
_CLASSIFIERS = ("binary", "multiclass", "multiclassova")
# LightGBM takes anything this near to zero for zero.
_ZERO = float(np.float32(1e-35))
# The bits of a split's `decision_type`.
_TESTS_SET = 0b0001
_DEFAULT_LEFT = 0b0010
_ZERO_IS_MISSING = 0b0100
_NAN_IS_MISSING = 0b1000


def read_lightgbm(model: lightgbm.LGBMModel | lightgbm.Booster, columns: Sequence[Column]) -> Ensemble:
    """Read the trees up to the best iteration, as `predict` does."""
    booster = model if isinstance(model, lightgbm.Booster) else model.booster_
    text = booster.model_to_string().partition("\nend of trees\n")[0]
    header, *sections = map(_read_section, text.split("\nTree="))
    objective, *options = header.get("objective", "custom").split()
    if objective not in _LINKS:
        raise NotConvertible(f"LightGBM's objective {objective} cannot be converted. These can: {', '.join(_LINKS)}.")
    margins = int(header["num_tree_per_iteration"])
    gain = float(next((option.removeprefix("sigmoid:") for option in options if option.startswith("sigmoid:")), 1))
    if "average_output" in header:
        gain *= margins / len(sections)
    trees = [_read_tree(section, index % margins) for index, section in enumerate(sections)]
    missing = dict.fromkeys(_columns_with_zero_missing(sections), Interval(-_ZERO, _ZERO))
    slopes: dict[Slope, int] = {}
    if any(section.get("is_linear") == "1" for section in sections):
        pairs = zip(trees, sections, strict=True)
        trees = [part for tree, section in pairs for part in _with_linear_leaves(tree, section, slopes, margins)]
    return Ensemble(
        trees=trees,
        offsets=np.zeros(margins),
        width=booster.num_feature(),
        link=Link.SIGNED_SQUARE if "sqrt" in options else _LINKS[objective],
        gain=gain,
        missing=missing,
        missing_marker=0.0,
        categories=_categories(booster, columns),
        slopes=list(slopes),
        classes=numbered_classes(margins) if booster is model and objective in _CLASSIFIERS else None,
    )


def _categories(booster: lightgbm.Booster, columns: Sequence[Column]) -> dict[int, Sequence[Any]]:
    """LightGBM pairs the categories that it was trained with and the frame's categorical columns by their order."""
    given = {place: column.categories for place, column in enumerate(columns) if column.categories is not None}
    trained = booster.pandas_categorical
    if trained is None or not given:  # It was trained on codes, or is handed them.
        return dict(given)
    if len(trained) != len(given):
        raise NotConvertible(
            f"The LightGBM model was trained with {len(trained)} categorical columns, and X has {len(given)}. "
            "Give X the types that it had in training."
        )
    return dict(zip(given, trained, strict=True))


def _read_section(text: str) -> _Section:
    return {key: value.strip() for key, _, value in (line.partition("=") for line in text.split("\n"))}


def _numbers(section: _Section, key: str, dtype: type[np.generic] = np.int64) -> NDArray[Any]:
    return np.fromstring(section.get(key, ""), dtype, sep=" ")


def _read_tree(section: _Section, target: int) -> Tree:
    """The splits come first, and then the leaves."""
    values = _numbers(section, "leaf_value", np.float64)
    splits = len(values) - 1
    decision = _numbers(section, "decision_type")
    threshold = _numbers(section, "threshold", np.float64)
    tests_set = decision & _TESTS_SET > 0
    sets = {}
    if tests_set.any():
        words = _numbers(section, "cat_threshold")
        bitsets = [words[start:end] for start, end in itertools.pairwise(_numbers(section, "cat_boundaries"))]
        sets = {node: members_of(bitsets[int(threshold[node])]) for node in np.flatnonzero(tests_set).tolist()}
    # A split that has no rule for missing values takes them for zero.
    has_default = decision & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0
    missing_left = np.where(has_default, decision & _DEFAULT_LEFT > 0, threshold >= 0) & ~tests_set
    threshold[threshold == -_ZERO] = np.nextafter(-_ZERO, -np.inf)

    def with_leaves(of_splits: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        return np.concatenate([of_splits, np.full(len(values), fill, of_splits.dtype)])

    def children(key: str) -> NDArray[Any]:
        child = _numbers(section, key)
        return with_leaves(np.where(child < 0, splits + ~child, child), fill=-1)

    return Tree(
        left=children("left_child"),
        right=children("right_child"),
        column=with_leaves(_numbers(section, "split_feature")),
        threshold=with_leaves(threshold),
        missing_left=with_leaves(missing_left),
        value=np.concatenate([np.zeros(splits), values]),
        sets=sets,
        target=target,
    )


def _columns_with_zero_missing(sections: list[_Section]) -> list[int]:
    decision = np.concatenate([_numbers(section, "decision_type") for section in sections])
    column = np.concatenate([_numbers(section, "split_feature") for section in sections])
    rule = decision & (_TESTS_SET | _ZERO_IS_MISSING)
    if np.isin(column[rule == 0], column[rule == _ZERO_IS_MISSING]).any():
        raise NotConvertible(
            "Only some of the LightGBM model's trees take zero for missing. Train it with one setting."
        )
    columns: list[int] = np.unique(column[rule == _ZERO_IS_MISSING]).tolist()
    return columns


def _with_linear_leaves(tree: Tree, section: _Section, slopes: dict[Slope, int], margins: int) -> Iterator[Tree]:
    """Yield a tree of the leaves' constants, and one of their slopes in each column, whose targets go in `slopes`.

    A leaf falls back to its plain value if one of its columns is missing, so it becomes a chain of tests for that.
    """
    if section.get("is_linear") != "1":
        yield tree
        return
    counts = _numbers(section, "num_features")
    columns = _numbers(section, "leaf_features")
    leaves = np.flatnonzero(tree.left < 0)
    # Each test adds two nodes: the next test or else the linear leaf, and the plain leaf.
    present = len(tree.left) + 2 * np.arange(len(columns))
    lacking = present + 1
    ends = np.cumsum(counts)
    tests = present - 2
    tests[(ends - counts)[counts > 0]] = leaves[counts > 0]
    linear_leaves = np.where(counts > 0, len(tree.left) + 2 * (ends - 1), leaves)

    def grown(array: NDArray[Any], fill: int, at: NDArray[Any], values: Any) -> NDArray[Any]:
        longer = np.concatenate([array, np.full(2 * len(columns), fill, array.dtype)])
        longer[at] = values
        return longer

    constants = grown(tree.value, 0, linear_leaves, _numbers(section, "leaf_const", np.float64))
    constants[lacking] = np.repeat(tree.value[leaves], counts)
    tree = tree._replace(
        left=grown(tree.left, -1, tests, present),
        right=grown(tree.right, -1, tests, lacking),
        column=grown(tree.column, 0, tests, columns),
        threshold=grown(tree.threshold, 0, tests, np.inf),
        missing_left=grown(tree.missing_left, 0, tests, False),
        value=constants,
    )
    yield tree
    coefficients = _numbers(section, "leaf_coeff", np.float64)
    owners = np.repeat(linear_leaves, counts)
    for column in np.unique(columns).tolist():
        value = np.bincount(owners, np.where(columns == column, coefficients, 0), len(constants))
        target = slopes.setdefault(Slope(column, tree.target), margins + len(slopes))
        yield tree._replace(value=value, target=target)
