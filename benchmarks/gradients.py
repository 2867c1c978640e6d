"""Integrated gradients, gradients and occlusion beside Captum. Needs torch and captum."""

import copy
import statistics

import numpy as np
import onnx
import torch
from captum.attr import FeatureAblation, IntegratedGradients, Saliency
from onnx import numpy_helper

from benchmarks import harness
from benchmarks.harness import Page, duration, median_seconds, timed, verdict
from onnxplain import Explainer

MODEL, BATCH, JUDGED, ROUNDS = "torch_relu_legacy", 2_000, 300, 5


class Network(torch.nn.Module):
    """The exported network, rebuilt from its weights, up to the logit."""

    def __init__(self, path):
        super().__init__()
        weights = {item.name: torch.tensor(numpy_helper.to_array(item)) for item in onnx.load(path).graph.initializer}
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        self.layers = torch.nn.Sequential(linear(23, 64), relu(), linear(64, 32), relu(), linear(32, 1))
        self.register_buffer("mean", weights["mean"])
        self.register_buffer("std", weights["std"])
        self.load_state_dict(weights)
        self.requires_grad_(False)

    def forward(self, rows):
        return self.layers((rows - self.mean) / self.std)[:, 0]


def true_values(network, rows, baseline):
    """Exact gradients in float64, at 4,000 points on each path."""
    fine = IntegratedGradients(copy.deepcopy(network).double())
    options = {"baselines": torch.tensor(baseline), "n_steps": 4_000, "method": "riemann_middle"}
    return np.concatenate([fine.attribute(torch.tensor(row[None]), **options).numpy() for row in rows])


def compare(explainer, network, rows, baseline):
    """Return a table's rows for one baseline. The two take turns, so that both meet the same machine."""
    peer, start = IntegratedGradients(network), torch.tensor(baseline, dtype=torch.float32)
    choice = {"records": [explainer.model.features.record(baseline[0])]}

    def ours(table):
        return explainer.attribute(table, method={"name": "integrated_gradients"}, baseline=choice).values

    def captum(table, rows_at_once=None):
        inputs = torch.tensor(table, dtype=torch.float32)
        return peer.attribute(inputs, baselines=start, internal_batch_size=rows_at_once).numpy()

    truth = true_values(network, rows[:JUDGED], baseline)
    errors = [np.linalg.norm(f(rows[:JUDGED]) - truth, axis=1) / np.linalg.norm(truth, axis=1) for f in (ours, captum)]
    runs = [
        [
            *(median_seconds(explain, rows[:200, None]) for explain in (ours, captum)),
            timed(ours, rows)[0] / BATCH,
            min(timed(captum, rows, rows_at_once)[0] for rows_at_once in (None, BATCH, 4 * BATCH)) / BATCH,
            timed(captum, rows)[0] / BATCH,
        ]
        for _ in range(ROUNDS)
    ]
    one, their_one, batch, their_best, their_default = map(statistics.median, zip(*runs, strict=True))

    def speed(case, seconds, theirs, target):
        ratio = theirs / seconds
        return [case, duration(seconds), duration(theirs), f"{ratio:.1f}×", f"{target}×: {verdict(ratio >= target)}"]

    def accuracy(case, summary):
        own, theirs = map(summary, errors)
        return [case, f"{own:.2%}", f"{theirs:.2%}", "", f"no more: {verdict(own <= theirs)}"]

    return [
        accuracy("Mean error", np.mean),
        accuracy("Largest error", np.max),
        speed("One record", one, their_one, 5),
        speed(f"A record among {BATCH:,}, Captum's defaults", batch, their_default, 2),
        speed(f"A record among {BATCH:,}, Captum's best `internal_batch_size`", batch, their_best, 2),
    ]


def others(explainer, network, rows):
    """Return a table's rows for the methods that have no target."""
    median, table = torch.tensor(np.median(explainer.model.background, axis=0)[None], dtype=torch.float32), []
    saliency, ablation = Saliency(network), FeatureAblation(network)
    peers = {
        "gradient": lambda inputs: saliency.attribute(inputs.requires_grad_(), abs=False),
        "occlusion": lambda inputs: ablation.attribute(
            inputs, median, perturbations_per_eval=max(1, 23 // len(inputs))
        ),
    }
    for name, peer in peers.items():
        both = (
            lambda part, name=name: explainer.attribute(part, method={"name": name}, baseline="median").values,
            lambda part, peer=peer: peer(torch.tensor(part, dtype=torch.float32)).numpy(),
        )
        ours, theirs = (explain(rows) for explain in both)
        gaps = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
        alone = [median_seconds(explain, rows[:200, None]) for explain in both]
        batch = [median_seconds(explain, [rows] * ROUNDS) / BATCH for explain in both]
        table.append([f"`{name}`", *map(duration, alone + batch), f"{np.median(gaps):.0e}"])
    return table


def main():
    torch.set_num_threads(1)
    page, path = Page("gradients", "Integrated gradients", ["torch", "captum"]), harness.zoo() / MODEL / "model.onnx"
    page.text(
        f"{MODEL} (23-64-32-1, ReLU) on the logit scale, from one baseline, on one core. Every feature is taken as a "
        "number, as Captum takes it. Ours is `Explainer.attribute` with its defaults, which sees only the model's "
        "outputs; Captum has its default 50 steps and the network's true gradients. The error is the relative L2 "
        f"distance from float64 gradients at 4,000 steps, over {JUDGED} records."
    )
    background, rows = harness.background(MODEL), harness.taiwan_records(BATCH, seed=2).to_numpy().astype(float)
    explainer, network = Explainer(path, background), Network(path)
    with harness.one_core():
        for name, baseline in [("the background's median", background.median()), ("one applicant", background[7])]:
            page.text(f"## From {name}")
            table = compare(explainer, network, rows, baseline.to_numpy().astype(float))
            page.table(["", "Ours", "Captum", "Ratio", "Target"], table)
        page.text("## Gradients and occlusion")
        page.text("Captum's gradient is one backward pass; ours is a ladder of finite differences for each feature.")
        header = ["Method", "One record, ours", "Captum", f"A record among {BATCH:,}, ours", "Captum", "Median gap"]
        page.table(header, others(explainer, network, rows))
    page.save()


if __name__ == "__main__":
    main()
