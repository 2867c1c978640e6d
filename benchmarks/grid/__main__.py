"""Every task through every interface, beside its fastest peer. Needs all the peers but OCEAN.

`python -m benchmarks.grid [MODEL_OR_TASK ...]` runs a part, and replaces its rows in the page. Making the models takes
minutes, so ONNXPLAIN_GRID_MODELS may name a folder to keep them in.
"""

import contextlib
import http.client
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import joblib
import polars as pl

from benchmarks.grid import models
from benchmarks.grid.peers import Case, peers_for
from benchmarks.harness import Page, duration, one_core, timed
from onnxplain import Explainer
from onnxplain.aggregate.importance import importance
from onnxplain.audit import audit
from onnxplain.contract.methods import METHOD_NAMES
from onnxplain.contract.tasks import TASKS
from tests.server.jobs import client
from tests.servers import ONNXPLAIN, Server, serve

SIZES = (1, 1_000, 100_000)
SECONDS = 1.0  # of work in one timing, beyond which a size is projected from fewer records
EXACT_SECONDS = 6.0  # the same, for our Shapley values and predictions
STUDY_ROWS = {"importance": 1_000, "audit": 100}
ADVICE = ("counterfactuals", "decisions")
FILES = ("model.onnx", "background.csv", "spec.json")
LARGE_MODELS = list(models.MODELS)[5:]


class Time(NamedTuple):
    seconds: float
    projected: bool = False

    def __str__(self):
        if self.seconds >= 100:
            return f"{'≈' * self.projected}{self.seconds / 60:,.0f} min"
        return "≈" * self.projected + duration(self.seconds)


def in_process(run, records, most_seconds):
    """Return the time at each size, and the time that each further record takes."""
    first = timed(run, records[:1])[0]
    singles = [records[at : at + 1] for at in range(1, 1 + min(50, int(SECONDS / 2 / first) + 3 * (first < 1.5)))]
    runs = {1: statistics.median([timed(run, one)[0] for one in singles] or [first])}
    size, each = 1, runs[1]
    while size < len(records):
        affordable = int(max(most_seconds, runs[1]) / each)
        if size > 1 and affordable < 2 * size and affordable < next(s for s in SIZES if s > size):
            break
        smaller, size = size, min(max(affordable, 4), next(s for s in SIZES if s > size), len(records))
        runs[size] = timed(run, records[:size])[0]
        each = max(runs[size] - runs[smaller], runs[size] / 1_000) / (size - smaller)
    return {s: Time(runs[s]) if s in runs else Time(runs[size] + each * (s - size), True) for s in SIZES}, each


def through(run, records, sizes, each, most_seconds, repeats=1):
    """Time an interface, where `run` prepares the records and returns the seconds. Each call gets new records."""
    taken, affordable = 0, max(4, min(int(most_seconds / each), len(records)))

    @cache
    def measured(count):
        nonlocal taken
        starts = range(taken, taken := taken + (min(repeats, int(SECONDS / each) + 1) if count == 1 else count), count)
        return statistics.median(run(records[at if count <= SIZES[1] else 0 :][:count]) for at in starts)

    def projected(size):
        """By the line through two sizes, so that what a run costs once is not multiplied."""
        few = affordable // 4
        further = (measured(affordable) - measured(few)) / (affordable - few)
        return Time(measured(affordable) + max(further, each) * (size - affordable), True)

    return {size: Time(measured(size)) if size <= affordable else projected(size) for size in sizes}


def post(server, path, fields, frame):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    connection.connect()
    body = json.dumps(fields | {"records": frame.to_dict("records")}).encode()

    def ask():
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()

    seconds, (status, answer) = timed(ask)
    assert status == 200 and b'"cached":true' not in answer, answer[:500]
    return seconds


def job(server, model_id, request, frame):
    file = pl.DataFrame(frame.to_dict("list")).write_csv().encode()

    def run():
        path = client.start(server, model_id, file, **request)
        finished = client.poll(server, path, seconds=600)
        assert (finished["state"], finished["failed"]) == ("done", 0), finished
        ending = "summary" if request["task"] in STUDY_ROWS else "results?format=parquet"
        server.client.get(f"{path}/{ending}").raise_for_status()

    return timed(run)[0]


def command(words, folder, frame):
    """`words` holds RECORDS where the file's name goes."""
    frame.to_csv(folder / "records.csv", index=False)
    words = [str(folder / "records.csv" if word == "RECORDS" else word) for word in words]
    seconds, ended = timed(subprocess.run, words, capture_output=True, text=True)
    assert ended.returncode in (0, 3, 4) if "audit" in words else ended.returncode == 0, ended.stderr[-2_000:]
    return seconds


def ours(server, model_id, explainer, folder, task, records):
    request = {"task": "attributions", "method": {"name": task}} if task in METHOD_NAMES else {"task": task}
    fields = {name: value for name, value in request.items() if name != "task"}
    files = ["--background", folder / "background.csv", "--spec", folder / "spec.json"]
    if task in STUDY_ROWS:
        request["label"] = "label"
    output = folder / ("out.json" if task in STUDY_ROWS else "out.csv")
    verb = "audit" if task == "audit" else "explain"
    words = [ONNXPLAIN, verb, folder / "model.onnx", "RECORDS", *files, "--request", json.dumps(request)]
    by_job, by_command = partial(job, server, model_id, request), partial(command, [*words, "-o", output], folder)
    if task in STUDY_ROWS:
        size, study = (
            STUDY_ROWS[task],
            partial({"audit": audit, "importance": importance}[task], explainer, label="label"),
        )
        study(records[:4])  # loads the kernels
        runs = {"Python": lambda frame: timed(study, frame)[0], "Job": by_job, "Command": by_command}
        return {interface: {size: Time(run(records[:size]))} for interface, run in runs.items()}
    options, most = TASKS[request["task"]].options(**fields), seconds_for(explainer, task)
    spare = Explainer(*(folder / name for name in FILES))
    spare.run(options, records[: 8 if most == EXACT_SECONDS else 1])  # loads the kernels
    python, each = in_process(partial(explainer.run, options), records, most)
    by_http = partial(post, server, f"/v1/models/{model_id}/{request['task']}", fields)
    return {
        "Python": python,
        "HTTP": through(by_http, records, SIZES[:2], each, most, 30),
        "Job": through(by_job, records, SIZES[1:], each, most),
        "Command": through(by_command, records, SIZES, each, most),
    }


def seconds_for(explainer, task):
    if task == "predictions" or (task == "shapley" and explainer.info.structure == "trees"):
        return EXACT_SECONDS
    return 2 * SECONDS if task in ADVICE else SECONDS  # records differ widely in how long their search takes


def theirs(plain, name, folder, task, records):
    """Return, by interface and size, the fastest peer's time and name."""
    measured = {}
    for peer, build in peers_for(name, task).items():
        if peer == "woodelf" and name == "deep forest":
            continue
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            run = build(Case(folder))
            if task in STUDY_ROWS:
                measured[peer] = {STUDY_ROWS[task]: Time(timed(run, records[: STUDY_ROWS[task]])[0])}, 0
            elif peer == "woodelf":  # it has a long set-up in each call, so only large sizes show its rate
                measured[peer] = woodelf_times(run, records)
            else:
                measured[peer] = in_process(run, records, SECONDS)
    found = {interface: {} for interface in ("Python", "HTTP", "Job", "Command")}
    for peer, (times, each) in measured.items():
        sizes = [size for size in times if times[size] == min(other[size] for other, _ in measured.values())]
        words = [sys.executable, "-m", "benchmarks.grid.peers", "script", folder, name, task, peer, "RECORDS"]
        by_script = partial(command, [*words, folder / "out.csv"], folder)
        by_http = partial(post, plain, "/explain", {"peer": [str(folder), name, task, peer]})
        own = {"Python": {size: times[size] for size in sizes}}
        own["Job"] = own["Python"]
        if task in STUDY_ROWS:
            own["Command"] = {size: Time(by_script(records[:size])) for size in sizes}
        elif sizes:
            own["Command"] = with_overhead(by_script, records, times, sizes)
            if sizes[0] < SIZES[2]:
                by_http(records[:1])
                own["HTTP"] = with_overhead(by_http, records, times, sizes, repeats=int(SECONDS / 4 / each) % 30)
        for interface, by_size in own.items():
            found[interface] |= {size: (time, peer) for size, time in by_size.items()}
    return found


def woodelf_times(run, records):
    few, many = (timed(run, records[:size])[0] for size in SIZES[1:])
    return dict(zip(SIZES, (Time(few, True), Time(few), Time(many)), strict=True)), many / SIZES[2]


def with_overhead(run, records, times, sizes, repeats=0):
    """Time a peer's interface where that is quick, and otherwise add its cost for one record to the time in process."""
    one = statistics.median(run(records[at : at + 1]) for at in range(repeats + 1))
    slow = {size: Time(max(one - times[1].seconds, 0) + times[size].seconds, True) for size in sizes}
    quick = {size: Time(run(records[:size])) for size in sizes if size > 1 and times[size].seconds < SECONDS}
    return slow | quick | ({1: Time(one)} if 1 in sizes else {})


class PlainService(Server):
    def __init__(self, folder):
        super().__init__(folder, (), {})
        self.command = [sys.executable, "-m", "benchmarks.grid.peers", "serve", self.url.rpartition(":")[2]]


def rows_of(name, folder, server, plain, chosen_tasks):
    files = {file.partition(".")[0]: folder / file for file in FILES}
    model_id = server.upload(**files).raise_for_status().json()["id"]
    explainer, case = Explainer(*files.values()), Case(folder)
    labelled = joblib.load(folder / "records.joblib")
    records = labelled.drop(columns="label")
    declined = records[case.risk(case.array(records)) >= 0.5]
    job(server, model_id, {"task": "predictions"}, records[-8:])  # starts the jobs' worker
    bare = in_process(case.risk, case.array(records), EXACT_SECONDS)[0]
    tasks = ["predictions", *explainer.info.methods, "counterfactuals", "decisions", *STUDY_ROWS]
    for task in ["shapley", "decisions"] if name in LARGE_MODELS else tasks:
        if chosen_tasks and task not in chosen_tasks:
            continue
        given = labelled if task in STUDY_ROWS else declined if task in ADVICE else records
        own, peers = ours(server, model_id, explainer, folder, task, given), theirs(plain, name, folder, task, given)
        for size in own["Command"]:
            cells = [cell(own.get(interface, {}).get(size), peers[interface].get(size), task) for interface in peers]
            peer = peers["Python"].get(size, (None, "none"))[1]
            row = [name, task, f"{size:,}", bare.get(size, ""), peer, *cells]
            print(*row, sep=" | ", file=sys.stderr, flush=True)
            yield row


def cell(own, peer, task):
    if own is None or peer is None:
        return own or ""
    ratio = peer[0].seconds / own.seconds
    shown = f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
    return f"{own} / {peer[0]}: {f'**{shown}**' if ratio < 2 and task != 'predictions' else shown}"


def with_saved_rows(page, rows):
    lines = page.path.read_text().splitlines() if page.path.exists() else []
    saved = [[text.strip() for text in line.split("|")[1:-1]] for line in lines if line.startswith("|")][2:]
    return list({tuple(row[:3]): row for row in saved + rows}.values())


def main(chosen):
    warnings.simplefilter("ignore")
    page = Page(
        "grid", "Every task through every interface", ["shap", "shapiq", "woodelf-explainer", "captum", "dice-ml"]
    )
    page.text((Path(__file__).parent / "method.md").read_text().strip())
    rows = []
    with one_core(), tempfile.TemporaryDirectory() as scratch:
        kept = Path(os.environ.get("ONNXPLAIN_GRID_MODELS", scratch))
        with serve(Path(scratch)) as server, PlainService(Path(scratch)) as plain:
            for name in [name for name in models.MODELS if name in chosen] or models.MODELS:
                if not (kept / name).exists():
                    models.save(name, kept / name)
                rows += rows_of(name, kept / name, server, plain, set(chosen) - set(models.MODELS))
    if chosen:
        rows = with_saved_rows(page, rows)
    page.table(["Model", "Task", "Records", "onnxruntime", "Peer", "Python", "HTTP", "Job", "Command"], rows)
    compared = [text for row in rows if row[1] != "predictions" for text in row[5:] if "×" in str(text)]
    page.text(f"{sum('**' in text for text in compared)} of {len(compared)} comparisons are under 2×.")
    page.save()


if __name__ == "__main__":
    main(sys.argv[1:])
