"""Catch exports that do not compute what the training library does."""

import numpy as np

from onnxplain.arrays import Floats
from onnxplain.contract.results import Notice
from onnxplain.errors import Fault, InvalidModel
from onnxplain.model.graph import Graph, attributes
from onnxplain.model.trees import TREE_OPERATORS, ignores_its_logistic

# Relative to the outputs' size, and at least 1. Rounding to float32 stays well under it; a wrong branch does not.
_CHECK_TOLERANCE = 1e-4
_WORST_ROWS = 10


def inspect_export(graph: Graph) -> list[Notice]:
    """Refuse a graph whose fault shows in the file, and return warnings for one that looks doubtful."""
    warnings = []
    for node in (node for node in graph.nodes if node.op_type in TREE_OPERATORS):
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


def compare_with_library(ours: Floats, theirs: Floats) -> None:
    """Refuse a graph that disagrees with the training library's own predictions on any row."""
    gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf)
    wrong = int((gaps > _CHECK_TOLERANCE * max(1.0, float(np.median(np.abs(theirs))))).sum())
    if wrong:
        worst = np.argsort(-gaps, kind="stable")[: min(wrong, _WORST_ROWS)].tolist()
        faults = [
            Fault(f"The graph gives {ours[row]:.6g}, and `prediction` is {theirs[row]:.6g}.", row) for row in worst
        ]
        causes = (
            "`prediction` seems to be the other class's probability: give that of the spec's output.class."
            if np.allclose(1 - ours, theirs, atol=_CHECK_TOLERANCE)
            else "Check that the background's columns (or the spec's `inputs`) are in the training order. If they "
            "are, the export is wrong, as it is for a forest trained on missing values or, on a few rows, for a "
            "scaler before trees. The manual's page on exporting gives the fixes."
        )
        raise InvalidModel(
            f"The graph disagrees with the check file on {wrong} of {len(ours)} rows; the worst are listed. {causes}",
            faults,
            code="export_mismatch",
        )
