"""Load the service beside a hostile neighbour, while its parts are killed and its store and database fail.

Needs redis-server, minio and PostgreSQL, and no peers. It takes six minutes, or the seconds given as its argument.
"""

import os
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.floods import FLOODS, upload_models
from benchmarks.harness import Page, verdict
from benchmarks.soak.callers import CONNECTIONS, JOB_ROWS, RECORDS, ROUNDS, Frontend, flood_in_turn
from benchmarks.soak.site import CALM_SECONDS, OUTAGE_SECONDS, SILENCE_SECONDS, inflict_faults, running_site

MAX_GROWTH = 0.1
RETAINERS = 3


def watch_memory(site, until):
    """Return each kind of process's resident MiB, second by second."""
    api = psutil.Process(site.server.process.pid)
    spared = psutil.Process(site.spared_worker.process.pid)
    families = {
        "The API": lambda: [api],
        "The oldest interactive worker": lambda: site.interactive_workers()[:1],
        "The job worker that is never killed, with its child": lambda: [spared, *spared.children()],
    }
    readings = defaultdict(list)
    while time.monotonic() < until:
        for name, family in families.items():
            with suppress(psutil.NoSuchProcess):
                readings[name].append(sum(process.memory_info().rss for process in family()) / 2**20)
        time.sleep(1)
    return readings


def memory_row(name, readings):
    """The first round warms each process up."""
    medians = [statistics.median(part) for part in np.array_split(readings, ROUNDS)]
    is_flat = medians[-1] <= medians[1] * (1 + MAX_GROWTH)
    return [name, *(f"{size:.0f} MiB" for size in [*medians, max(readings)]), verdict(is_flat)]


def by_status(counts):
    return ", ".join(f"{count:,} × {status or 'none'}" for status, count in sorted(counts.items())) or "0"


def outcome_rows(frontend, neighbour):
    counts = frontend.counts
    refusals = frontend.refusals
    others = sum((statuses for kind, statuses in refusals.items() if kind != "plain"), Counter())

    def counted(name, key):
        return [name, f"{counts[key]:,}", ""]

    def forbidden(name, key):
        return [name, f"{counts[key]:,}", f"none: {verdict(not counts[key])}"]

    return [
        counted("Right answers, computed", "computed"),
        counted("Right answers, from Redis", "cached"),
        counted("Right answers to retaining calls", "retained"),
        forbidden("Wrong answers", "wrong"),
        [
            "Refusals of calls that retain nothing",
            by_status(refusals["plain"]),
            f"none: {verdict(not refusals['plain'])}",
        ],
        [
            "Refusals of retaining calls and jobs' calls",
            by_status(others),
            f"only 503: {verdict(set(others) <= {503})}",
        ],
        counted("Jobs done and right", "jobs"),
        counted("Retaining jobs done and right", "retaining jobs"),
        forbidden("Jobs lost or wrong", "lost jobs"),
        counted("Acknowledged retentions, found and right at the end", "kept"),
        forbidden("Retentions lost or wrong", "lost retentions"),
        forbidden("Retentions duplicated, or never acknowledged", "surplus retentions"),
        [
            "The neighbour's answers, whose numbers are not checked",
            by_status(neighbour),
            f"no 500: {verdict(not neighbour[500])}",
        ],
    ]


def main(folder, seconds):
    with running_site(folder) as site, ThreadPoolExecutor(RETAINERS + 5) as threads:
        upload_models(site.server)
        frontend = Frontend(site)
        frontend.warm_up()
        until = time.monotonic() + seconds
        faults = threads.submit(inflict_faults, site, until)
        floods = threads.submit(flood_in_turn, site, seconds)
        memory = threads.submit(watch_memory, site, until)
        callers = [threads.submit(frontend.send_jobs, until, retains=retains) for retains in (False, True)]
        callers += [threads.submit(frontend.retain, f"call-{number}", until) for number in range(RETAINERS)]
        frontend.ask(seconds)
        for task in [faults, floods, *callers]:
            task.result()
        frontend.audit_retentions()

    page = Page("soak", "Soak", ["fastapi", "celery", "redis", "obstore", "psycopg"])
    page.text(
        f"{seconds} s of one API with two workers and their spares, two Celery workers, Redis, MinIO and PostgreSQL. "
        "It measures no speed, so the machine may be shared with other work. "
        f"Its load average was {os.getloadavg()[1]:.0f} over the last five minutes."
    )
    page.text(
        f"The frontend's key asks for the demo's attributions and decisions over {CONNECTIONS} connections, and "
        f"retains decisions with an `Idempotency-Key` over {RETAINERS} more. It also sends jobs of {JOB_ROWS:,} rows, "
        f"and retaining jobs of {RECORDS}. It repeats a retaining call or a job's call that is refused. Every answer, "
        "job's row and retained result is compared with `Explainer`'s."
    )
    page.text(
        f"Another key sends the {len(FLOODS)} floods of `benchmarks/floods.py` in turn, with a rest after each: "
        f"{floods.result().count} floods in {ROUNDS} rounds. It cancels its own jobs, which would take hours."
    )
    page.table(["Outcome", "Count", "Target"], outcome_rows(frontend, floods.result().answers))
    page.text(
        f"Faults come one at a time, {CALM_SECONDS} s apart. A kill is SIGKILL, a silence lasts {SILENCE_SECONDS} s, "
        f"and any other outage {OUTAGE_SECONDS} s."
    )
    page.table(
        ["Fault", "Times", "Errors injected"],
        [[name, count, site.injected.get(name, "")] for name, count in faults.result().items()],
    )
    page.text(
        "Resident memory is each round's median. The service replaces a worker whose long work is abandoned, so only "
        "the API and the Celery process are sure to last the whole run."
    )
    rounds = [f"Round {number + 1}" for number in range(ROUNDS)]
    header = ["Process", *rounds, "Highest reading", f"Growth after round 2 under {MAX_GROWTH:.0%}"]
    page.table(header, [memory_row(*entry) for entry in memory.result().items()])
    page.save()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 360)
