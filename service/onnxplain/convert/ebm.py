"""InterpretML's explainable boosting machines, from their tables: each term looks up the bins of its features."""

from functools import cache
from typing import Any

import numpy as np

from onnxplain.convert.builder import Builder, Data
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.graph import Column, Scores

_FLAGS = {"False": "0", "True": "1"}


def explainable_boosting(graph: Builder, fitted: Any, data: Data) -> Scores:
    @cache
    def bin_of(feature: int, order: int) -> str:
        """A term of more features may have coarser bins."""
        bins = fitted.bins_[feature]
        return _bin(graph, data.columns[feature], bins[min(order, len(bins)) - 1])

    terms = []
    for features, scores in zip(fitted.term_features_, fitted.term_scores_, strict=True):
        table = scores.reshape(*scores.shape[: len(features)], -1).astype(np.float64)
        bins = [bin_of(feature, len(features)) for feature in features]
        if len(bins) == 1:
            terms.append(graph.add("Gather", table, bins[0], axis=0))
        else:
            terms.append(graph.add("GatherND", table, graph.join([graph.add("Unsqueeze", one, [1]) for one in bins])))
    margin = graph.add("Sum", *terms, np.asarray(fitted.intercept_, np.float64))
    classes = getattr(fitted, "classes_", None)
    match fitted.link_:
        case "identity":
            return Scores(margin, margin)
        case "log":
            return Scores(graph.add("Exp", margin), margin)
        case "logit" | "mlogit":
            return Scores(graph.probabilities(margin, fitted.classes_), margin, classes)
        case "vlogit":
            return Scores(graph.normalised(graph.add("Sigmoid", margin)), margin, classes)
    raise NotConvertible(f"An explainable boosting machine with the link {fitted.link_!r} is not converted.")


def _bin(graph: Builder, column: Column, bins: Any) -> str:
    """Bin 0 is for a missing value, and the last for an unseen category. `bins` is the edges, or each text's bin."""
    if not isinstance(bins, dict):
        return graph.bin(column, bins)
    unseen = max(bins.values(), default=0) + 1
    if column.categories is None:
        by_number = {float(_FLAGS.get(text) or text): place for text, place in bins.items()}
        place = graph.place(column, list(by_number))
        table = list(by_number.values())
    else:
        graph.note_known(column, bins)
        place = graph.place(column, np.arange(len(column.categories)))
        table = [bins.get(str(value), unseen) for value in column.categories]
    missing = bins.get(column.blank, unseen) if column.is_blank_text else 0
    return graph.add("Gather", np.array([*table, missing, unseen], np.int64), place)
