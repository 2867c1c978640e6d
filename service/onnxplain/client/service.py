"""The way in to a running service."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from onnxplain.client.connection import Connection
from onnxplain.client.files import upload_parts
from onnxplain.client.jobs import RemoteJob
from onnxplain.client.models import RemoteModel, describe, send_model
from onnxplain.contract.calls import Models, StoredModel
from onnxplain.contract.jobs import Job
from onnxplain.contract.spec import Spec
from onnxplain.errors import InvalidRequest
from onnxplain.python.files import FILE_NAMES, UploadFiles, model_files
from onnxplain.python.inputs import File, Records


@runtime_checkable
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
        dictionary: Records | None = None,
        weights: Mapping[str, bytes] | None = None,
        check: Records | None = None,
    ) -> RemoteModel:
        """Have the service check a model and store it, and point `name` at it.

        `model` is an `Explainer`, or a folder that one was saved to. Otherwise the arguments are `Explainer`'s own.
        """
        given = {"spec": spec, "background": background, "dictionary": dictionary, "check": check}
        if isinstance(model, HasFiles):
            if any(part is not None for part in [*given.values(), weights]):
                raise InvalidRequest("An explainer brings all its files, so give it with a `name` alone.")
            parts = model.files.parts()
            weights = model.files.weights
        else:
            if isinstance(model, str | os.PathLike) and Path(model).is_dir():
                saved = {part: Path(model, file) for part, file in FILE_NAMES.items()}
                model = saved.pop("model")
                given |= {part: path for part, path in saved.items() if given[part] is None and path.exists()}
            graph, weights = model_files(model, weights)
            parts = {"model": graph} | upload_parts(**given)
        return send_model(self._connection, ["models"], parts, weights, name, progress=self._progress)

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
