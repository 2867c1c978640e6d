"""Catch exports that do not compute what the training library does."""

from onnxplain.contract.results import Notice
from onnxplain.engine.model.onnx.graph import Graph, attributes
from onnxplain.engine.model.onnx.tree_operators import TREE_OPERATORS, ignores_its_logistic
from onnxplain.errors import InvalidModel


def inspect_export(graph: Graph) -> list[Notice]:
    """Refuse a graph whose fault shows in the file, and return warnings for one that looks doubtful."""
    warnings = []
    for node in graph.nodes:
        if node.op_type not in TREE_OPERATORS:
            continue
        given = attributes(node, "base_values", "post_transform")
        bases = given.get("base_values", [])
        has_two_bases = len(bases) == 2 and any(bases) and given.get("post_transform") == "LOGISTIC"
        if has_two_bases and set(attributes(node, "class_ids").get("class_ids", [])) == {0, 1}:
            raise InvalidModel(
                "This is a CatBoost classifier with a starting bias, which its ONNX export gets wrong: the graph "
                "ranks applicants backwards. Train with boost_from_average=False and export again.",
                code="wrong_export",
            )
        if ignores_its_logistic(node):
            message = "The trees ask for a LOGISTIC transform, which onnxruntime skips: the output is the raw score."
            warnings.append(Notice(code="transform_ignored", message=message))
    return warnings
