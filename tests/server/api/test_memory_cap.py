"""The API process under a real cap of 1 GB. Its workers set their own."""

import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import onnx
import psutil

from onnxplain.server.keys import Role, add_key
from onnxplain.storage.models import description_path
from onnxplain.storage.store import Store
from tests.server.api.samples import RECORD, attributions, linear, problem, result
from tests.server.api.test_bounded_input import MB, MULTIPART, connect, head, status
from tests.server.jobs.client import poll
from tests.servers import serve, wait_until

CAP = 1024 * MB
LEEWAY = 80 * MB  # less than any model here
PREDICTIONS = "/v1/models/small/predictions"
JSON = {"Content-Type": "application/json"}


@contextmanager
def capped(folder, **variables):
    """Yield a server whose /healthz is asked throughout, and must answer every time."""
    keys_file = folder / "keys.json"
    server = serve(folder, "--keys-file", keys_file, **variables)
    server.keys = {"heavy": add_key(keys_file, "heavy", list(Role), None), "none": add_key(keys_file, "none", [], None)}
    server.client.headers["Authorization"] = f"Bearer {server.keys['heavy']}"
    server.command = ["sh", "-c", f'ulimit -S -d {CAP >> 10} && exec "$@"', "sh", *server.command]
    is_over = threading.Event()

    def ask_health():
        with httpx.Client(trust_env=False, timeout=20) as client:
            while not is_over.wait(0.1):
                client.get(f"{server.url}/healthz").raise_for_status()

    with server, ThreadPoolExecutor(1) as threads:
        assert psutil.Process(server.process.pid).rlimit(resource.RLIMIT_DATA)[0] == CAP
        asking = threads.submit(ask_health)
        try:
            yield server
        finally:
            is_over.set()
        asking.result()
    assert "request_failed" not in server.log.read_text()


def peak_memory(server):
    return int(Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def test_oversized_requests_are_refused_or_wait(tmp_path):
    bodies = [
        b'{"records":[],"references":[' + b"1," * 3_000_000 + b"1]}",
        b'{"records":[' + b"{}," * 21_000_000 + b"{}]}",
    ]
    with capped(tmp_path) as server, ThreadPoolExecutor(20) as threads, ExitStack() as stack:
        server.upload("small", **linear()).raise_for_status()
        stalled_body = head(server, PREDICTIONS, 62 * MB) + b" " * (61 * MB)

        def stall(connection):
            with suppress(OSError):
                connection.sendall(stalled_body)

        refusals = threads.map(lambda body: server.client.post(PREDICTIONS, content=body, headers=JSON), bodies * 4)
        assert set(map(problem, refusals)) == {(422, "over_limit")}
        for key, refusal in [("none", 403), ("heavy", 413)]:
            assert status(server, head(server, PREDICTIONS, 600 * MB, key, kind=MULTIPART)) == refusal
        connections = [stack.enter_context(connect(server)) for _ in range(20)]
        for connection in connections:
            stack.callback(connection.shutdown, socket.SHUT_RDWR)
        sending = [threads.submit(stall, connection) for connection in connections]
        wait_until(lambda: sum(one.done() for one in sending) >= 2)
        assert attributions(result(server, "small", "attributions", RECORD)) == {"x1": 4, "x2": -3}


def large_model(folder, stack, sizes):
    """Return the parts of a linear model beside weights files of these sizes, which it never reads."""
    files = linear()
    graph = onnx.load_model_from_string(files["model"])
    weights = []
    for number, size in enumerate(sizes):
        tensor = graph.graph.initializer.add(name=f"unread{number}", data_type=onnx.TensorProto.UINT8, dims=[size])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=tensor.name)
        file = stack.enter_context((folder / tensor.name).open("w+b"))
        file.truncate(size)
        weights.append(("weights", file))
    return [*(files | {"model": graph.SerializeToString()}).items(), *weights]


def test_a_model_near_the_default_limit_is_taken(tmp_path):
    with capped(tmp_path, ONNXPLAIN_TASK_SECONDS=120) as server, ExitStack() as stack:
        parts = large_model(tmp_path, stack, [400 * MB, *[MB - 1] * 100])
        before = peak_memory(server)
        model = server.client.post("/v1/models", files=parts).raise_for_status().json()
        assert attributions(result(server, model["id"], "attributions", RECORD)) == {"x1": 4, "x2": -3}
        assert peak_memory(server) - before < LEEWAY
        server.client.delete(f"/v1/models/{model['id']}").raise_for_status()


def test_nothing_that_is_done_with_a_model_in_a_bucket_holds_it_in_memory(tmp_path, s3, new_s3_url):
    location = new_s3_url()
    with capped(tmp_path, ONNXPLAIN_STORE_URL=location, **s3.client_variables) as server, ExitStack() as stack:
        parts = large_model(tmp_path, stack, [100 * MB])
        before = peak_memory(server)
        model = server.client.post("/v1/models", files=parts).raise_for_status().json()
        assert server.client.post("/v1/models", files=parts).status_code == 200  # It checks the stored archive.

        path = f"/v1/models/{model['id']}"
        job = {"task": "predictions", "records": [RECORD]}
        job_path = server.client.post(f"{path}/jobs", json=job).headers["location"]
        assert poll(server, job_path, lambda job: job["finished_at"])["state"] == "done"
        assert server.client.post(f"{path}/jobs", json=job).status_code == 200  # It checks the job's copy.

        Store(location).delete(description_path(model["id"]))
        assert server.client.get(path).json() == model
        assert peak_memory(server) - before < LEEWAY
        server.client.delete(job_path).raise_for_status()
        server.client.delete(path).raise_for_status()
