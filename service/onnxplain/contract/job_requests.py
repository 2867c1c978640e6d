"""What a job may be asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from onnxplain.contract.audit import AuditOptions, AuditReport
from onnxplain.contract.base import Output, parse
from onnxplain.contract.importance import ImportanceOptions, ImportanceReport
from onnxplain.contract.options import Options
from onnxplain.contract.summaries import StudyOptions
from onnxplain.contract.tasks import TASKS
from onnxplain.errors import InvalidRequest, listing, suggestion


class StudyTask(NamedTuple):
    options: type[StudyOptions]
    report: type[Output]
    study: str  # "module:class", so that the API process need not import it


STUDIES = {
    task.options.task: task
    for task in (
        StudyTask(ImportanceOptions, ImportanceReport, "onnxplain.reports.importance.report:Importance"),
        StudyTask(AuditOptions, AuditReport, "onnxplain.reports.audit.report:Audit"),
    )
}
OPTIONS: dict[str, type[Options]] = {name: task.options for name, task in TASKS.items()} | {
    name: task.options for name, task in STUDIES.items()
}


@dataclass(frozen=True)
class JobRequest:
    options: Options
    label: str | None = None  # the column of true classes or values
    # What a direct call gives as a list beside the records: here such a list, or the name of a column.
    per_record: dict[str, str | list[Any]] = field(default_factory=dict)
    decimal_mark: Literal[".", ","] | None = None  # of the file, where the request states it

    @classmethod
    def parse(cls, request: Mapping[str, Any]) -> Self:
        fields = dict(request)
        task = fields.pop("task", None)
        if not isinstance(task, str) or task not in OPTIONS:
            cause = "The request has no `task`." if task is None else f"There is no task {str(task)[:60]!r}."
            raise InvalidRequest(f"{cause}{suggestion(str(task), OPTIONS)} The tasks are {listing(OPTIONS)}.")
        kind = OPTIONS[task]
        if (decimal_mark := fields.pop("decimal_mark", None)) not in (None, ".", ","):
            raise InvalidRequest("`decimal_mark` must be '.' or ','.")
        label = fields.get("label") if task in STUDIES else fields.pop("label", None)
        beside = () if task in STUDIES else (*kind.per_record, "references")
        per_record = {name: given for name in beside if (given := fields.pop(name, None)) is not None}
        if label is not None and "labels" in beside and fields.get("scale") == "loss":
            per_record.setdefault("labels", label)
        if not isinstance(label, str | None):
            raise InvalidRequest("`label` must be the name of a column.")
        if wrong := [name for name, given in per_record.items() if not isinstance(given, str | list)]:
            raise InvalidRequest(f"{listing(wrong)} must be the name of a column, or a list beside the records.")
        # An empty list stands for each, as it would in a call with no records.
        options = parse(kind, fields | {name: [] for name in kind.per_record if name in per_record})
        return cls(options, label, per_record, decimal_mark)

    @property
    def numeric_columns(self) -> list[str]:
        """The columns besides the features that may be read as numbers."""
        named = [given for name, given in self.per_record.items() if name != "references"]
        return [name for name in (self.label, *named) if isinstance(name, str)]

    def dump(self, *, lists: bool = True) -> dict[str, Any]:
        """Return what `parse` takes, with or without the lists beside the records."""
        beside = {name: given for name, given in self.per_record.items() if lists or isinstance(given, str)}
        label = {} if self.label is None else {"label": self.label}
        mark = {} if self.decimal_mark is None else {"decimal_mark": self.decimal_mark}
        return {"task": self.options.task, **self.options.model_dump(mode="json"), **label, **mark, **beside}
