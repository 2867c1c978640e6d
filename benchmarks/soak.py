"""Load the compose file's topology, run as plain processes, while its parts are killed. Needs redis-server, no peers.

It takes ten minutes, or the seconds given as its argument.
"""

import io
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import yaml

from benchmarks.harness import Page, verdict
from benchmarks.load import load, request
from onnxplain import Explainer, demo
from onnxplain.contract.results import PER_CALL_FIELDS
from onnxplain.demo.applicants import draw_applicants
from tests.servers import ONNXPLAIN, Process, Redis, serve, wait_until

CONNECTIONS, PAUSE = 64, 0.1  # Job workers yield to requests, so the load leaves them some of the processor.
RECORDS, JOB_ROWS, KILL_SECONDS, MAX_GROWTH = 400, 10_000, 7, 0.1
COMPOSE = yaml.safe_load((Path(__file__).parents[1] / "docker" / "compose.yaml").read_text())["services"]


class Worker(Process):
    def __init__(self, folder, name, broker_url):
        variables = COMPOSE["worker"]["environment"] | {"ONNXPLAIN_BROKER_URL": broker_url}
        command = [ONNXPLAIN, *COMPOSE["worker"]["command"], "--data-dir", folder / "data"]
        super().__init__(command, folder / f"{name}.log", variables)

    def is_ready(self):
        return "worker_listening" in self.log.read_text()


def numbers(result):
    """What a result says, without what depends on the call or repeats its seed."""
    hidden = {*PER_CALL_FIELDS, "provenance"}
    if isinstance(result, dict):
        return {name: numbers(value) for name, value in result.items() if name not in hidden}
    return result


def ask(server, explainer, records, seconds):
    """Hold each answer against the same call in this process. A new seed misses the cache, and changes no number."""
    batches = {"attributions": explainer.attribute(records), "decisions": explainer.decide(records)}
    truth = {task: [numbers(one.model_dump(mode="json")) for one in batch] for task, batch in batches.items()}
    counts, draw = Counter(), random.Random(0)

    def requests():
        for number in itertools.count(1):
            task, at = "decisions" if number % 20 == 0 else "attributions", draw.randrange(len(records))
            body = {"records": [records[at]], "seed": draw.choice([0, number]), "references": [str(number)]}
            yield (task, at, str(number)), request(f"/v1/models/demo/{task}", body)

    def check(tag, status, body):
        task, at, reference = tag
        if status != 200:
            counts["refused"] += 1
            return
        (result,) = json.loads(body)["results"]
        right = (numbers(result), result["reference"]) == (truth[task][at], reference)
        counts["wrong" if not right else "cached" if result["cached"] else "computed"] += 1

    load(server.client.base_url.port, requests(), CONNECTIONS, seconds, check, PAUSE)
    return counts


def send_jobs(server, explainer, table, until):
    """Send one job after another. It is lost unless it ends with every row, each as this process computes it."""
    truth, counts, client = explainer.attribute(table), Counter(), server.client
    while time.monotonic() < until:
        options = json.dumps({"task": "attributions", "seed": counts.total()})
        sent = client.post(
            "/v1/models/demo/jobs", files={"records": table.write_csv().encode()}, data={"request": options}
        )
        url, deadline = sent.raise_for_status().headers["location"], time.monotonic() + 300
        while (state := client.get(url).json()["state"]) in ("queued", "running") and time.monotonic() < deadline:
            time.sleep(0.5)
        whole = state == "done"
        if whole:
            rows = pl.read_parquet(io.BytesIO(client.get(f"{url}/results?format=parquet").content))
            whole = np.array_equal(rows.select(f"attribution.{name}" for name in truth.players), truth.values)
        counts["done" if whole else "lost"] += 1
        client.delete(url)
    return counts


def interactive_workers(server):
    """The oldest first."""
    children = psutil.Process(server.process.pid).children()
    return sorted((child for child in children if child.nice() < 19), key=psutil.Process.create_time)


def restart(process):
    process.kill()
    time.sleep(2)
    process.start()


def kill_in_turn(server, redis, workers, until):
    """Spare one worker of each kind, so that its memory can be watched throughout."""
    kills = {
        "an interactive worker": lambda: interactive_workers(server)[-1].kill(),
        "Redis": lambda: restart(redis),
        "a job worker": lambda: restart(workers[1]),
    }
    counts = Counter()
    for name in itertools.cycle(kills):
        time.sleep(KILL_SECONDS)
        if time.monotonic() > until:
            break
        kills[name]()
        counts[name] += 1
    return counts


def watch_memory(processes, until):
    readings = defaultdict(list)
    while time.monotonic() < until:
        for name, family in processes.items():
            with suppress(psutil.NoSuchProcess):
                readings[name].append(sum(process.memory_info().rss for process in family()) / 2**20)
        time.sleep(1)
    return readings


def memory_row(name, readings):
    _, second, _, last = map(statistics.median, np.array_split(readings, 4))
    return [name, f"{second:.0f} MiB", f"{last:.0f} MiB", verdict(last <= second * (1 + MAX_GROWTH))]


def main(folder, seconds):
    explainer, table = Explainer(*demo.build()), draw_applicants(JOB_ROWS)[0]
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(folder, *COMPOSE["redis"]["command"][1:]))
        broker_url = redis.url.removesuffix("0") + "1"
        urls = ["--redis-url", redis.url, "--broker-url", broker_url]
        server = stack.enter_context(serve(folder, "--demo", "--workers", 2, *urls))
        workers = [stack.enter_context(Worker(folder, name, broker_url)) for name in ("spared", "killed")]
        wait_until(lambda: server.log.read_text().count("worker_started") == 2)
        api, spared = psutil.Process(server.process.pid), psutil.Process(workers[0].process.pid)
        oldest = interactive_workers(server)[0]
        watched = {
            "The API": lambda: [api],
            "An interactive worker": lambda: [oldest],
            "A job worker": lambda: [spared, *spared.children()],
        }
        threads, until = stack.enter_context(ThreadPoolExecutor()), time.monotonic() + seconds
        beside = [
            threads.submit(send_jobs, server, Explainer(*demo.build()), table, until),
            threads.submit(kill_in_turn, server, redis, workers, until),
            threads.submit(watch_memory, watched, until),
        ]
        answers = ask(server, explainer, table.head(RECORDS).to_dicts(), seconds)
        jobs, kills, memory = (task.result() for task in beside)

    page = Page("soak", "Soak", ["fastapi", "celery", "redis"])
    page.text(
        f"{seconds} s of attributions and decisions on the demo, over {CONNECTIONS} connections that each rest "
        f"{PAUSE} s between requests, beside jobs of {JOB_ROWS:,} rows. Every answer and job's row is compared with "
        "`Explainer`'s. Killed with SIGKILL along the way: "
        + ", ".join(f"{name} {count} times" for name, count in kills.items())
        + "."
    )
    page.table(
        ["Outcome", "Count", "Target"],
        [
            ["Right answers, computed", f"{answers['computed']:,}", ""],
            ["Right answers, from Redis", f"{answers['cached']:,}", ""],
            ["Wrong answers", answers["wrong"], f"none: {verdict(not answers['wrong'])}"],
            ["Errors", answers["refused"], f"none: {verdict(not answers['refused'])}"],
            ["Jobs done and right", jobs["done"], ""],
            ["Jobs lost or wrong", jobs["lost"], f"none: {verdict(not jobs['lost'])}"],
        ],
    )
    header = ["Resident memory", "Second quarter", "Last quarter", f"Growth under {MAX_GROWTH:.0%}"]
    page.table(header, [memory_row(*entry) for entry in memory.items()])
    page.save()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 600)
