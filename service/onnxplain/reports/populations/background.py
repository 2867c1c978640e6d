"""A model's background as a file, so that it is counted and sliced as any other reference is."""

import polars as pl

from onnxplain.contract import limits
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.features.features import Feature, Features
from onnxplain.reports.files import StreamedFile
from onnxplain.tables import Table

_UNSEEN = "(unseen category)"


def background_file(features: Features, background: Rows) -> StreamedFile:
    frame = pl.DataFrame({feature.name: _cells(feature, background[:, at]) for at, feature in enumerate(features)})
    return StreamedFile(lambda: map(Table, frame.iter_slices(limits.piece_rows(len(features)))))


def _cells(feature: Feature, column: Floats) -> pl.Series:
    numbers = pl.Series(column).fill_nan(None)
    if not feature.codes:
        return numbers
    names = {code: name for name, code in feature.codes.items()}
    return numbers.replace_strict(names | {None: None}, default=_UNSEEN, return_dtype=pl.String)
