"""One caller's endless calls beside another's short ones, on a server with one worker and its spares."""

import json
import socket
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from onnxplain.server.keys import Role, add_key
from tests.server.api.samples import RECORD, attributions, call, linear, problem, result, spinning
from tests.servers import serve, wait_until

QUEUE = 16
DEPTH = 'onnxplain_queue_depth{pool="interactive"}'
RESTARTS = 'onnxplain_worker_restarts_total{pool="interactive"}'
ENDLESS = 1e15


@pytest.fixture(scope="module", params=["keys", "no keys"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fair")
    variables = {"ONNXPLAIN_SPARE_WORKERS": "", "ONNXPLAIN_QUEUED_REQUESTS": QUEUE, "ONNXPLAIN_TASK_SECONDS": 3_600}
    keys = dict.fromkeys(("frontend", "flood"), "none")
    if request.param == "keys":
        variables["ONNXPLAIN_KEYS_FILE"] = folder / "keys.json"
        keys = {name: add_key(folder / "keys.json", name, list(Role), None) for name in keys}
    with serve(folder, **variables) as server:
        server.client.headers["Authorization"] = f"Bearer {keys['frontend']}"
        server.flood_key = keys["flood"]
        server.upload("loans", **linear()).raise_for_status()
        server.upload("spinning", **spinning()).raise_for_status()
        yield server


def restarts_once_settled(server):
    """Wait until the worker and its spare have started, and so has the replacement of each that was killed."""
    restarts = server.metric(RESTARTS)
    wait_until(lambda: server.log.read_text().count("worker_started") >= 2 + restarts, 120)
    return restarts


def wait_for_work(server):
    """Return once a worker is in the middle of an endless call."""
    workers = psutil.Process(server.process.pid).children()
    before = sum(worker.cpu_times().user for worker in workers)
    wait_until(lambda: sum(worker.cpu_times().user for worker in workers) > before + 0.5)


@contextmanager
def flooding(server, path, bodies):
    """Send calls and read no answer. Hang up on them all at the end."""
    with ExitStack() as connections:
        for body in map(json.dumps, bodies):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", server.client.base_url.port)))
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.flood_key}"
            connection.sendall(
                f"{head}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
        yield


@pytest.mark.parametrize("records", [1, 3])
def test_short_calls_pass_a_full_queue_of_endless_ones_which_end_with_their_clients(server, records):
    restarts = restarts_once_settled(server)
    bodies = [{"records": [{"x1": ENDLESS, "x2": x2 + row / 4} for row in range(records)]} for x2 in range(QUEUE + 1)]
    with flooding(server, "/v1/models/spinning/predictions", bodies[1:]):
        wait_for_work(server)
        wait_until(lambda: server.metric(DEPTH) == QUEUE - 1)
        flood_key = {"Authorization": f"Bearer {server.flood_key}"}
        refused = call(server, "spinning", "predictions", *bodies[0]["records"], headers=flood_key)
        assert problem(refused) == (429, "overloaded")
        for x1 in range(10 * records, 10 * records + 5):
            answer = result(server, "loans", "attributions", {"x1": x1, "x2": 5})
            assert attributions(answer) == {"x1": 2 * (x1 - 1), "x2": -3}
    wait_until(lambda: server.metric(RESTARTS) == restarts + 1)
    assert server.metric(DEPTH) == 0
    assert result(server, "spinning", "predictions", {"x1": records, "x2": 5})["output"]["value"] == records + 5
    assert "request_failed" not in server.log.read_text()


def test_a_verification_ends_with_its_client(server):
    restarts = restarts_once_settled(server)
    claim = result(server, "spinning", "predictions", RECORD)
    claim["provenance"]["request"]["records"][0]["x1"] = ENDLESS
    before = server.log.read_text().count("client_left")
    with flooding(server, "/v1/verifications", [claim, claim]):
        wait_for_work(server)
        wait_until(lambda: server.metric(DEPTH) == 1)
    wait_until(lambda: server.metric(RESTARTS) == restarts + 1)
    assert server.log.read_text().count("client_left") == before + 2
