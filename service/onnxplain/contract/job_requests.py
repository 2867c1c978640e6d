"""What a job is asked to do."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, model_serializer, model_validator

from onnxplain.contract.base import Output, parse
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.options import Options
from onnxplain.contract.reports import ReportOptions
from onnxplain.contract.tasks import OPTIONS, REPORTS
from onnxplain.errors import InvalidRequest, listing, suggestion

# A value for each record: the name of the column that holds them, or their list.
PerRecord = dict[str, str | list[Any]]


class JobRequest(Output):
    """As JSON it is one flat object, in which `task` says what the other fields are.

    `model_validate` reads that object, and raises `InvalidRequest` for a bad one. `model_dump` writes it.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    options: Options
    label: str | None  # the column of true classes or values
    per_record: PerRecord
    decimal_mark: Literal[".", ","] | None  # of the file, where the request states it
    retain: bool  # whether each row's result, or the report, is kept past the job's expiry

    @model_validator(mode="before")
    @classmethod
    def _from_flat(cls, request: Any) -> dict[str, Any]:
        fields = dict(request)
        kind = _options_type(fields.pop("task", None))
        decimal_mark = fields.pop("decimal_mark", None)
        if decimal_mark not in (None, ".", ","):
            raise InvalidRequest("`decimal_mark` must be '.' or ','.")
        retain = fields.pop("retain", False)
        if not isinstance(retain, bool):
            raise InvalidRequest("`retain` must be true or false.")
        label = fields.get("label")
        if not isinstance(label, str | None):
            raise InvalidRequest("`label` must be the name of a column.")
        per_record = {} if kind.task in REPORTS else _pop_per_record(kind, fields)
        return {
            "options": parse(kind, fields),
            "label": label,
            "per_record": per_record,
            "decimal_mark": decimal_mark,
            "retain": retain,
        }

    @model_serializer
    def _to_flat(self) -> dict[str, Any]:
        fields = {"task": self.options.task, **self.options.model_dump(mode="json")}
        if self.label is not None:
            fields["label"] = self.label
        if self.decimal_mark is not None:
            fields["decimal_mark"] = self.decimal_mark
        if self.retain:
            fields["retain"] = True
        return fields | self.per_record

    @property
    def numeric_columns(self) -> list[str]:
        """The columns besides the features that may be read as numbers."""
        named = [given for name, given in self.per_record.items() if name != "references"]
        if isinstance(self.options, ReportOptions):
            return self.options.numeric_columns
        return [name for name in (self.label, *named) if isinstance(name, str)]

    def with_options(self, options: Options) -> Self:
        return self.model_copy(update={"options": options})

    def resolve(self, model: ModelInfo) -> Self:
        return self.with_options(self.options.localise(model).resolve(model))

    def without_lists(self) -> Self:
        """Keep only the per-record values that name a column. A job stores the lists with its rows."""
        columns = {name: given for name, given in self.per_record.items() if isinstance(given, str)}
        return self.model_copy(update={"per_record": columns})


def _options_type(task: object) -> type[Options]:
    if isinstance(task, str) and task in OPTIONS:
        return OPTIONS[task]
    cause = "The request has no `task`." if task is None else f"There is no task {str(task)[:60]!r}."
    raise InvalidRequest(f"{cause}{suggestion(str(task), OPTIONS)} The tasks are {listing(OPTIONS)}.")


def _pop_per_record(kind: type[Options], fields: dict[str, Any]) -> PerRecord:
    """Take the per-record values and the label out of `fields`, so that only the task's options are left."""
    label = fields.pop("label", None)
    per_record = {}
    for name in (*kind.per_record, "references"):
        if (given := fields.pop(name, None)) is not None:
            per_record[name] = given
    if label is not None and "labels" in kind.per_record and fields.get("scale") == "loss":
        per_record.setdefault("labels", label)
    if wrong := [name for name, given in per_record.items() if not isinstance(given, str | list)]:
        raise InvalidRequest(f"{listing(wrong)} must be the name of a column, or a list beside the records.")
    # An empty list stands for each, as it would in a call with no records.
    fields.update({name: [] for name in kind.per_record if name in per_record})
    return per_record
