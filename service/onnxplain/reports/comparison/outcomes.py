"""Read from a file's labels which rows turned out bad."""

import numpy as np

from onnxplain.contract.base import Label
from onnxplain.contract.models import ModelInfo, find_class
from onnxplain.engine.arrays import Ints
from onnxplain.engine.labels import classes_of, column_for, positive_class, read_labels
from onnxplain.errors import InvalidRequest, listing
from onnxplain.tables import Table

GOOD, BAD, UNLABELLED, UNREAD = range(4)


def bad_labels(info: ModelInfo, bad: Label | None) -> list[Label]:
    """By default the spec's class is bad, unless a high probability of it is approved: then the others are."""
    classes = classes_of(info)
    if not classes:
        return [1 if bad is None else bad]
    if bad is not None:
        if (found := find_class(bad, classes)) is None:
            raise InvalidRequest(f"`bad` must be one of this model's classes: {listing(classes)}.")
        return [found]
    own = classes[positive_class(info)]
    is_good = info.spec.decision is not None and info.spec.decision.sign > 0
    return [each for each in classes if (each == own) != is_good]


def read_outcomes(info: ModelInfo, table: Table, label: str | None, bad: Label | None) -> Ints:
    """Return one of the four constants for each row. With no classes and no `bad`, a label must be 0 or 1."""
    if label is None:
        return np.full(len(table), UNLABELLED)
    texts = table.texts(column_for(table, label, "label"))
    values, _ = read_labels(info, table, label)
    is_given = texts.is_not_null().to_numpy()
    if classes := classes_of(info):
        is_bad = np.isin(values, [classes.index(each) for each in bad_labels(info, bad)])
        is_read = ~np.isnan(values)
    elif bad is None:
        is_bad = values == 1
        is_read = is_bad | (values == 0)
    else:
        is_bad = (texts.str.to_lowercase() == str(bad).lower()).fill_null(False).to_numpy()
        is_bad = is_bad | (values == (np.nan if isinstance(bad, str) else bad))
        is_read = is_given
    return np.select([is_bad, is_read, is_given], [BAD, GOOD, UNREAD], UNLABELLED)
