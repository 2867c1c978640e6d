"""Requests a second, and the waits at start and after an upload."""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.harness import Page, background, duration, taiwan_records, timed, verdict, zoo
from benchmarks.load import load, request
from tests.servers import Process, free_port, serve

CONNECTIONS, SECONDS, ROUNDS = 16, 2, 5


class Plain(Process):
    def __init__(self, folder, factory, workers):
        self.port = free_port()
        command = [sys.executable, "-m", "uvicorn", f"benchmarks.plain_services:{factory}", "--factory"]
        command += ["--port", self.port, "--workers", workers, "--no-access-log"]
        super().__init__(command, folder / f"{factory}.log", {"ONNXPLAIN_ZOO": zoo()})
        self.workers = workers

    def is_ready(self):
        started = self.log.read_text().count("startup complete") == self.workers
        return started and httpx.get(f"http://127.0.0.1:{self.port}/docs", trust_env=False).is_success

    def kill(self):
        self.process.terminate()  # uvicorn's workers would outlive a SIGKILL
        self.process.wait()


def rate(port, requests, must_hold=b""):
    def check(_, status, body):
        assert status == 200 and must_hold in body[:100], body

    return load(port, zip(itertools.repeat(None), requests), CONNECTIONS, SECONDS, check)


def upload(server, name, rows=None):
    files = {"model": zoo() / name / "model.onnx", "spec": zoo() / name / "spec.json"}
    server.upload(name, background=background(name, rows).write_csv().encode(), **files).raise_for_status()


def first_explanation(server, name, record):
    upload(server, name)
    server.client.post(f"/v1/models/{name}/attributions", json={"records": [record]}).raise_for_status()


def compare(name, ours, theirs, peer, target):
    """Alternate the two, so that a busy moment on the machine falls on both."""
    our, their = map(statistics.median, zip(*[(ours(), theirs()) for _ in range(ROUNDS)], strict=True))
    return [
        name,
        f"{our:,.0f}",
        peer,
        f"{their:,.0f}",
        f"{our / their:.2f}×",
        f"{target}×: {verdict(our >= target * their)}",
    ]


def main(folder):
    page = Page("serving", "Serving", ["fastapi", "uvicorn", "shap"])
    records, path = taiwan_records(60_000).unique(maintain_order=True).to_dicts(), "/v1/models/taiwan_xgb/attributions"
    ours, theirs = ([request(url, {"records": [record]}) for record in records] for url in (path, "/explain"))
    with serve(folder, "--workers", 2) as server:
        time.sleep(5)  # for the second worker
        waits = [
            (f"Upload to first explanation, {name}", timed(first_explanation, server, name, records[0])[0], 2)
            for name in ("taiwan_xgb", "taiwan_lgbm", "taiwan_catboost")
        ]
        upload(server, "taiwan_xgb", 100)
        port, fresh = server.client.base_url.port, iter(ours)
        with Plain(folder, "around_shap", 2) as plain:
            uncached = compare(
                "Uncached",
                lambda: rate(port, fresh, b'"cached":false'),
                lambda: rate(plain.port, iter(theirs)),
                "FastAPI around shap, 2 processes",
                10,
            )
        with Plain(folder, "empty", 1) as plain:
            hits = compare(
                "Cache hits",
                lambda: rate(port, itertools.cycle(ours[:100]), b'"cached":true'),
                lambda: rate(plain.port, itertools.cycle(theirs[:100])),
                "An empty FastAPI route, 1 process",
                0.5,
            )
        restarts = []
        for _ in range(3):
            server.kill()
            restarts.append(timed(server.start)[0])
        waits.append(("Restart to ready", statistics.median(restarts), 3))
    page.text(
        f"One record a request on taiwan_xgb with 100 background rows, over {CONNECTIONS} connections from a client on "
        f"the same cores; the median of {ROUNDS} rounds of {SECONDS} s. onnxplain has two workers and its in-process "
        "cache, and logs and measures each request; the peers log nothing."
    )
    page.table(["Requests a second", "onnxplain", "Peer", "Its rate", "Ratio", "Target"], [uncached, hits])
    page.text("Uploads have the whole background. The kernels are already compiled, as they are after a first start.")
    page.table(
        ["Wait", "Time", "Target"],
        [[name, duration(seconds), f"{most} s: {verdict(seconds <= most)}"] for name, seconds, most in waits],
    )
    page.save()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
