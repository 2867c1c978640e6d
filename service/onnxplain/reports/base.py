"""A study is a task whose result is one report on a whole file. It is planned as pieces that may run anywhere."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import polars as pl
from pydantic import JsonValue

from onnxplain.contract.base import Output
from onnxplain.contract.results import Notice
from onnxplain.contract.summaries import StudyOptions
from onnxplain.engine.arrays import Ints, Rows
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.labels import read_labels
from onnxplain.engine.model.features.columns import refuse_text_columns, settle_notation
from onnxplain.engine.model.model import Model
from onnxplain.engine.python_inputs import as_named_table
from onnxplain.engine.screening import NO_OUTPUT, gives_output
from onnxplain.engine.table_run import encode_table
from onnxplain.errors import Fault, InvalidTable
from onnxplain.tables import DecimalMark, Source, Table, read_pieces

_LISTED_FAULTS = 10_000


@dataclass(frozen=True)
class Sample:
    """The rows that a study looks at, in the file's order. Each fits the model, and has a label if one is named."""

    rows: Rows
    table: Table
    numbers: Ints  # each one's row in the file
    total: int  # rows in the file
    left_out: int  # of those, the ones with a fault
    faults: list[Fault]  # the first of their faults, by row
    unscored: Ints  # the rows that were drawn, and then left out because the model gives no output for them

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
    decimal_mark: DecimalMark | None = None,
    *,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
    **others: Any,
) -> Any:
    """Do a study from start to end in this process, and return its report. `track` may show its pieces' progress."""
    options = options.resolve(explainer.info)
    source = as_named_table(records, "table")
    tables = settled_pieces(explainer.model, source, decimal_mark, filter(None, [options.label]))()
    begun = study(explainer, options, draw_sample(explainer.model, options, tables), **others)
    return begun.combine([begun.run(piece) for piece in track(begun.plan())], options.by)


def settled_pieces(
    model: Model, records: Source, decimal_mark: DecimalMark | None, others: Iterable[str]
) -> Callable[[], Iterator[Table]]:
    """Settle a file's notation, and return a function that reads its pieces. `others` are further numeric columns."""

    def read() -> Iterator[Table]:
        return read_pieces(records, expected=model.encoder.required)

    notation = settle_notation(read(), model.features, model.background, decimal_mark, others)
    return lambda: (replace(table, notation=notation) for table in read())


def study_faults(model: Model, options: StudyOptions, table: Table) -> list[Fault]:
    """Return the faults of the rows that a study cannot use, by row."""
    faults, broken = encode_table(model, table)[1], table.broken
    if options.label is not None:
        unread = read_labels(model.info, table, options.label)[1]
        faults += [Fault(f"{options.label}: {cause}", row) for row, cause in unread.items() if row not in broken]
    return sorted(faults, key=lambda fault: fault.record or 0)


def draw_sample(model: Model, options: StudyOptions, tables: Iterable[Table]) -> Sample:
    """Give each good row a random key and keep the lowest, so that the sample does not depend on the pieces."""
    random, number, key = np.random.default_rng(options.seed), " number", " key"
    kept, total, left_out, first_faults = pl.DataFrame(), 0, 0, list[Fault]()
    for table in tables:
        faults = study_faults(model, options, table)
        good = np.ones(len(table), bool)
        good[[fault.record for fault in faults if fault.record is not None]] = False
        if not (total or good.any() or table.broken):
            refuse_text_columns(table, model.features)
        numbered = table.frame.with_row_index(number, total).with_columns(pl.Series(key, random.random(len(table))))
        kept = pl.concat([kept, numbered.filter(good)], how="diagonal").bottom_k(options.rows, by=key)
        first_faults += [
            replace(fault, record=total + (fault.record or 0)) for fault in faults[: _LISTED_FAULTS - len(first_faults)]
        ]
        total, left_out = total + len(table), left_out + int((~good).sum())
    kept = kept.sort(number)
    table = Table(kept.drop(number, key), table.notation)
    rows = model.encoder.from_table(table)[0]
    # A row that the graph gives no number for would spoil every mean.
    good = gives_output(model, rows)
    numbers = kept[number].to_numpy().astype(np.int64)
    unscored = numbers[~good]
    first_faults += [Fault(NO_OUTPUT, row) for row in unscored.tolist()]
    first_faults = sorted(first_faults, key=lambda fault: fault.record or 0)[:_LISTED_FAULTS]
    if good.sum() < 2:
        raise InvalidTable(f"Of the file's {total:,} rows, fewer than 2 can be used.", first_faults[:10])
    used = table.take(np.flatnonzero(good))
    return Sample(rows[good], used, numbers[good], total, left_out + len(unscored), first_faults, unscored)
