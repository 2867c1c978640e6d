"""A report describes a whole file. Its work is planned as chunks, which may run anywhere, and are then combined."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from pydantic import JsonValue

from onnxplain.contract.reports import ReportOptions, ReportResult
from onnxplain.engine.arrays import Ints
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.model.features.columns import numeric_names
from onnxplain.engine.table_run import settled_pieces
from onnxplain.errors import Fault, InvalidRequest
from onnxplain.python.display import drawable_report
from onnxplain.python.inputs import as_named_table
from onnxplain.reports.files import Files, StreamedFile, about_reference
from onnxplain.reports.sampling import Sample, draw_sample, row_faults
from onnxplain.reports.slices import slice_rows
from onnxplain.tables import DecimalMark, Source, Table

# Wraps the list of chunks, to show their progress.
Track = Callable[[list[Any]], Iterable[Any]]


class Report[AnyOptions: ReportOptions, AnyResult: ReportResult](ABC):
    """Each process that takes part builds its own, from the same arguments."""

    def __init__(
        self, explainer: Explainer, options: AnyOptions, files: Files, other_models: Mapping[str, Explainer]
    ) -> None:
        """`options` are resolved. `other_models` holds the further models that they name, by the option's name."""
        self.explainer = explainer
        self.model = explainer.model
        self.options = options
        self.files = files
        self.other_models = other_models

    @cached_property
    def sample(self) -> Sample:
        """Drawing it reads the whole file."""
        return draw_sample(self.model, self.options, self.files.records.tables(), self.faults)

    @cached_property
    def preparation(self) -> dict[str, Any]:
        """A job stores this when it takes its file in, and sets it in each of its workers."""
        return self.prepare()

    @cached_property
    def chunks(self) -> list[Any]:
        """The plan. A job sets the one that it stored."""
        return self.plan()

    def faults(self, table: Table) -> list[Fault]:
        """Return the faults of the rows that the report cannot use, by row."""
        return row_faults(self.model, self.options, table)

    def prepare(self) -> dict[str, Any]:
        """Return, as JSON, what is worked out once for all the chunks."""
        return {}

    def screen(self) -> None:
        """Do all that can refuse a request before its chunks are run."""
        _ = self.sample  # Drawing it refuses a file with too few usable rows.
        self.check()
        _ = self.chunks

    def check(self) -> None:
        """Refuse a request that cannot work, before any chunk is run."""
        for name in self.options.other_models:
            if getattr(self.options, name) is not None and name not in self.other_models:
                raise InvalidRequest(f"`{name}` names an uploaded model, so it needs a server.")
        if self.options.by:
            slice_rows(self.model, [self.sample.table.take(slice(1))], self.options.by, self.options.label)

    @abstractmethod
    def plan(self) -> list[JsonValue]:
        """Return the chunks, each a few seconds of work."""

    @abstractmethod
    def run(self, chunk: Any) -> bytes:
        """Do one chunk, with the same result in any process."""

    @abstractmethod
    def combine(self, results: Iterable[bytes], by: str | None) -> AnyResult:
        """Make the result from every chunk's, which come once, in order. `by` may differ from the option's."""

    def slices(self, by: str | None) -> dict[str, Ints]:
        """Return each slice's rows in the sample."""
        return slice_rows(self.model, [self.sample.table], by, self.options.label) if by else {}


def run_report[AnyOptions: ReportOptions, AnyResult: ReportResult](
    kind: type[Report[AnyOptions, AnyResult]],
    explainer: Explainer,
    options: AnyOptions,
    records: Source,
    *,
    reference: Source | None = None,
    decimal_mark: DecimalMark | None = None,
    other_models: Mapping[str, Explainer] | None = None,
    track: Track = iter,
) -> AnyResult:
    """Do a report from start to end in this process."""
    options = options.localise(explainer.info).resolve(explainer.info)
    options.check_reference(is_sent=reference is not None)
    numeric = options.numeric_columns + numeric_names(other.model.encoder for other in (other_models or {}).values())

    def opened(source: Source, role: str) -> StreamedFile:
        table = as_named_table(source, role)
        return StreamedFile(settled_pieces(explainer.model, table, decimal_mark, numeric))

    with about_reference():
        reference_file = None if reference is None else opened(reference, "reference")
    report = kind(explainer, options, Files(opened(records, "table"), reference_file), other_models or {})
    report.screen()
    result = report.combine((report.run(chunk) for chunk in track(report.chunks)), options.by)
    return drawable_report(result, options.locale)
