"""Hold a graph's scores against the label that it gives beside them.

The label need not be the top class: it may come from a tuned threshold, or from an SVM's margin where the scores are
calibrated. But a class's score must at least tend to be higher where that class is the label.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.graph import Graph, attributes
from onnxplain.engine.model.onnx.outputs import CLASSIFIERS, Head
from onnxplain.engine.model.subgraphs import SubgraphRunner
from onnxplain.errors import InvalidModel, ModelFailed

_LABEL_NAME = re.compile("label|class|predict", re.IGNORECASE)
_MIN_ROWS = 5  # of each label
# The share of pairs of rows, one of each label, in which the scores agree with the labels. A sound graph's is near 1.
_MAX_REVERSED_AUC = 0.2


def with_svm_columns_named(head: Head, engine: SubgraphRunner, rows: Rows) -> Head:
    """Name the columns of a two-class SVM without probabilities as its own label shows them to be.

    scikit-learn's export files each class's margin under the other class. The label is that margin's sign.
    """
    node = engine.graph.source(head.tensors.output)
    if node is None or node.op_type != "SVMClassifier" or head.classes is None or len(head.classes) != 2:
        return head
    if len(attributes(node, "prob_a").get("prob_a", ())):
        return head
    labels = _labelled_columns(engine, node.output[0], head, rows)
    scores = engine.table(head.tensors.output)(rows)
    if labels is None or np.mean(labels == scores.argmin(axis=1)) < 0.99:
        return head
    return replace(head, classes=head.classes[::-1], is_reversed=True)


def contradicted_scores(model: Model) -> Iterator[InvalidModel]:
    head = model.head
    if head.classes is None:
        return
    rows = np.concatenate([model.probes, _spread_out(model)])
    for name in _label_outputs(model.engine.graph, head):
        try:
            labels = _labelled_columns(model.engine, name, head, rows)
            scores = model.engine.table(head.tensors.output)(rows)
        except ModelFailed:
            continue
        is_scored = np.isfinite(scores).all(axis=1)
        if labels is not None and (how := _contradiction(scores[is_scored], labels[is_scored])):
            yield InvalidModel(
                f"The graph's output {head.tensors.name!r} contradicts its own {name!r}: {how}. The export is wrong, "
                "or the columns are not the classes' scores. Export the model with probabilities, and send a `check` "
                "file of the training library's predictions.",
                code="wrong_export",
            )
    if not head.is_reversed and _opposes_its_svms(model, rows):
        yield InvalidModel(
            f"The graph's output {head.tensors.name!r} falls where the SVMs inside it give the class, so it ranks "
            "applicants backwards. scikit-learn's export reverses an SVC without probabilities inside another "
            "estimator, such as OneVsRestClassifier. Train it with `probability=True`, and export again.",
            code="wrong_export",
        )


def _opposes_its_svms(model: Model, rows: Rows) -> bool:
    """A wrapper works its label out from the reversed scores too, so only the SVMs' own labels show the fault."""
    svms = [node for node in model.engine.graph.nodes if node.op_type == "SVMClassifier"]
    svms = [node for node in svms if attributes(node, "classlabels_ints").get("classlabels_ints") == [0, 1]]
    if not svms:
        return False
    scores = model.engine.table(model.head.tensors.output)(rows)
    classes = scores.shape[1]
    if classes > 2 and len(svms) != classes:
        return False
    columns = range(classes) if classes > 2 else [-1] * len(svms)  # one against the rest, or all for the second class
    aucs = [
        _auc(scores[:, column], model.engine.values(svm.output[0])(rows)[:, 0] == 1)
        for svm, column in zip(svms, columns, strict=True)
    ]
    measured = [auc for auc in aucs if auc is not None]
    return bool(measured) and max(measured) < _MAX_REVERSED_AUC


def _spread_out(model: Model) -> Rows:
    """Return the probe rows with their numbers further apart, since declined applicants may all have one label."""
    rows = model.probes
    is_real = np.array([feature.type == "number" for feature in model.features])
    centre = np.nan_to_num(rows).mean(axis=0)
    spread = np.where(is_real, centre + 4 * (rows - centre), rows)
    return spread[~model.features.invalid(spread).any(axis=1)]


def _label_outputs(graph: Graph, head: Head) -> Iterator[str]:
    """Yield the outputs that claim to be the predicted class. A flag such as `approved` may mean anything."""
    for output in graph.proto.graph.output:
        if output.name != head.tensors.name and output.type.HasField("tensor_type"):
            source = graph.source(output.name)
            is_classifiers = source is not None and source.op_type in CLASSIFIERS
            if is_classifiers or (source is not None and _LABEL_NAME.search(output.name)):
                yield output.name


def _labelled_columns(engine: SubgraphRunner, tensor: str, head: Head, rows: Rows) -> Ints | None:
    """Return the column of each row's label, or None if the tensor holds anything but one class a row."""
    labels = engine.values(tensor)(rows)
    classes = [0, 1] if head.classes == [1] else head.classes or []
    columns = {label: column for column, label in enumerate(classes)}
    if labels.shape[1] != 1 or not columns.keys() >= set(labels[:, 0].tolist()):
        return None
    return np.array([columns[label] for label in labels[:, 0].tolist()])


def _contradiction(scores: Floats, labels: Ints) -> str | None:
    if scores.shape[1] > 2:
        share = np.mean(scores.argmax(axis=1) != labels)
        has_variety = len(np.unique(labels)) > 1
        return f"another class scores highest in {share:.0%} of sample rows" if has_variety and share > 0.5 else None
    auc = _auc(scores[:, -1], labels == 1)
    is_reversed = auc is not None and auc < _MAX_REVERSED_AUC
    return "a class scores lower where it is the label than where it is not" if is_reversed else None


def _auc(scores: Floats, is_labelled: Bools) -> float | None:
    """Return how often a labelled row outscores another, or None if there are too few of either."""
    labelled = scores[is_labelled]
    others = scores[~is_labelled]
    if min(len(labelled), len(others)) < _MIN_ROWS:
        return None
    return float(np.nanmean(np.sign(labelled[:, None] - others)) + 1) / 2
