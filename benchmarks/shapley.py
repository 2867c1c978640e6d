"""Shapley values beside shap, shapiq and woodelf."""

import http.client
import json
import tempfile
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import shap
import shapiq
import xgboost
from woodelf import WoodelfExplainer

from benchmarks import harness
from benchmarks.harness import Page, duration, median_seconds, timed, verdict
from tests.servers import serve

TREE_MODELS = ("taiwan_xgb", "taiwan_lgbm")
BACKGROUND_ROWS, BATCH = 100, 10_000


def native_model(name):
    if name == "taiwan_lgbm":
        return lightgbm.Booster(model_file=harness.zoo() / name / "native.txt")
    model = xgboost.XGBClassifier(n_jobs=1)
    model.load_model(harness.zoo() / name / "native.ubj")
    return model


def round_trips(server, name, records):
    """Time uncached requests on one connection, from writing the JSON to having read the answer's."""
    folder = harness.zoo() / name
    background = harness.background(name, BACKGROUND_ROWS).write_csv().encode()
    server.upload(
        name, model=folder / "model.onnx", spec=folder / "spec.json", background=background
    ).raise_for_status()
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

    def ask(record):
        body = json.dumps({"records": [record]}).encode()
        connection.request("POST", f"/v1/models/{name}/attributions", body, {"Content-Type": "application/json"})
        assert not json.loads(connection.getresponse().read())["results"][0]["cached"]

    return [timed(ask, record)[0] for record in records]


def trees(page, server):
    records = harness.taiwan_records(BATCH)
    rows, single, batches = records.to_numpy().astype(float), [], []
    for name in TREE_MODELS:
        native, background = native_model(name), harness.background(name, BACKGROUND_ROWS).to_numpy().astype(float)
        by_shap = shap.TreeExplainer(native, background, feature_perturbation="interventional")
        by_shapiq = shapiq.TreeExplainer(native, mode="interventional", reference_dataset=background, backend="shapiq")
        shap_seconds, truth = timed(by_shap.shap_values, rows[:200], check_additivity=False)
        peers = {
            "shap": median_seconds(lambda row, peer=by_shap: peer.shap_values(row, check_additivity=False), rows[:100]),
            "shapiq": median_seconds(by_shapiq.explain, rows[:200]),
        }
        trips = round_trips(server, name, records.head(500).unique(maintain_order=True).to_dicts())
        ratio = min(peers.values()) / np.median(trips)
        ours = [duration(np.median(trips)), duration(np.quantile(trips, 0.95))]
        single.append([name, *ours, *map(duration, peers.values()), f"{ratio:.1f}×", verdict(ratio >= 2)])

        frames = [pd.DataFrame(table, columns=records.columns) for table in (background, rows)]
        woodelf_seconds, _ = timed(WoodelfExplainer(native, frames[0]).shap_values, frames[1], verbose=False)
        harness.explainer(name, 10).attribute(rows[:16])  # loads the compiled kernels
        seconds, batch = timed(harness.explainer(name, BACKGROUND_ROWS).attribute, rows)
        explainer = harness.explainer(name)
        whole_seconds, bare_seconds = timed(explainer.attribute, rows)[0], timed(explainer.predict, rows)[0]
        ratios = woodelf_seconds / seconds, shap_seconds / 200 * BATCH / seconds
        batches.append(
            [
                name,
                *(duration(total / BATCH) for total in (seconds, whole_seconds, bare_seconds, woodelf_seconds)),
                duration(shap_seconds / 200),
                f"{ratios[0]:.0f}×, {verdict(ratios[0] >= 10)}",
                f"{ratios[1]:.0f}×, {verdict(ratios[1] >= 150)}",
                f"{np.abs(batch.values[:200] - truth).max():.0e}",
            ]
        )
    page.text("## One record")
    page.text(
        "Ours is the whole HTTP round trip for 500 new records, from the first after the upload, with the client, "
        "the API and its worker sharing the one core. The peers' is their median call in process. The target is 2×."
    )
    page.table(["Model", "Ours, median", "Ours, p95", "shap", "shapiq", "Against the faster", "Target"], single)
    page.text(f"## {BATCH:,} records")
    page.text(
        "Time a record for `Explainer.attribute` on an array: the first call on a freshly loaded model, so it includes "
        "the work on the background, and the onnxruntime run behind each residual. shap is timed on 200 records. "
        "The targets are 10× woodelf and 150× shap."
    )
    header = ["Model", "Ours", "Ours, 2,000 background rows", "A prediction", "woodelf", "shap"]
    page.table([*header, "Against woodelf", "Against shap", "Largest gap from shap"], batches)


def large_batch(page):
    records, table = harness.taiwan_records(10 * BATCH, seed=1), []
    rows = records.to_numpy().astype(float)
    for name in TREE_MODELS:
        explainer = harness.explainer(name, BACKGROUND_ROWS)
        seconds, bare_seconds = timed(explainer.attribute, rows)[0], timed(explainer.predict, rows)[0]
        frames = [pd.DataFrame(part, columns=records.columns) for part in (explainer.model.background, rows)]
        theirs = timed(WoodelfExplainer(native_model(name), frames[0]).shap_values, frames[1], verbose=False)[0]
        cost, ratio = seconds / bare_seconds, theirs / seconds
        times = (duration(total / len(rows)) for total in (seconds, bare_seconds, theirs))
        table.append([name, *times, f"{cost:.1f}, {verdict(cost <= 3)}", f"{ratio:.1f}×"])
    page.text(f"## {len(rows):,} records")
    page.text("As above. The target is the cost of 3 predictions a record, the one behind the residual included.")
    page.table(["Model", "Ours", "A prediction", "woodelf", "In predictions", "Against woodelf"], table)


def plain_permutations(predict, record, background, random, pairs=1_000):
    """The reference: the textbook estimator, with 4.8 million model rows."""
    count, values = len(record), np.zeros(len(record))
    for row in background:
        ranks = random.permuted(np.tile(np.arange(count), (pairs, 1)), axis=1)
        ranks = np.concatenate([ranks, count - 1 - ranks])
        mixed = np.where(ranks[:, None, :] < np.arange(count + 1)[:, None], record, row).reshape(-1, count)
        gains = np.diff(predict(mixed).reshape(len(ranks), -1), axis=1)
        values += np.take_along_axis(gains, ranks, axis=1).mean(axis=0)
    return values / len(background)


def network(page):
    explainer = harness.explainer("taiwan_mlp", BACKGROUND_ROWS)
    background = explainer.model.background.astype(np.float32)
    rows = harness.taiwan_records(8, seed=1).to_numpy().astype(np.float32)
    # The peers get the graph without its ZipMap, on one thread, which is the fastest that onnxruntime runs it.
    graph = explainer.model.engine.graph.part(explainer.model.features.ports, ["probabilities"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, spent = onnxruntime.InferenceSession(graph.SerializeToString(), options), []

    def predict(table):
        spent.append(len(table))
        parts = np.array_split(np.asarray(table, np.float32), len(table) // 2048 + 1)
        return np.concatenate([session.run(None, {"X": part})[0][:, 1] for part in parts]).astype(float)

    random = np.random.default_rng(0)
    truths = [plain_permutations(predict, row, background, random) for row in rows]

    def measure(explain):
        explain(rows[0])
        spent.clear()
        runs = [timed(explain, row) for row in rows]
        errors = [
            np.linalg.norm(run[1] - truth) / np.linalg.norm(truth) for run, truth in zip(runs, truths, strict=True)
        ]
        return sum(spent) // len(rows), np.mean(errors), np.median([run[0] for run in runs])

    def by_us(budget):
        def explain(row):
            batch = explainer.attribute(row, scale="probability", method={"budget": budget})
            spent.append(batch[0].provenance.model_rows)
            return batch.values[0]

        return explain

    def by_shapiq(estimator, coalitions):
        def explain(row):
            def game(members):
                mixed = np.where(np.atleast_2d(members)[:, None, :], row, background)
                return predict(mixed.reshape(-1, len(row))).reshape(len(mixed), -1).mean(axis=1)

            found = estimator(len(row), random_state=0).approximate(coalitions, game)
            return np.array([found[(player,)] for player in range(len(row))])

        return explain

    kernel = shap.KernelExplainer(predict, background)
    permutation = shap.PermutationExplainer(predict, shap.maskers.Independent(background, BACKGROUND_ROWS), seed=0)
    peers = {
        f"shapiq {estimator.__name__}, {coalitions:,} coalitions": measure(by_shapiq(estimator, coalitions))
        for estimator in (shapiq.LeverageSHAP, shapiq.OddSHAP, shapiq.KernelSHAP)
        for coalitions in (500, 2_000)
    }
    peers["shap Kernel, `l1_reg=False`"] = measure(lambda row: kernel.shap_values(row, l1_reg=False, silent=True))
    peers["shap Permutation"] = measure(lambda row: permutation(row[None], silent=True).values[0])
    ours = {budget: measure(by_us(budget)) for budget in (5_000, 10_000, 20_000, 30_000, 50_000, 100_000, 200_000)}
    write_network(page, ours, peers)


def write_network(page, ours, peers):
    page.text("## A network, by sampling")
    page.text(
        "taiwan_mlp on the probability scale, 8 records. The error is the mean relative L2 distance from plain "
        "permutation sampling with 4.8 million model rows, whose own error is about 0.003."
    )
    page.table(
        ["Our budget", "Model rows", "Error", "Time"],
        [[f"{budget:,}", f"{used:,}", f"{error:.3f}", duration(time)] for budget, (used, error, time) in ours.items()],
    )
    table = []
    for name, (used, error, time) in peers.items():
        matching = min(run[2] for run in ours.values() if run[1] <= error)
        ratio = f"{time / matching:.1f}×, {verdict(time >= 2 * matching)}"
        table.append([name, f"{used:,}", f"{error:.3f}", duration(time), duration(matching), ratio])
    page.table(["Peer", "Model rows", "Error", "Time", "Our time at no more error", "Target 2×"], table)
    best = min(run[1] for name, run in peers.items() if "500 coalitions" in name)
    page.text(
        f"At 50,000 model rows our error is {ours[50_000][1] / best:.2f} of shapiq's best. "
        f"The target is a half: {verdict(ours[50_000][1] <= best / 2)}."
    )


def main():
    warnings.simplefilter("ignore")
    page = Page("shapley", "Shapley values", ["shap", "shapiq", "woodelf-explainer"])
    page.text(
        f"Everything runs on one core, with the first {BACKGROUND_ROWS} background rows unless it says otherwise."
    )
    with harness.one_core(), tempfile.TemporaryDirectory() as folder:
        with serve(Path(folder)) as server:
            trees(page, server)
        large_batch(page)
        network(page)
    page.save()


if __name__ == "__main__":
    main()
