"""Exact tree values with ten times the trees, features, background or records. It needs XGBoost, and no peer."""

import multiprocessing
import re
from pathlib import Path

from benchmarks.grid.models import applicants, boosted
from benchmarks.harness import Page, duration, one_core, timed, verdict
from onnxplain import Explainer, demo

BASE = {"trees": 100, "features": 30, "background": 1_000, "records": 10_000}
TRAINING_ROWS, MAX_GROWTH = 10_000, 12


def peak_mib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(graph, background, rows):
    """Run in a new process, so that its peak memory is its own."""
    Explainer(*demo.build()).attribute([demo.APPLICANT] * 32)  # loads the kernels
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_mib()
    loading, explainer = timed(Explainer, graph, background)
    return loading, timed(explainer.attribute, rows)[0], peak_mib() - before


def run(trees, features, background, records):
    frame, risk = applicants(TRAINING_ROWS + records, features)
    graph = boosted(frame[:TRAINING_ROWS], risk[:TRAINING_ROWS], trees)[1].SerializeToString()
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(measure, (graph, frame[:background], frame[TRAINING_ROWS:].to_numpy(float)))


def main():
    page = Page("scaling", "Scaling", ["xgboost-cpu"])
    with one_core():
        runs = {"The base": run(**BASE)} | {f"10× the {name}": run(**BASE | {name: 10 * n}) for name, n in BASE.items()}
    page.text(
        f"XGBoost of depth 6 on synthetic applicants, on one core. The base has {BASE['trees']} trees, "
        f"{BASE['features']} features, {BASE['background']:,} background rows and {BASE['records']:,} records. "
        "Explaining is the first call of `Explainer.attribute`, with the work on the background. Memory is the rise in "
        "the peak over loading and explaining. The algorithm is at most linear in each, so the target is "
        f"{MAX_GROWTH}× or less."
    )
    table = []
    for name, figures in runs.items():
        growths = [figure / base for figure, base in zip(figures, runs["The base"], strict=True)]
        shown = [*map(duration, figures[:2]), f"{figures[2]:,.0f} MiB"]
        cells = [f"{text} ({growth:.1f}×)" for text, growth in zip(shown, growths, strict=True)]
        table.append([name, *cells, verdict(max(growths) <= MAX_GROWTH)] if table else [name, *shown, ""])
    page.table(["Case", "Loading", "Explaining", "Memory", "Target"], table)
    page.save()


if __name__ == "__main__":
    main()
