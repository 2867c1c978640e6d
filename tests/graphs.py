"""Small ONNX graphs for tests. Each takes one input, X, of shape (records, features), and is returned as bytes."""

import ast
import itertools
import math

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

_BINARY = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow"}


def names(count):
    return [f"x{index + 1}" for index in range(count)]


def spec(features, /, **parts):
    """A spec that names X's columns: x1, x2, ... for a count, or as listed."""
    return {"inputs": {"X": names(features) if isinstance(features, int) else list(features)}, **parts}


def records(rows, features=None):
    rows = np.atleast_2d(np.asarray(rows, float)).tolist()
    return [{n: None if v != v else v for n, v in zip(features or names(len(row)), row, strict=True)} for row in rows]


def model(nodes, width, constants=None, *, dtype=np.float32, batch=None, ml_opset=3):
    """Wrap nodes whose last output is the model's."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    result = TensorProto.FLOAT if nodes[-1].domain == "ai.onnx.ml" and ml_opset < 5 else element
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("X", element, [batch, width])],
        [helper.make_tensor_value_info(nodes[-1].output[-1], result, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", ml_opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def formula(text, features, *, dtype=np.float32):
    """Compile "x1 ** 2 + 3 * x2" or "Sigmoid(x1 + x2)": arithmetic, and ONNX operators called by name."""
    features = names(features) if isinstance(features, int) else list(features)
    nodes, constants, fresh = [], {}, (f"t{number}" for number in itertools.count())

    def constant(value):
        constants[name := next(fresh)] = value
        return name

    def emit(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [next(fresh)], **attributes))
        return nodes[-1].output[0]

    def build(tree):
        match tree:
            case ast.Name(name):
                return emit("Gather", "X", constant([features.index(name)]), axis=1)
            case ast.Constant(value):
                return constant(np.array(value, dtype))
            case ast.UnaryOp(ast.USub(), operand):
                return emit("Neg", build(operand))
            case ast.BinOp(left, operator, right):
                return emit(_BINARY[type(operator)], build(left), build(right))
            case ast.Call(ast.Name(operator), arguments):
                return emit(operator, *map(build, arguments))

    build(ast.parse(text, mode="eval").body)
    return model(nodes, len(features), constants, dtype=dtype)


def network(layers, activation="Relu", last=None, *, dtype=np.float32):
    """`layers` holds (weights (inputs, outputs), bias) pairs; `last` may be "Sigmoid" or "Softmax"."""
    nodes, constants, tensor = [], {}, "X"
    for index, (weights, bias) in enumerate(layers):
        constants |= {f"w{index}": np.asarray(weights, dtype), f"b{index}": np.asarray(bias, dtype)}
        nodes.append(helper.make_node("Gemm", [tensor, f"w{index}", f"b{index}"], [tensor := f"z{index}"]))
        if operator := activation if index < len(layers) - 1 else last:
            nodes.append(helper.make_node(operator, [tensor], [tensor := f"a{index}"]))
    return model(nodes, len(layers[0][0]), constants, dtype=dtype)


def linear(weights, bias=0.0, last=None, *, dtype=np.float32):
    return network([(np.reshape(weights, (-1, 1)), [bias])], last=last, dtype=dtype)


def random_layers(random, sizes):
    return [(random.normal(size=(a, b)) / a**0.5, random.normal(size=b) / 3) for a, b in itertools.pairwise(sizes)]


def ensemble(trees, width, *, classifier=False, dtype=np.float32, **attributes):
    """A tree is a leaf's value, or (feature, mode, threshold, if_true, if_false[, missing_true]), as in
    (0, "LEQ", 1.5, -1.0, 2.0). A classifier is binary, with a logistic link.
    """
    splits, leaves = [], []
    for tree_id, root in enumerate(trees):
        queue = [root]
        for node_id, node in enumerate(queue):
            if isinstance(node, tuple):
                feature, mode, threshold, if_true, if_false, *missing = node
                children = (len(queue), len(queue) + 1)
                splits.append((tree_id, node_id, feature, f"BRANCH_{mode}", float(threshold), *children, sum(missing)))
                queue += [if_true, if_false]
            else:
                splits.append((tree_id, node_id, 0, "LEAF", 0.0, 0, 0, 0))
                leaves.append((tree_id, node_id, 0, float(node)))
    fields = "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    given = dict(zip([f"nodes_{field}" for field in fields.split()], zip(*splits, strict=True), strict=True))
    for field, values in zip(["treeids", "nodeids", "ids", "weights"], zip(*leaves, strict=True), strict=True):
        given[f"{'class' if classifier else 'target'}_{field}"] = values
    if classifier:
        operator, outputs = "TreeEnsembleClassifier", ["label", "probabilities"]
        given |= {"classlabels_int64s": [0, 1], "post_transform": "LOGISTIC"}
    else:
        operator, outputs = "TreeEnsembleRegressor", ["score"]
        given["n_targets"] = 1
    node = helper.make_node(operator, ["X"], outputs, domain="ai.onnx.ml", **(given | attributes))
    return model([node], width, dtype=dtype)


def random_tree(random, width, depth, modes=("LEQ", "LT", "GT", "GTE", "EQ", "NEQ")):
    """Thresholds are whole or half numbers from 0 to 4.5, so that small whole values land on them."""
    if depth == 0 or random.random() < 0.15:
        return random.normal()
    children = [random_tree(random, width, depth - 1, modes) for _ in range(2)]
    feature, missing_true = int(random.integers(width)), int(random.integers(2))
    return (feature, str(random.choice(modes)), random.integers(10) / 2, *children, missing_true)


def onnxruntime_function(graph, column=-1):
    """The truth: a function from rows to one column of the untouched graph's last output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Threads would add the trees up in another order.
    session = onnxruntime.InferenceSession(graph, options)
    dtype = np.float64 if session.get_inputs()[0].type == "tensor(double)" else np.float32

    def predict(rows):
        output = session.run(None, {"X": np.asarray(rows, dtype)})[-1]
        return output.reshape(len(rows), -1)[:, column].astype(float)

    return predict


def brute_force_shapley(predict, record, baseline, players=None):
    """Shapley values by their definition. `players` lists each player's columns; by default, one each."""
    record, baseline = np.asarray(record), np.asarray(baseline)
    players = players or [[column] for column in range(len(record))]
    count, coalitions = len(players), list(itertools.product([False, True], repeat=len(players)))
    rows = np.tile(baseline.astype(np.result_type(record, baseline)), (len(coalitions), 1, 1))
    for block, coalition in zip(rows, coalitions, strict=True):
        taken = [column for columns in itertools.compress(players, coalition) for column in columns]
        block[:, taken] = record[taken]
    means = predict(rows.reshape(-1, len(record))).reshape(len(coalitions), -1).mean(axis=1)
    worth, values = dict(zip(coalitions, means, strict=True)), np.zeros(count)
    for coalition, player in itertools.product(coalitions, range(count)):
        if not coalition[player]:
            joined = (*coalition[:player], True, *coalition[player + 1 :])
            values[player] += (worth[joined] - worth[coalition]) / (count * math.comb(count - 1, sum(coalition)))
    return values
