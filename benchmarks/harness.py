"""What the benchmarks share: the zoo, timing, and the results page that each one writes."""

import os
import platform
import statistics
import threading
import time
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import polars as pl
import psutil

RESULTS = Path(__file__).parent / "results"


def zoo():
    if "ONNXPLAIN_ZOO" not in os.environ:
        raise SystemExit("Set ONNXPLAIN_ZOO to the folder of exported models: see benchmarks/README.md.")
    return Path(os.environ["ONNXPLAIN_ZOO"])


def background(name, rows=None):
    frame = pl.read_csv(zoo() / name / "background.csv", infer_schema_length=None)
    return frame if rows is None else frame.head(rows)


def explainer(name, background_rows=None, spec="spec.json"):
    from onnxplain import Explainer

    return Explainer(zoo() / name / "model.onnx", background(name, background_rows), zoo() / name / spec)


def taiwan_records(count, seed=0):
    """Applicants from the Taiwan data set, shuffled; past its 30,000 rows, repeated with their amounts jittered."""
    import numpy as np

    frame = pl.read_csv(zoo().parent / "data" / "taiwan_numeric.csv", infer_schema_length=None)
    random, amounts = np.random.default_rng(seed), [name for name in frame.columns if "AMT" in name]
    picked = frame[np.resize(random.permutation(len(frame)), count)].select(frame.columns[:-1])
    jitter = np.where(np.arange(count)[:, None] < len(frame), 1, random.uniform(0.8, 1.2, (count, len(amounts))))
    return picked.with_columns((pl.col(name) * jitter[:, at]).round() for at, name in enumerate(amounts))


def timed(function, *arguments, **options):
    """Return the seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def median_seconds(function, inputs):
    return statistics.median(timed(function, item)[0] for item in inputs)


@contextmanager
def one_core():
    """Hold this process's threads, and the processes that it starts, to one core."""
    cores = os.sched_getaffinity(0)

    def pin(allowed):
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), allowed)

    pin({max(cores)})
    try:
        yield
    finally:
        pin(cores)


@contextmanager
def peak_memory(server):
    """Yield a list of the summed resident sizes of a server's processes, which grows until the block ends."""
    api, sizes, ended = psutil.Process(server.process.pid), [], threading.Event()
    processes = [api, *api.children()]

    def watch():
        while not ended.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                sizes.append(sum((memory := each.memory_info()).rss - memory.shared for each in processes))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield sizes
    finally:
        ended.set()
        watcher.join()


def duration(seconds):
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def verdict(met):
    return "met" if met else "**missed**"


class Page:
    """A results page. It is printed as it grows, and `save` replaces results/TOPIC.md."""

    def __init__(self, topic, title, libraries=()):
        self.path, self.parts = RESULTS / f"{topic}.md", []
        cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
        versions = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "numba", *libraries))
        self.text(f"# {title}")
        self.text(
            f"Written by `python -m benchmarks.{topic}` on {os.cpu_count()} cores of {cpu.split(': ')[1]}, "
            f"with Python {platform.python_version()}, {versions}."
        )

    def text(self, text):
        self.parts.append(text)
        print(text, end="\n\n", flush=True)

    def table(self, header, rows):
        self.text("\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows]))

    def save(self):
        RESULTS.mkdir(exist_ok=True)
        self.path.write_text("\n\n".join(self.parts) + "\n")
