"""Read ONNX's tree operators into one plain form."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxplain.contract import limits
from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.jit import kernel
from onnxplain.engine.model.onnx.graph import Graph, attributes
from onnxplain.engine.trees.ensemble import Trees
from onnxplain.errors import InvalidModel, OverLimit

TREE_OPERATORS = {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}

# In the order of TreeEnsemble's numbers for them.
_MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"]
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
_MASK_BITS = 31


def adds_its_leaves(node: onnx.NodeProto) -> bool:
    """Is the operator's output a sum or mean of leaves, with nothing applied after?"""
    given = attributes(node, "aggregate_function", "post_transform")
    adds = given.get("aggregate_function", "SUM") in ("SUM", "AVERAGE", 0, 1)
    return adds and (given.get("post_transform", "NONE") in ("NONE", 0) or ignores_its_logistic(node))


def ignores_its_logistic(node: onnx.NodeProto) -> bool:
    """onnxruntime skips LOGISTIC on an ensemble of one target."""
    given = attributes(node, "n_targets", "post_transform")
    return given.get("n_targets") == 1 and given.get("post_transform") in ("LOGISTIC", 2)


class _OnnxNodes(NamedTuple):
    """Nodes as the file has them: in any order, perhaps sharing children, and with every comparison."""

    mode: Ints
    column: Ints
    threshold: Floats
    missing_true: Bools
    if_true: Ints
    if_false: Ints
    members_from: Ints
    members_to: Ints
    truncates: Bools
    members: Floats  # of all the sets, end to end
    roots: Ints


class _Preorder(NamedTuple):
    """The nodes in preorder. Each array but `members` has an entry for each."""

    source: Ints  # the node's place in the file
    depth: Ints
    right: Ints  # the right child, or -1 for a leaf
    missing_left: Bools
    members_to: Ints
    members: Floats


def read_trees(graph: Graph) -> dict[str, Trees]:
    """Return the trees of each tree operator, by the name of its first output."""
    return {node.output[0]: _read_node(node) for node in graph.nodes if node.op_type in TREE_OPERATORS and node.output}


def _read_node(node: onnx.NodeProto) -> Trees:
    given = {name.removesuffix("_as_tensor"): value for name, value in attributes(node).items()}
    try:
        nodes, values = _read_by_index(given) if node.op_type == "TreeEnsemble" else _read_by_id(given)
        _check_links(nodes)
    except KeyError, IndexError, ValueError, TypeError:
        raise InvalidModel(f"The graph's {node.op_type} is malformed. Export the model again.") from None
    if len(nodes.mode) > limits.TREE_NODES:
        raise OverLimit(f"The trees have more than {limits.TREE_NODES:,} nodes.")
    preorder = _unroll(nodes, limits.TREE_DEPTH, limits.TREE_NODES)
    source = preorder.source
    if len(source) == 0:
        raise OverLimit(
            f"The trees are more than {limits.TREE_DEPTH:,} deep, or their paths have more than "
            f"{limits.TREE_NODES:,} nodes. Train with a depth limit."
        )
    is_leaf = preorder.right < 0
    threshold = nodes.threshold[source]
    # x < t is x <= the number before t: exact in float64, to which every input widens without loss.
    before = np.nextafter(threshold, -np.inf)
    threshold = np.where(np.isin(nodes.mode[source], (_LT, _GTE)), before, threshold)
    if np.isnan(threshold[~is_leaf & (nodes.mode[source] < _EQ)]).any():
        raise InvalidModel("A tree has a threshold that is not a number. Export the model again.")
    value = np.where(is_leaf[:, None], values[source], 0.0)
    if given.get("aggregate_function") in ("AVERAGE", 0):
        value /= len(nodes.roots)
    return Trees(
        depth=preorder.depth,
        right=preorder.right,
        column=np.where(is_leaf, 0, nodes.column[source]),
        threshold=threshold,
        missing_left=preorder.missing_left,
        members_from=np.concatenate([[0], preorder.members_to[:-1]]),
        members_to=preorder.members_to,
        truncates=nodes.truncates[source],
        value=value,
        members=preorder.members,
    )


def _check_links(nodes: _OnnxNodes) -> None:
    """Raise a ValueError unless every node has all its fields and every link leads to a node."""
    lengths = {len(array) for name, array in nodes._asdict().items() if name not in ("members", "roots")}
    links = np.concatenate([nodes.roots, nodes.if_true, nodes.if_false])
    if len(lengths) > 1 or links.min() < 0 or links.max() >= len(nodes.mode):
        raise ValueError


def _read_by_id(given: dict[str, Any]) -> tuple[_OnnxNodes, Floats]:
    """TreeEnsembleClassifier and TreeEnsembleRegressor link nodes by tree id and node id."""
    tree = np.array(given["nodes_treeids"], np.int64)
    keys = (tree << 32) + given["nodes_nodeids"]
    order = np.argsort(keys, kind="stable")

    def find(trees: Any, node_ids: Any) -> Ints:
        wanted = (np.array(trees, np.int64) << 32) + node_ids
        found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        return np.where(keys[found] == wanted, found, -1)

    numbers = {name: number for number, name in enumerate(_MODES)}
    mode = np.array([numbers[name] for name in given["nodes_modes"]])
    threshold = np.array(given["nodes_values"], np.float64)
    prefix = "class" if "class_ids" in given else "target"
    targets = np.array(given[f"{prefix}_ids"])
    if not 0 <= targets.min() <= targets.max() < limits.CLASSES:
        raise ValueError
    leaves = find(given[f"{prefix}_treeids"], given[f"{prefix}_nodeids"])
    values = np.zeros((len(keys), targets.max() + 1))
    np.add.at(values, (leaves, targets), given[f"{prefix}_weights"])
    own = np.arange(len(keys))
    nodes = _OnnxNodes(
        mode=mode,
        column=np.array(given["nodes_featureids"], np.int64),
        threshold=threshold,
        missing_true=np.array(given.get("nodes_missing_value_tracks_true") or np.zeros(len(keys)), bool),
        if_true=np.where(mode == _LEAF, own, find(tree, given["nodes_truenodeids"])),
        if_false=np.where(mode == _LEAF, own, find(tree, given["nodes_falsenodeids"])),
        members_from=own,
        members_to=own + 1,
        truncates=np.zeros(len(keys), bool),
        members=threshold,
        roots=np.sort(np.unique(tree, return_index=True)[1]),
    )
    return nodes, values


def _read_by_index(given: dict[str, Any]) -> tuple[_OnnxNodes, Floats]:
    """TreeEnsemble keeps splits and leaves in separate arrays; here the leaves follow the splits."""
    mode = given["nodes_modes"].astype(np.int64)
    splits = len(mode)
    leaves = len(given["leaf_weights"])
    if given["n_targets"] > limits.CLASSES or mode.max() >= _LEAF:
        raise ValueError
    threshold = given["nodes_splits"].astype(np.float64)
    sets = np.asarray(given.get("membership_values", []), np.float64)
    ends = np.flatnonzero(np.isnan(sets))  # a NaN closes each set
    members_from = np.arange(splits)
    members_to = np.arange(splits) + 1
    members_from[mode == _MEMBER] = splits + np.concatenate([[0], ends + 1])[: len(ends)]
    members_to[mode == _MEMBER] = splits + ends
    truncates = np.zeros(splits, bool)
    truncates[mode == _MEMBER] = [_is_large(members[:-1]) for members in np.split(sets, ends + 1)[:-1]]
    values = np.zeros((splits + leaves, given["n_targets"]))
    values[splits + np.arange(leaves), given["leaf_targetids"]] = given["leaf_weights"]

    def padded(array: Any, dtype: Any = np.int64, fill: int = 0) -> Any:
        return np.concatenate([np.asarray(array, dtype), np.full(leaves, fill, dtype)])

    def children(side: str) -> Any:
        return padded(given[f"nodes_{side}nodeids"] + splits * np.array(given[f"nodes_{side}leafs"], bool))

    nodes = _OnnxNodes(
        mode=padded(mode, fill=_LEAF),
        column=padded(given["nodes_featureids"]),
        threshold=padded(threshold, np.float64),
        missing_true=padded(given.get("nodes_missing_value_tracks_true") or np.zeros(splits), bool),
        if_true=children("true"),
        if_false=children("false"),
        members_from=padded(members_from),
        members_to=padded(members_to),
        truncates=padded(truncates, bool),
        members=np.concatenate([threshold, sets]),
        roots=np.array(given["tree_roots"], np.int64),
    )
    return nodes, values


def _is_large(members: Floats) -> bool:
    """onnxruntime keeps a set that does not fit its bit mask as integers, and casts a value to one to look it up."""
    return len(members) >= _MASK_BITS or bool(((members < 0) | (members >= _MASK_BITS)).any())


@kernel
def _unroll(nodes: _OnnxNodes, max_depth: int, max_nodes: int) -> _Preorder:
    """List the nodes in preorder, with the low side or the set on the left. Past a limit, list none."""
    # numba learns a list's type from an item, so each starts as an empty slice of one.
    source = [0][:0]
    depths = [0][:0]
    right = [0][:0]
    missing_left = [True][:0]
    members_to = [0][:0]
    members = [0.0][:0]
    waiting = [(root, 0, -1) for root in nodes.roots[::-1]]
    while waiting:
        node, depth, right_child_of = waiting.pop()
        if depth > max_depth or max(len(source), len(members)) > max_nodes:
            source.clear()
            break
        if right_child_of >= 0:
            right[right_child_of] = len(source)
        mode = nodes.mode[node]
        missing = nodes.missing_true[node]
        low = nodes.if_true[node]
        high = nodes.if_false[node]
        if mode in (_GT, _GTE, _NEQ):
            low, high = high, low
            missing = not missing and mode != _NEQ
        if mode in (_EQ, _NEQ, _MEMBER):
            high, missing = _gather_set(nodes, node, low, high, missing, members, max_nodes)
        if mode != _LEAF:
            waiting.append((high, depth + 1, len(source)))
            waiting.append((low, depth + 1, -1))
        source.append(node)
        depths.append(depth)
        right.append(-1)
        missing_left.append(missing)
        members_to.append(len(members))
    return _Preorder(
        source=np.array(source),
        depth=np.array(depths),
        right=np.array(right),
        missing_left=np.array(missing_left),
        members_to=np.array(members_to),
        members=np.array(members),
    )


@kernel
def _gather_set(
    nodes: _OnnxNodes, node: int, inside: int, outside: int, missing: bool, members: list[float], max_members: int
) -> tuple[int, bool]:
    """Append a set test's members. Return the child for values outside the set, and whether a missing one is inside.

    A category split is stored as a chain of equality tests that share their true child; it becomes one set test.
    """
    link = node
    while len(members) <= max_members:
        members.extend(nodes.members[nodes.members_from[link] : nodes.members_to[link]])
        if nodes.members_from[link] == nodes.members_to[link]:
            members.append(np.nan)  # an empty set is still a set test
        link = outside
        if nodes.mode[node] == _NEQ or nodes.mode[link] != _EQ or nodes.column[link] != nodes.column[node]:
            break
        if nodes.if_true[link] != inside or nodes.truncates[node]:
            break
        outside = nodes.if_false[link]
        missing = missing or nodes.missing_true[link]
    return outside, missing
