"""A worker's life: confine itself, then answer its pool's messages until the pool is gone."""

import ctypes
import gc
import os
import resource
import signal
import sys
from pkgutil import resolve_name

from pydantic_core import from_json

from onnxplain import logs
from onnxplain.contract.problems import ProblemDetails
from onnxplain.errors import OnnxplainError, OverLimit
from onnxplain.storage.store import Store
from onnxplain.workers import frames
from onnxplain.workers.warm import WarmModels

_PR_SET_PDEATHSIG = 1


def confine(memory_mb: int) -> None:
    """Bound this process's memory, and have it die with its parent even inside native code. Both need Linux."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold applicants' data.
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb << 20, memory_mb << 20))
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def answer(models: WarmModels, header: bytes, *blobs: bytes) -> list[bytes]:
    """Run a task. The reply's first part is its problem, or empty."""
    task, arguments, request_id = from_json(header)
    logs.request_id.set(request_id)
    try:
        return [b"", *resolve_name(task)(models, *blobs, **arguments)]
    except OnnxplainError as failure:
        error = failure
    except MemoryError:
        models.clear()
        error = OverLimit(
            f"The work needs more than a worker's {models.memory_mb:,} MB. Ask for less, or have "
            "ONNXPLAIN_WORKER_MEMORY_MB raised.",
            code="memory_limit",
        )
    except Exception as failure:
        logs.log("task_failed", "error", task=task, **logs.trace(failure))
        error = OnnxplainError(f"The work failed with {type(failure).__name__}. The service's log says where.")
    return [ProblemDetails.of(error).model_dump_json().encode()]


def main(store: str, memory_mb: str, niceness: str, parent: str) -> None:
    confine(int(memory_mb))
    if os.getppid() != int(parent):  # It died before this process could ask to die with it.
        return
    gc.set_threshold(100_000)  # Few objects are in cycles, and the default walks each batch of results many times.
    os.nice(int(niceness))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the service drains first.
    logs.capture_libraries()
    messages, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    models = WarmModels(Store(store), int(memory_mb))
    while length := messages.read(frames.LENGTH.size):
        replies.write(frames.pack(answer(models, *frames.unpack(messages.read(*frames.LENGTH.unpack(length))))))
        replies.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
