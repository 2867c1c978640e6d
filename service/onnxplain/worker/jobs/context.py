"""A job as a worker sees it: its model, its rows and its study."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from pkgutil import resolve_name
from typing import cast

import polars as pl

from onnxplain.contract.job_requests import STUDIES
from onnxplain.contract.summaries import StudyOptions
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.table_run import TableResults
from onnxplain.errors import NotFound
from onnxplain.reports.base import Sample, Study, draw_sample
from onnxplain.storage.jobs import JobFolder
from onnxplain.storage.models import ModelFiles
from onnxplain.tables import Table
from onnxplain.tables.numbers import Notation
from onnxplain.worker.model_cache import WarmModels


class StoredJob:
    def __init__(self, models: WarmModels, folder: JobFolder) -> None:
        self._models, self.folder = models, folder
        self.contents, self.options = folder.manifest.contents, folder.request.options

    @cached_property
    def explainer(self) -> Explainer:
        return self._load(self.folder.manifest.model_id)

    def blocks(self) -> Iterator[tuple[int, Table]]:
        return ((start, self._block(start)) for start in self.contents.blocks)

    def rows(self, rows: range) -> Table:
        """Return rows that lie in one block."""
        start = self.contents.blocks[bisect_right(self.contents.blocks, rows.start) - 1]
        return self._block(start, rows.start - start, len(rows))

    def answers(self, table: Table, start: int = 0) -> TableResults:
        return TableResults(self.explainer, self.options, table, start, self.contents.per_record)

    @cached_property
    def sample(self) -> Sample:
        options = cast(StudyOptions, self.options)
        return draw_sample(self.explainer.model, options, (table for _, table in self.blocks()))

    @cached_property
    def study(self) -> Study:
        options = cast(StudyOptions, self.options)
        others = {name: self._load(model_id) for name in options.other_models if (model_id := getattr(options, name))}
        return cast(Study, resolve_name(STUDIES[options.task].study)(self.explainer, options, self.sample, **others))

    def _block(self, start: int, offset: int = 0, length: int | None = None) -> Table:
        frame = pl.scan_parquet(self.folder.read("records", start)).slice(offset, length).collect()
        # In JSON, a name may first appear late in the file.
        late = (pl.lit(None, pl.String).alias(name) for name in self.contents.columns if name not in frame)
        return Table(frame.with_columns(late), Notation(**self.contents.notation))

    def _load(self, model_id: str) -> Explainer:
        try:
            return self._models.get(model_id)
        except NotFound:
            return self._models.add(ModelFiles.unpack(self.folder.read("models", model_id)), "skip")


def as_parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(written := io.BytesIO(), compression="lz4", statistics=False)
    return written.getvalue()
