"""The Python client of a running service. It loads no engine."""

from onnxplain.client.jobs import RemoteJob
from onnxplain.client.models import RemoteModel
from onnxplain.client.service import Client

__all__ = ["Client", "RemoteJob", "RemoteModel"]
