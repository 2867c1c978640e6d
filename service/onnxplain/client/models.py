"""A model that a service holds."""

import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import polars as pl

from onnxplain.client.calls import OtherModel, Question
from onnxplain.client.connection import Connection
from onnxplain.client.files import upload_parts
from onnxplain.client.jobs import RemoteJob, submit
from onnxplain.client.records import baseline_records, sendable
from onnxplain.contract.base import Input, parse
from onnxplain.contract.calls import StoredModel
from onnxplain.contract.options import Options
from onnxplain.contract.records import Reference
from onnxplain.contract.spec import Spec
from onnxplain.contract.tasks import REPORTS
from onnxplain.errors import Conflict, InvalidRequest, OnnxplainError, listing, suggestion
from onnxplain.python import inputs
from onnxplain.python.batches import Batch
from onnxplain.python.batches.received import received
from onnxplain.python.calls import Calls
from onnxplain.python.display import model_summary
from onnxplain.python.frames import index_of
from onnxplain.python.inputs import File, Records
from onnxplain.tables import DecimalMark
from onnxplain.tables.dictionary import dictionary_of

# The statuses of errors that another model might not have given.
_ABOUT_THE_MODEL = {403, 404, 409, 422}


class _Keeping(Input):
    """The keywords that only a service takes."""

    references: list[Reference | None] | None = None
    retain: bool = False
    idempotency_key: str | None = None


class RemoteModel(Calls[Any]):
    """A model by its name or id, with an `Explainer`'s calls. Each call uses the model that the name points at then.

    The calls take three more keywords. `references` is your own id for each record. `retain=True` stores each result.
    `idempotency_key` makes it safe to make a retaining call again, as after a crash.

    Attributes
    ----------
    name : str
        The name or id that it was asked for by.
    info : StoredModel
        The description of the model that last answered.
    """

    def __init__(self, connection: Connection, name: str, info: StoredModel, *, progress: bool) -> None:
        self.name = name
        self.info = info
        self._connection = connection
        self._progress = progress

    def __repr__(self) -> str:
        name = "" if self.name == self.info.id else f"{self.name!r} "
        return f"<RemoteModel {name}{model_summary(self.info)}>"

    def refresh(self) -> StoredModel:
        """Read `info` again, and return it."""
        self.info = describe(self._connection, self.name)
        return self.info

    def dictionary(self) -> pl.DataFrame:
        """Return the spec's features and groups as a table of text, to fill in and give to `revise`."""
        return dictionary_of(self.refresh().spec)

    def revise(
        self,
        *,
        spec: File | Mapping[str, Any] | Spec | None = None,
        dictionary: Records | None = None,
        background: Records | None = None,
        check: Records | None = None,
        name: str | None = None,
    ) -> RemoteModel:
        """Make a new model from this one's graph, the parts that are given, and its own for the rest.

        No name moves to it, unless you give that `name`.
        """
        parts = upload_parts(spec=spec, background=background, dictionary=dictionary, check=check)
        path = ["models", self.refresh().id, "revisions"]  # By name, a repeat could revise the revision.
        return send_model(self._connection, path, parts, {}, name, progress=self._progress)

    def submit(self, task: str, records: Records | None = None, **options: Any) -> RemoteJob:
        """Start a job, and return at once. The same records and options give the same job.

        Parameters
        ----------
        task : str
            "predictions", "attributions", "counterfactuals", "decisions", "offers", or a report's name.
        records : record, list of records, table, or array of shape (n_records, n_features)
            A file is sent as it is. A frame's other columns go too, so that a summary can be sliced by them.
        **options
            The task's options, and a job's own: `label`, `references`, `decimal_mark` and `retain`. The searches
            `retained` and `retained_reference` take the place of `records` and `reference`.
        """
        options = {name: value.name if isinstance(value, RemoteModel) else value for name, value in options.items()}
        return submit(self._connection, self.name, self.refresh(), task, records, options, progress=self._progress)

    def report(self, task: str, records: Records | None = None, **options: Any) -> Any:
        """Run a report such as "importance" or "audit" as a job, wait for it, and return it."""
        if task not in REPORTS:
            raise InvalidRequest(
                f"There is no report {task!r}.{suggestion(task, REPORTS)} The reports are {listing(REPORTS)}."
            )
        return self.submit(task, records, **options).summary()

    def _call(
        self, kind: type[Options], records: Records, decimal_mark: DecimalMark | None, keywords: dict[str, Any]
    ) -> Batch[Any, Any]:
        own = {name: inputs.plain(keywords.pop(name)) for name in _Keeping.model_fields if name in keywords}
        keeping = parse(_Keeping, own)
        table = inputs.as_table(records, "table")
        ask = partial(self._ask, kind, inputs.with_baselines_read(keywords), keeping, table, decimal_mark)
        if not keeping.retain:
            return self._following_name(ask)
        try:
            return ask(self.refresh(), True)
        except OtherModel as other:  # These records were first retained under this key before a promotion.
            return _by_one_model(ask, describe(self._connection, other.model_id))

    def _following_name(self, ask: Callable[[StoredModel, bool], Batch[Any, Any]]) -> Batch[Any, Any]:
        """Ask as if the name had not moved, which saves a request. If it has, ask again."""
        known = self.info
        try:
            return ask(known, False)
        except OtherModel:
            self.refresh()
        except OnnxplainError as error:
            if error.status not in _ABOUT_THE_MODEL or self.refresh().id == known.id:
                raise
        return _by_one_model(ask, self.info)

    def _ask(
        self,
        kind: type[Options],
        keywords: dict[str, Any],
        keeping: _Keeping,
        table: Any,
        decimal_mark: DecimalMark | None,
        info: StoredModel,
        is_pinned: bool,
    ) -> Batch[Any, Any]:
        options = inputs.as_options(kind, keywords, partial(baseline_records, info))
        resolved = options.localise(info).resolve(info)
        records = sendable(table, info, decimal_mark)
        options.check_per_record(len(records))
        if keeping.references is not None and len(keeping.references) != len(records):
            raise InvalidRequest(f"`references` needs one entry for each of the {len(records)} records.")
        question = Question(
            connection=self._connection,
            model=self.name,
            model_id=info.id,
            is_pinned=is_pinned,
            options=options,
            records=records,
            references=keeping.references,
            progress=self._progress,
        )
        bodies = (
            question.retain(keeping.idempotency_key or secrets.token_hex()) if keeping.retain else question.answer()
        )
        return received(info, resolved, bodies, index_of(table))


def describe(connection: Connection, model: str) -> StoredModel:
    return StoredModel.model_validate_json(connection.send("GET", "models", model))


def send_model(
    connection: Connection,
    path: list[str],
    parts: Mapping[str, bytes],
    weights: Mapping[str, bytes],
    name: str | None,
    *,
    progress: bool,
) -> RemoteModel:
    """Send an upload or a revision. The same files give the same model, so a repeat stores no other."""
    form: list[tuple[str, tuple[str | None, bytes]]] = [(part, (part, file)) for part, file in parts.items()]
    form += [("weights", named_file) for named_file in weights.items()]
    if name is not None:
        form.append(("name", (None, name.encode())))
    info = StoredModel.model_validate_json(connection.send("POST", *path, files=form))
    return RemoteModel(connection, name or info.id, info, progress=progress)


def _by_one_model(ask: Callable[[StoredModel, bool], Batch[Any, Any]], info: StoredModel) -> Batch[Any, Any]:
    try:
        return ask(info, True)
    except OtherModel as other:
        raise Conflict(
            f"Some records were answered by the model {other.model_id}, and others by {info.id}. "
            "Use another `idempotency_key`, or name the model by its id.",
            code="model_changed",
        ) from None
