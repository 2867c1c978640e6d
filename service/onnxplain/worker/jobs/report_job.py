"""A job whose result is one report. The only rows that it gives back are those that the report left out."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import orjson
import polars as pl

from onnxplain.contract.base import Output
from onnxplain.contract.columns import ROW
from onnxplain.contract.reports import ReportOptions, ReportResult
from onnxplain.contract.stored_jobs import Plan
from onnxplain.engine.screening import NO_OUTPUT
from onnxplain.engine.table_run import JSON, failed_rows
from onnxplain.errors import Fault
from onnxplain.reports.base import Report
from onnxplain.reports.catalogue import IMPLEMENTATIONS
from onnxplain.reports.files import Files
from onnxplain.storage.jobs import PREPARATION, REPORT, result_file
from onnxplain.tables import Table
from onnxplain.tables.writing import as_parquet
from onnxplain.worker.jobs.context import StoredFile, StoredJob


class ReportJob(StoredJob):
    options: ReportOptions

    def check_columns(self, table: Table, per_record: Mapping[str, str]) -> None:
        """A report needs its sample to be checked, so `screen` does it."""

    def screen(self) -> None:
        report = self._report
        report.screen()
        self.contents.left_out = self._store_left_out() if report.sample.left_out else {}
        if report.preparation:
            self.folder.put(PREPARATION, orjson.dumps(report.preparation))
            self.contents.is_prepared = True

    def plan(self) -> Plan:
        return Plan(chunks=self._report.plan(), started_at=datetime.now(UTC))

    def run(self, step: str) -> None:
        if step == REPORT:
            result = self.summary(self.options.by, None).model_dump_json().encode()
        else:
            result = self._report.run(self.stored_plan().chunks[int(step)])
        self.folder.finish(step, result)

    def lines(self, part: str, rows: range, limit: int) -> list[bytes]:
        left_out = pl.scan_parquet(self.folder.read(f"left-out/{part}"))
        wanted = left_out.filter(pl.col(ROW).is_between(rows.start, rows.stop, closed="left"))
        return wanted.select(JSON).head(limit).collect().to_series().to_list()

    def summary(self, by: str | None, label: str | None) -> Output:
        plan = self.stored_plan()
        self._report.chunks = plan.chunks
        results = (self.folder.read(result_file(step)) for step in plan.steps)
        report: ReportResult = self._report.combine(results, by)
        report.retained_sources = self.folder.manifest.retained_sources
        report.warnings += [notice for source in report.retained_sources for notice in source.warnings()]
        return report

    def empty_results(self) -> pl.DataFrame:
        return failed_rows(self.explainer, self.records.rows(range(0)), 0, [])

    @cached_property
    def _report(self) -> Report[Any, Any]:
        other_models = {name: self.load_model(model_id) for name, model_id in self.options.named_models().items()}
        reference = StoredFile(self.folder, "reference", self.contents.reference) if self.contents.reference else None
        files = Files(self.records, reference)
        report = IMPLEMENTATIONS[self.options.task](self.explainer, self.options, files, other_models)
        if self.contents.is_prepared:
            report.preparation = orjson.loads(self.folder.read(PREPARATION))
        return report

    def _store_left_out(self) -> dict[int, int]:
        """Store the rows that the report cannot use, and return their count in each block that has some."""
        unscored = self._report.sample.unscored.tolist()
        counts = {}
        for start, table in self.records.blocks():
            faults = self._report.faults(table)
            faults += [Fault(NO_OUTPUT, row - start) for row in unscored if start <= row < start + len(table)]
            if faults:
                frame = failed_rows(self.explainer, table, start, faults)
                self.folder.put(f"left-out/{start}", as_parquet(frame))
                counts[start] = len(frame)
        return counts
