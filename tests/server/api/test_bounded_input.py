"""No body and no connection takes more of the service than its limits allow."""

import json
import resource
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest
from fastapi.routing import iter_route_contexts

from onnxplain import demo
from onnxplain.server.app import routes_app
from onnxplain.server.bodies import BoundedRoute
from onnxplain.server.keys import Role, add_key
from onnxplain.server.sessions import SIGN_IN, SIGN_OUT
from tests.server.api.samples import call, linear, problem
from tests.server.jobs.client import poll
from tests.servers import serve, wait_until

MB = 2**20
DECISIONS = "/v1/models/demo/decisions"
MULTIPART = "multipart/form-data; boundary=b"
POSTS = [route for route in iter_route_contexts(routes_app().routes) if {"POST", "PUT"} & set(route.methods or ())]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It may open 1,024 descriptors, and has no way to raise that."""
    folder = tmp_path_factory.mktemp("bounded")
    keys_file = folder / "keys.json"
    keys = {name: add_key(keys_file, name, list(Role), None) for name in ("frontend", "heavy")}
    keys["no role"] = add_key(keys_file, "no role", [], None)
    keys["cards"] = add_key(keys_file, "cards", list(Role), ["cards"])
    server = serve(folder, "--demo", "--keys-file", keys_file, ONNXPLAIN_SILENCE_SECONDS=2)
    server.command = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *server.command]
    with server:
        server.keys = keys
        server.client.headers["Authorization"] = f"Bearer {keys['frontend']}"
        yield server
    assert "request_failed" not in server.log.read_text()


def connect(server, data=b""):
    connection = socket.create_connection(("127.0.0.1", server.client.base_url.port), timeout=20)
    connection.sendall(data)
    return connection


def head(server, path, size, key="heavy", method="POST", kind="application/json"):
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {server.keys[key]}"]
    return "\r\n".join([*lines, f"Content-Type: {kind}", f"Content-Length: {size}", "", ""]).encode()


def status(server, data):
    with connect(server, data) as connection:
        return int(connection.recv(12)[9:])


def until_closed(connection):
    received = bytearray()
    with connection, suppress(ConnectionResetError):
        while data := connection.recv(MB):
            received += data
    return received


@pytest.mark.parametrize("route", POSTS, ids=lambda route: route.path)
def test_every_route_refuses_a_key_or_a_size_with_the_body_unsent(server, route):
    assert isinstance(route.original_route, BoundedRoute)
    (method,) = route.methods
    path = route.path.format(model="demo", name="demo", job_id="none", retained_id="none", part="policy")
    if path in (SIGN_IN, SIGN_OUT):  # They are open to anyone, so they take next to nothing.
        assert status(server, head(server, path, 70_000, "no role", method, MULTIPART)) == 413
        return
    assert status(server, head(server, path, 1000, "no role", method, MULTIPART)) == 403
    if "demo" in path:
        assert status(server, head(server, path, 1000, "cards", method)) == 403
    takes_model_files = path == "/" or path.endswith(("/models", "/revisions", "/dictionary"))
    size = 3000 * MB if path.endswith("jobs") else 600 * MB if takes_model_files else 65 * MB
    assert status(server, head(server, path, size, "heavy", method, MULTIPART)) == 413


def test_a_search_takes_only_a_small_body(server):
    assert status(server, head(server, "/v1/explanations/search", 70_000)) == 413


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (DECISIONS, lambda: {"records": [], "references": [1] * 100_000}, "5,000 items"),
        (DECISIONS, lambda: {"records": [dict.fromkeys(range(5001))]}, "5,000 fields"),
        (DECISIONS, lambda: {"records": [{"a": [[[]] * 5000] * 200}]}, "2,500,000 values"),
        (DECISIONS, lambda: {"records": [{"a" * 20_000: 1}]}, "name takes"),
        (DECISIONS, lambda: {"records": [{"a": "a" * 2 * MB}]}, "One value"),
        ("/v1/verifications", lambda: {"provenance": [0] * 30_000}, "25,000 items"),
        ("/v1/models/demo/jobs", lambda: {"records": [{}, {}], "references": [[]] * 600_000}, "2,500,000 values"),
    ],
    ids=range(7),
)
def test_counts_are_refused(server, path, body, words):
    response = server.client.post(path, json=body())
    assert problem(response) == (422, "over_limit")
    assert words in response.text


def test_a_spec_or_a_form_with_too_much_in_it_is_refused(server):
    wide = json.dumps({"features": dict.fromkeys(range(5001), 0)}).encode()
    assert "there are 5,001" in server.upload(**linear() | {"spec": wide}).text
    assert "100,000 items" in server.upload(**linear() | {"spec": json.dumps({"rules": [0] * 200_000}).encode()}).text
    assert "Too many files" in server.client.post("/v1/models/demo/jobs", files=[("records", b"")] * 4).text


def test_an_error_lists_a_thousand_short_faults_and_counts_the_rest(server):
    each = len(call(server, "demo", "decisions", {}).json()["errors"])
    refusal = call(server, "demo", "decisions", *[{}] * 1000).json()
    assert (len(refusal["errors"]), refusal["errors_left_out"]) == (1000, 1000 * each - 1000)
    refusal = call(server, "demo", "decisions", *[0] * 1000, references=[0] * 1000).json()
    assert (len(refusal["errors"]), refusal["errors_left_out"]) == (1000, 1000)
    assert len(call(server, "demo", "decisions", demo.APPLICANT | {"housing": "a" * 500_000}).content) < 3000


def test_a_job_in_json_keeps_every_record_in_order(server):
    records = [demo.APPLICANT | {"savings": index} for index in range(1500)]
    sent = server.client.post("/v1/models/demo/jobs", json={"records": records, "task": "predictions"})
    file = json.dumps({"records": records}, separators=(",", ":"), ensure_ascii=False).encode()
    again = server.client.post(
        "/v1/models/demo/jobs", files={"records": file}, data={"request": '{"task": "predictions"}'}
    )
    assert (again.json()["id"], again.json()["total"]) == (sent.json()["id"], 1500)


def test_stalled_bodies_hold_little_memory_and_no_other_call(server):
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    most = head(server, DECISIONS, 62 * MB) + b" " * (61 * MB)

    def stall(connection):
        with suppress(OSError):
            connection.sendall(most)

    with ThreadPoolExecutor(8) as threads, ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(8)]
        sending = [threads.submit(stall, connection) for connection in connections]
        wait_until(lambda: sum(one.done() for one in sending) >= 2)
        own = {"Authorization": f"Bearer {server.keys['heavy']}"}
        assert call(server, "demo", "predictions", demo.APPLICANT, headers=own).status_code == 200
        assert call(server, "demo", "predictions", *[demo.APPLICANT] * 1000).status_code == 200
        assert process.memory_info().rss - before < 200 * MB
        wait_until(lambda: sum(one.done() for one in sending) >= 3)  # A stalled body has given its share back.
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def test_silent_and_slow_connections_are_closed_and_an_idle_one_is_kept(server):
    health = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    body = json.dumps({"records": [demo.APPLICANT] * 1000, "baseline": {"records": [demo.APPLICANT] * 60}}).encode()
    deaf = connect(server, head(server, "/v1/models/demo/attributions", len(body)) + body)
    assert deaf.recv(12).endswith(b"200")
    idle = connect(server, health)
    silent = connect(server)
    in_headers = connect(server, health[:30])
    in_body = connect(server, head(server, DECISIONS, 1000) + b"{")
    with connect(server, head(server, DECISIONS, 1000)) as trickle:
        trickle.settimeout(0.2)
        with pytest.raises(ConnectionError):
            for _ in range(100):
                trickle.sendall(b" ")
                with suppress(TimeoutError):
                    trickle.recv(1000)
    assert until_closed(silent) == b""
    assert b"request_timeout" in until_closed(in_headers)
    assert b"request_timeout" in until_closed(in_body)
    process = psutil.Process(server.process.pid)
    wait_until(lambda: deaf.getsockname() not in [tuple(one.raddr) for one in process.net_connections()])
    assert not until_closed(deaf).endswith(b"}]}")
    idle.sendall(health.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n"))
    assert until_closed(idle).count(b"alive") == 2


def test_a_slow_but_steady_reader_gets_all_of_its_answer(server):
    body = json.dumps({"records": [demo.APPLICANT] * 1000, "baseline": {"records": [demo.APPLICANT] * 40}}).encode()
    request = head(server, "/v1/models/demo/attributions", len(body))[:-2] + b"Connection: close\r\n\r\n" + body
    reader = connect(server, request)
    received = len(reader.recv(1))
    started = time.monotonic()
    while (seconds := time.monotonic() - started) < 4:  # twice the server's patience
        time.sleep(0.01)
        received += len(reader.recv(max(1, int(seconds * 400_000) - received)))
    rest = until_closed(reader)
    assert (len(rest) > 4 * MB, rest[-3:]) == (True, b"}]}")


def test_unread_downloads_hold_no_more_than_the_budget(tmp_path):
    with serve(tmp_path, "--demo", ONNXPLAIN_IN_FLIGHT_MB=32) as server:
        records = [demo.APPLICANT | {"savings": index} for index in range(1200)]
        sent = server.client.post("/v1/models/demo/jobs", json={"records": records, "task": "attributions"})
        poll(server, sent.headers["location"])
        path = f"{sent.headers['location']}/results?format=jsonl"
        whole = server.client.get(path).content
        assert [json.loads(line)["row"] for line in whole.splitlines()] == list(range(1200))
        with ExitStack() as stack:
            request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            readers = [stack.enter_context(connect(server, request)) for _ in range(30)]
            wait_until(lambda: select.select(readers, [], [], 0)[0])
            wait_until(lambda: server.metric('onnxplain_queue_depth{pool="job_files"}') == 0)
            begun = select.select(readers, [], [], 0)[0]
            assert (len(begun) - 1) * len(whole) / 1200 * 1000 <= 32 * MB
            assert {reader.recv(12)[9:] for reader in begun} == {b"200"}
        assert server.client.get(path).content == whole


@pytest.mark.parametrize("headers", [b"a: b\r\n" * 300 + b"\r\n", b"a: " + b"b" * 40_000], ids=["many", "endless"])
def test_large_headers_are_refused(server, headers):
    assert status(server, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n" + headers) == 431


def test_healthz_answers_beside_more_silent_connections_than_there_are_descriptors(server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(connect(server))
        assert status(server, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n") == 200
