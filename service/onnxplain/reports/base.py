"""A report describes a whole file. Its work is planned as chunks, which may run anywhere, and are then combined."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import JsonValue

from onnxplain.contract.reports import ReportOptions, ReportResult
from onnxplain.engine.arrays import Ints
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.python_inputs import as_named_table
from onnxplain.engine.table_run import settled_pieces
from onnxplain.errors import InvalidRequest
from onnxplain.reports.sampling import Sample, draw_sample
from onnxplain.reports.slices import slice_rows
from onnxplain.tables import DecimalMark, Source

# Wraps the list of chunks, to show their progress.
Track = Callable[[list[Any]], Iterable[Any]]


class Report[AnyOptions: ReportOptions, AnyResult: ReportResult](ABC):
    """Each process that takes part builds its own, from the same arguments."""

    def __init__(
        self, explainer: Explainer, options: AnyOptions, sample: Sample, other_models: Mapping[str, Explainer]
    ) -> None:
        """`options` are resolved. `other_models` holds the further models that they name, by the option's name."""
        self.explainer = explainer
        self.model = explainer.model
        self.options = options
        self.sample = sample
        self.other_models = other_models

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
    def combine(self, results: list[bytes], by: str | None) -> AnyResult:
        """Make the result from every chunk's, in the plan's order. It may be asked for again with another `by`."""

    def slices(self, by: str | None) -> dict[str, Ints]:
        """Return each slice's rows in the sample."""
        return slice_rows(self.model, [self.sample.table], by, self.options.label) if by else {}


def run_report[AnyOptions: ReportOptions, AnyResult: ReportResult](
    kind: type[Report[AnyOptions, AnyResult]],
    explainer: Explainer,
    options: AnyOptions,
    records: Source,
    *,
    decimal_mark: DecimalMark | None = None,
    other_models: Mapping[str, Explainer] | None = None,
    track: Track = iter,
) -> AnyResult:
    """Do a report from start to end in this process."""
    options = options.localise(explainer.info).resolve(explainer.info)
    numeric_columns = [options.label] if options.label else []
    read = settled_pieces(explainer.model, as_named_table(records, "table"), decimal_mark, numeric_columns)
    report = kind(explainer, options, draw_sample(explainer.model, options, read()), other_models or {})
    report.check()
    results = [report.run(chunk) for chunk in track(report.plan())]
    return report.combine(results, options.by)
