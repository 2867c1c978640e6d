"""Draw the rows that a report looks at, in one pass over a file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from onnxplain.contract.reports import ReportOptions
from onnxplain.contract.results import Notice
from onnxplain.engine.arrays import Ints, Rows
from onnxplain.engine.labels import read_labels
from onnxplain.engine.model.features.columns import refuse_text_columns
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model
from onnxplain.engine.screening import NO_OUTPUT, gives_output
from onnxplain.engine.table_run import encode_table, row_of
from onnxplain.errors import Fault, InvalidTable
from onnxplain.tables import Table

MAX_LISTED_FAULTS = 10_000
# Working columns. No file's column starts with a space.
_NUMBER = " number"
_KEY = " key"


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The rows that a report looks at, in the file's order. Each fits the model, and has a label if one is named."""

    rows: Rows
    table: Table
    numbers: Ints  # each one's row in the file
    total: int  # rows in the file
    left_out: int  # of those, the ones with a fault
    faults: list[Fault]  # the first of their faults, by row
    unscored: Ints  # the rows that were drawn, and then left out because the model gives no output for them

    def context(self, model: Model) -> Context | None:
        """Return the rows' context, or None unless the file holds it all without a fault. Few reports need it."""
        if any(self.table.find(name) is None for name in model.spec.context):
            return None
        encoded = model.encoder.from_table(self.table)
        return None if encoded.faults else encoded.context

    def warnings(self) -> list[Notice]:
        notices = left_out_warning(self.left_out, self.total, self.faults)
        if len(self.rows) < self.total - self.left_out:
            message = f"A random {len(self.rows):,} of {self.total:,} rows were used. `rows` sets this."
            notices.append(Notice(code="sampled", message=message))
        return notices


def left_out_warning(left_out: int, total: int, faults: list[Fault]) -> list[Notice]:
    if not left_out:
        return []
    first = f" {faults[0]}" if faults else ""
    return [Notice(code="rows_left_out", message=f"{left_out:,} of {total:,} rows have a fault.{first}")]


def row_faults(model: Model, options: ReportOptions, table: Table) -> list[Fault]:
    """Return the faults of the rows that the model cannot read, or that lack their label, by row."""
    faults = encode_table(model.encoder.for_reference(table), table).faults
    return sorted(faults + label_faults(model, options.label, table), key=row_of)


def label_faults(model: Model, label: str | None, table: Table) -> list[Fault]:
    if label is None:
        return []
    _, unread = read_labels(model.info, table, label)
    broken = table.broken
    return [Fault(f"{label}: {cause}", row) for row, cause in unread.items() if row not in broken]


def draw_sample(
    model: Model, options: ReportOptions, tables: Iterable[Table], faults_of: Callable[[Table], list[Fault]]
) -> Sample:
    """Draw a uniform sample of the rows that have no fault.

    This is reservoir sampling by random keys: each row gets a key, and the lowest are kept. So the sample does not
    depend on how the file is cut into tables.
    """
    random = np.random.default_rng(options.seed)
    kept = pl.DataFrame()
    first_faults: list[Fault] = []
    total = 0
    left_out = 0
    for table in tables:
        faults = faults_of(table)
        is_good = np.ones(len(table), bool)
        is_good[[fault.record for fault in faults if fault.record is not None]] = False
        if not (total or is_good.any() or table.broken):
            refuse_text_columns(table, model.features)
        keyed = table.frame.with_row_index(_NUMBER, total).with_columns(pl.Series(_KEY, random.random(len(table))))
        kept = pl.concat([kept, keyed.filter(is_good)], how="diagonal").bottom_k(options.rows, by=_KEY)
        room = MAX_LISTED_FAULTS - len(first_faults)
        first_faults += [replace(fault, record=total + row_of(fault)) for fault in faults[:room]]
        total += len(table)
        left_out += int((~is_good).sum())

    kept = kept.sort(_NUMBER)
    drawn = Table(kept.drop(_NUMBER, _KEY), table.notation)
    numbers = kept[_NUMBER].to_numpy().astype(np.int64)
    rows = model.encoder.for_reference(drawn).from_table(drawn).rows
    # A row that the graph gives no number for would spoil every mean.
    is_scored = gives_output(model, rows)
    unscored = numbers[~is_scored]
    first_faults += [Fault(NO_OUTPUT, row) for row in unscored.tolist()]
    first_faults = sorted(first_faults, key=row_of)[:MAX_LISTED_FAULTS]
    if is_scored.sum() < 2:
        raise InvalidTable(
            f"A report needs at least 2 usable rows, and the file has {is_scored.sum()} of {total:,}.",
            first_faults[:10],
        )
    return Sample(
        rows=rows[is_scored],
        table=drawn.take(np.flatnonzero(is_scored)),
        numbers=numbers[is_scored],
        total=total,
        left_out=left_out + len(unscored),
        faults=first_faults,
        unscored=unscored,
    )
