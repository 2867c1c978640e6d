"""Write trees as ONNX's `TreeEnsemble`, in doubles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.convert.trees.ensemble import Tree

_BRANCH_LEQ = 0
_BRANCH_MEMBER = 6
_SUM = 1


def tree_attributes(trees: Sequence[Tree], targets: int) -> dict[str, Any]:
    """Return the operator's attributes. It numbers the splits of all the trees, and apart from them the leaves."""
    trees = [_with_a_split(tree) for tree in trees]
    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])

    def joined(name: str, dtype: type[np.generic]) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in trees], dtype=dtype, casting="unsafe")

    is_leaf = joined("left", np.int64) < 0
    is_split = ~is_leaf
    number = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(is_split)) - 1
    left = (joined("left", np.int64) + np.repeat(roots, sizes))[is_split]
    right = (joined("right", np.int64) + np.repeat(roots, sizes))[is_split]
    modes = np.full(len(is_leaf), _BRANCH_LEQ, np.uint8)
    members: list[float] = []
    for root, tree in zip(roots.tolist(), trees, strict=True):
        for node in sorted(tree.sets):
            modes[root + node] = _BRANCH_MEMBER
            members += tree.sets[node] or [-1]  # onnxruntime needs a member, and no category has this code.
            members.append(np.nan)
    attributes = {
        "n_targets": targets,
        "aggregate_function": _SUM,
        "tree_roots": number[roots].tolist(),
        "nodes_modes": modes[is_split],
        "nodes_featureids": joined("column", np.int64)[is_split].tolist(),
        "nodes_splits": joined("threshold", np.float64)[is_split],
        "nodes_missing_value_tracks_true": joined("missing_left", np.int64)[is_split].tolist(),
        "nodes_truenodeids": number[left].tolist(),
        "nodes_trueleafs": is_leaf[left].astype(np.int64).tolist(),
        "nodes_falsenodeids": number[right].tolist(),
        "nodes_falseleafs": is_leaf[right].astype(np.int64).tolist(),
        "leaf_targetids": np.repeat([tree.target for tree in trees], sizes)[is_leaf].tolist(),
        "leaf_weights": joined("value", np.float64)[is_leaf],
    }
    if members:
        attributes["membership_values"] = np.array(members)
    return attributes


def _with_a_split(tree: Tree) -> Tree:
    """The operator's roots are splits, so a lone leaf is put on both sides of one that sends everything left."""
    if tree.left[0] >= 0:
        return tree
    return Tree(
        left=np.array([1, -1, -1]),
        right=np.array([2, -1, -1]),
        column=np.zeros(3, np.int64),
        threshold=np.full(3, np.inf),
        missing_left=np.ones(3, bool),
        value=np.full(3, tree.value[0]),
        sets={},
        target=tree.target,
    )
