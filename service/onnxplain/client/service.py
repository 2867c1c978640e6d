"""The way in to a running service."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, Self

from onnxplain.client.connection import Connection
from onnxplain.client.files import table_file
from onnxplain.client.jobs import RemoteJob
from onnxplain.client.models import RemoteModel, describe
from onnxplain.contract.calls import Models, StoredModel
from onnxplain.contract.jobs import Job
from onnxplain.contract.spec import Spec
from onnxplain.errors import InvalidRequest
from onnxplain.python import inputs
from onnxplain.python.calls import Calls
from onnxplain.python.files import FILE_NAMES, UploadFiles, model_files
from onnxplain.python.inputs import File, Records


class HasFiles(Protocol):
    """An `Explainer`."""

    @property
    def files(self) -> UploadFiles: ...


class Client:
    """A client of a running service. Threads may share it.

    Parameters
    ----------
    url : str
        Where the service is, with any root path.
    key : str, optional
        An API key, if the service has keys.
    retries : int
        How often to repeat a request that the service asks to have again, or whose connection breaks.
    timeout : float
        The seconds of silence after which a connection counts as broken.
    progress : bool
        Show a bar for a job, and for records that take several calls.
    **http
        Further arguments of `httpx.Client`, such as `verify` or `proxy`.
    """

    def __init__(
        self,
        url: str,
        key: str | None = None,
        *,
        retries: int = 6,
        timeout: float = 600,
        progress: bool = True,
        **http: Any,
    ) -> None:
        self._connection = Connection(url, key, retries=retries, timeout=timeout, http=http)
        self._progress = progress

    def __repr__(self) -> str:
        return f"<Client {self._connection.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections that are kept for further requests."""
        self._connection.close()

    def upload(
        self,
        model: HasFiles | File,
        background: Records | None = None,
        spec: File | Mapping[str, Any] | Spec | None = None,
        *,
        name: str | None = None,
        weights: Mapping[str, bytes] | None = None,
        check: Records | None = None,
    ) -> RemoteModel:
        """Have the service check a model and store it, and point `name` at it.

        `model` is an `Explainer`, or a folder that one was saved to. Otherwise the arguments are `Explainer`'s own.
        """
        others = {"background": background, "spec": spec, "weights": weights, "check": check}
        files = _upload_files(model, {part: given for part, given in others.items() if given is not None})
        parts = [(part, (part, file)) for part, file in files.parts().items()]
        parts += [("weights", weights_file) for weights_file in files.weights.items()]
        body = self._connection.send("POST", "models", files=parts, data={} if name is None else {"name": name})
        info = StoredModel.model_validate_json(body)
        return self._remote(name or info.id, info)

    def model(self, name: str) -> RemoteModel:
        """Return the model that has this name or id."""
        return self._remote(name, describe(self._connection, name))

    def models(self) -> list[StoredModel]:
        """Describe every model that the key may use."""
        return Models.model_validate_json(self._connection.send("GET", "models")).models

    def promote(self, name: str, model: RemoteModel | str) -> RemoteModel:
        """Point a name at a model, which is given as itself or by its id or name."""
        model_id = (self.model(model) if isinstance(model, str) else model).info.id
        body = self._connection.send("PUT", "names", name, json={"id": model_id})
        return self._remote(name, StoredModel.model_validate_json(body))

    def job(self, job_id: str) -> RemoteJob:
        """Return a job that was started before."""
        status = Job.model_validate_json(self._connection.send("GET", "jobs", job_id))
        return RemoteJob(self._connection, status, None, progress=self._progress)

    def _remote(self, name: str, info: StoredModel) -> RemoteModel:
        return RemoteModel(self._connection, name, info, progress=self._progress)


def _upload_files(model: Any, others: dict[str, Any]) -> UploadFiles:
    if isinstance(model, RemoteModel):
        raise InvalidRequest("This model is on a service already. To give it another name, use `promote`.")
    if isinstance(model, Calls):
        if others:
            raise InvalidRequest("An explainer brings all its files, so give it with a `name` alone.")
        files: UploadFiles = model.files  # type: ignore[attr-defined]
        return files
    if isinstance(model, str | os.PathLike) and Path(model).is_dir():
        saved = {part: path for part, name in FILE_NAMES.items() if (path := Path(model, name)).exists()}
        others = saved | others
        model = Path(model, FILE_NAMES["model"])
    file, weights = model_files(model, others.get("weights"))
    return UploadFiles(
        model=file,
        weights=weights,
        spec=inputs.as_spec(others["spec"]).as_file() if "spec" in others else None,
        background=_table_bytes(others.get("background"), "background"),
        check=_table_bytes(others.get("check"), "check file"),
    )


def _table_bytes(table: Any, role: str) -> bytes | None:
    if table is None:
        return None
    with table_file(inputs.as_named_table(table, role)) as file:
        return file.read()
