"""Tree interactions beside shapiq and woodelf. Needs those two."""

import itertools
import json
import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import shapiq
from woodelf import WoodelfExplainer

from benchmarks import harness
from benchmarks.harness import Page, duration, median_seconds, timed, verdict
from benchmarks.shapley import BACKGROUND_ROWS, TREE_MODELS, native_model
from tests.servers import serve

BATCH = 1_000
PAIRS = {"name": "shapley", "interactions": True}


def upload(server, name):
    folder, background = harness.zoo() / name, harness.background(name, BACKGROUND_ROWS).write_csv().encode()
    server.upload(
        name, model=folder / "model.onnx", spec=folder / "spec.json", background=background
    ).raise_for_status()


def round_trip(server, name, method, records):
    """Return the median seconds of an uncached request for one record."""

    def ask(record):
        answer = server.client.post(f"/v1/models/{name}/attributions", json={"records": [record], "method": method})
        assert not json.loads(answer.content)["results"][0]["cached"]

    return median_seconds(ask, records.unique(maintain_order=True).to_dicts())


def interactions(page, server):
    records = harness.taiwan_records(BATCH, seed=3)
    rows, single, batches = records.to_numpy().astype(float), [], []
    pairs = list(itertools.combinations(range(rows.shape[1]), 2))
    for name in TREE_MODELS:
        native, background = native_model(name), harness.background(name, BACKGROUND_ROWS).to_numpy().astype(float)
        by_shapiq = shapiq.TreeExplainer(
            native, mode="interventional", reference_dataset=background, backend="shapiq", max_order=2, index="SII"
        )
        runs = [timed(by_shapiq.explain, row) for row in rows[:100]]
        shapiq_seconds = statistics.median(seconds for seconds, _ in runs)
        frames = [pd.DataFrame(table, columns=records.columns) for table in (background, rows)]
        woodelf = WoodelfExplainer(native, frames[0])
        # Its second call reuses what it worked out for the background.
        first, one, later = (
            timed(woodelf.shap_interaction_values, frame, verbose=False)[0]
            for frame in (frames[1], frames[1][:1], frames[1])
        )
        harness.explainer(name, 10).attribute(rows[:16], method=PAIRS)  # loads the compiled kernels
        explainer = harness.explainer(name, BACKGROUND_ROWS)
        seconds, batch = timed(explainer.attribute, rows, method=PAIRS)
        gap = np.abs(batch.estimate.interactions[:100] - [[found[pair] for pair in pairs] for _, found in runs]).max()
        fresh = harness.explainer(name, BACKGROUND_ROWS)  # so that it remembers nothing of these records
        alone = median_seconds(lambda row, ours=fresh: ours.attribute(row, method=PAIRS)[0], rows[:100])
        trip = round_trip(server, name, PAIRS, records[:100])
        ratio = min(shapiq_seconds, one) / alone
        single.append([name, *map(duration, (alone, trip, shapiq_seconds, one)), f"{ratio:.1f}×", verdict(ratio >= 2)])
        theirs = shapiq_seconds * BATCH, min(first, later)
        ratio = min(theirs) / seconds
        batches.append([name, *map(duration, (seconds, *theirs)), f"{ratio:.1f}×", verdict(ratio >= 2), f"{gap:.0e}"])
    page.text("## One record")
    page.text("Medians. The ratio sets our call in process, with its whole result, against the faster peer's.")
    page.table(["Model", "Ours, Python", "Ours, HTTP", "shapiq", "woodelf", "Ratio", "Target 2×"], single)
    page.text(f"## {BATCH:,} records")
    page.text(
        "Ours is the first call on a freshly loaded model, with the values too. woodelf's is the better of a first and "
        "a later call, and shapiq's is scaled from 100 records."
    )
    page.table(["Model", "Ours", "shapiq", "woodelf", "Ratio", "Target 2×", "Largest gap from shapiq"], batches)


def main():
    warnings.simplefilter("ignore")
    page = Page("interactions", "Interactions", ["shapiq", "woodelf-explainer"])
    page.text(f"Everything runs on one core, with the first {BACKGROUND_ROWS} background rows.")
    with harness.one_core(), tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as server:
        for name in TREE_MODELS:
            upload(server, name)
        interactions(page, server)
    page.save()


if __name__ == "__main__":
    main()
