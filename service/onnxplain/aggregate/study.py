"""A study is a task whose result is one report on a whole file. It is planned as pieces that may run anywhere."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import polars as pl
from pydantic import JsonValue

from onnxplain.aggregate.labels import read_labels
from onnxplain.arrays import Ints, Rows
from onnxplain.contract.base import Output
from onnxplain.contract.results import Notice
from onnxplain.contract.summaries import StudyOptions
from onnxplain.errors import Fault, InvalidTable
from onnxplain.explainer import Explainer
from onnxplain.model.function import predict_or_nan
from onnxplain.model.model import Model
from onnxplain.tables import Source, Table, read_pieces


@dataclass(frozen=True)
class Sample:
    """The rows that a study looks at, in the file's order. Each fits the model, and has a label if one is named."""

    rows: Rows
    table: Table
    numbers: Ints  # each one's row in the file
    total: int  # rows in the file
    left_out: int  # of those, the ones with a fault
    faults: list[Fault]  # the first few of their faults

    def warnings(self) -> list[Notice]:
        notices = {}
        if self.left_out:
            first = f" {self.faults[0]}" if self.faults else ""
            notices["rows_left_out"] = f"{self.left_out:,} of {self.total:,} rows have a fault.{first}"
        if len(self.rows) < self.total - self.left_out:
            notices["sampled"] = f"A random {len(self.rows):,} of {self.total:,} rows were used. `rows` sets this."
        return [Notice(code=code, message=message) for code, message in notices.items()]


class Study(Protocol):
    """It is made as `Study(explainer, options, sample, **other_models)`, which raises for what cannot work."""

    def plan(self) -> list[JsonValue]:
        """Return the pieces, each a few seconds of work."""

    def run(self, piece: Any) -> bytes:
        """Do one piece, with the same result in any process."""

    def combine(self, results: list[bytes], by: str | None) -> Output:
        """Make the report from every piece's result, in the plan's order."""


def conduct(
    study: Callable[..., Study],
    explainer: Explainer,
    options: StudyOptions,
    records: Source,
    *,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
    **others: Any,
) -> Any:
    """Do a study from start to end in this process, and return its report. `track` may show its pieces' progress."""
    options = options.resolve(explainer.info)
    tables = read_pieces(records, expected=explainer.model.encoder.required)
    begun = study(explainer, options, draw_sample(explainer.model, options, tables), **others)
    return begun.combine([begun.run(piece) for piece in track(begun.plan())], options.by)


def encode_table(model: Model, table: Table) -> tuple[Rows, list[Fault]]:
    """Encode every row, with the faults of those that must not be used. A row that could not be read has just one."""
    rows, faults = model.encoder.from_table(table)
    broken = table.broken
    return rows, [Fault(cause, row) for row, cause in broken.items()] + [f for f in faults if f.record not in broken]


def draw_sample(model: Model, options: StudyOptions, tables: Iterable[Table]) -> Sample:
    """Give each good row a random key and keep the lowest, so that the sample does not depend on the pieces."""
    random, number, key = np.random.default_rng(options.seed), " number", " key"
    kept, total, left_out, first_faults = pl.DataFrame(), 0, 0, list[Fault]()
    for table in tables:
        faults = encode_table(model, table)[1]
        if options.label is not None:
            faults += [Fault(cause, row) for row, cause in read_labels(model.info, table, options.label)[1].items()]
        good = np.ones(len(table), bool)
        good[[fault.record for fault in faults if fault.record is not None]] = False
        numbered = table.frame.with_row_index(number, total).with_columns(pl.Series(key, random.random(len(table))))
        kept = pl.concat([kept, numbered.filter(good)], how="diagonal").bottom_k(options.rows, by=key)
        first_faults += [
            replace(fault, record=total + (fault.record or 0)) for fault in faults[: 10 - len(first_faults)]
        ]
        total, left_out = total + len(table), left_out + int((~good).sum())
    kept = kept.sort(number)
    table = Table(kept.drop(number, key), table.notation)
    rows = model.encoder.from_table(table)[0]
    # A row that the graph gives no number for would spoil every mean.
    any_class = model.info.classes[-1] if model.info.classes else None
    good = np.isfinite(predict_or_nan(model.function(model.decision_scale, any_class).predict, rows))
    if good.sum() < 2:
        raise InvalidTable(f"Of the file's {total:,} rows, fewer than 2 can be used.", first_faults)
    numbers = kept[number].to_numpy().astype(np.int64)
    left_out += int((~good).sum())
    return Sample(rows[good], table.take(np.flatnonzero(good)), numbers[good], total, left_out, first_faults)
