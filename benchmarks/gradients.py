"""Gradients, SmoothGrad and integrated gradients beside Captum. Needs torch and captum."""

import copy
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from captum.attr import IntegratedGradients, NoiseTunnel, Saliency
from onnx import numpy_helper

from benchmarks import harness
from benchmarks.harness import Page, duration, median_seconds, timed
from onnxplain import Explainer
from tests import graphs
from tests.servers import serve

TRAINED = "torch_relu_legacy"
ROUNDS = 5
JUDGED = 40
SAMPLES = 100
# The records in a batch, and the sizes of the calls that Captum is tried with.
BATCHES = {
    "gradient": (20_000, [200, 500, 1_000, 2_000, 5_000]),
    "smoothgrad": (400, [5, 20, 80, 400]),
    "integrated_gradients": (600, [10, 40, 150, 600]),
}


class Case(NamedTuple):
    name: str
    graph: bytes
    network: torch.nn.Module  # the same, up to the logit
    background: np.ndarray
    rows: np.ndarray


class Network(torch.nn.Module):
    def __init__(self, layers, activation, mean=None, std=None):
        super().__init__()
        self.layers = torch.nn.Sequential()
        for weights, bias in layers:
            linear = torch.nn.Linear(*weights.shape)
            linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
            self.layers.extend([linear, activation()])
        del self.layers[-1]
        self.register_buffer("mean", None if mean is None else torch.tensor(mean))
        self.register_buffer("std", None if std is None else torch.tensor(std))
        self.requires_grad_(False)

    def forward(self, rows):
        return self.layers(rows if self.mean is None else (rows - self.mean) / self.std)[:, 0]


def trained_case(count):
    graph = onnx.load(harness.zoo() / TRAINED / "model.onnx")
    weights = {item.name: numpy_helper.to_array(item) for item in graph.graph.initializer}
    layers = [(weights[f"layers.{at}.weight"].T, weights[f"layers.{at}.bias"]) for at in (0, 2, 4)]
    network = Network(layers, torch.nn.ReLU, weights["mean"], weights["std"])
    background, rows = harness.background(TRAINED), harness.taiwan_records(count, seed=2)
    name = f"{TRAINED}: 23-64-32-1, ReLU"
    return Case(name, graph.SerializeToString(), network, *(one.to_numpy().astype(float) for one in (background, rows)))


def random_case(count, sizes, operator, activation, seed):
    random = np.random.default_rng(seed)
    layers = [(2 * weights, bias) for weights, bias in graphs.random_layers(random, sizes)]
    background, rows = np.split(random.normal(size=(200 + count, sizes[0])), [200])
    name = f"Random weights from the seed {seed}: {'-'.join(map(str, sizes))}, {operator}"
    return Case(name, graphs.network(layers, operator), Network(layers, activation), background, rows)


def peers(network, background):
    """Captum's methods, each from an array of rows to an array of values."""
    dtype = next(network.parameters()).dtype
    start = torch.tensor(background[:1], dtype=dtype)
    spreads = torch.tensor(background.std(axis=0), dtype=dtype)
    saliency = Saliency(network)
    paths = IntegratedGradients(network)
    # Its noise has one size for all features, so it is given them in units of their spreads.
    tunnel = NoiseTunnel(Saliency(lambda rows: network(rows * spreads)))

    def gradient(rows):
        return saliency.attribute(torch.tensor(rows, dtype=dtype, requires_grad=True), abs=False).numpy()

    def smoothgrad(rows, samples=SAMPLES):
        inputs = (torch.tensor(rows, dtype=dtype) / spreads).requires_grad_()
        return (tunnel.attribute(inputs, nt_samples=samples, stdevs=0.1, abs=False) / spreads).numpy()

    def integrated_gradients(rows, **options):
        return paths.attribute(torch.tensor(rows, dtype=dtype), baselines=start, **options).numpy()

    return {one.__name__: one for one in (gradient, smoothgrad, integrated_gradients)}


def true_values(case):
    fine = peers(copy.deepcopy(case.network).double(), case.background)
    options = {
        "smoothgrad": {"samples": 5_000},
        "integrated_gradients": {"n_steps": 10_000, "method": "riemann_middle"},
    }
    return {
        name: np.concatenate([peer(row[None], **options.get(name, {})) for row in case.rows[:JUDGED]])
        for name, peer in fine.items()
    }


def least_seconds(*functions):
    """They take turns, so that all meet the same machine."""
    return np.min([[timed(function)[0] for function in functions] for _ in range(ROUNDS)], axis=0)


def compare(case, server, shrink):
    """Return the rows of a table of batches, and of one of other ways to call."""
    names = graphs.names(case.rows.shape[1])
    spec = {"inputs": {input_name(case.graph): names}}
    explainer = Explainer(case.graph, graphs.records(case.background), spec)
    csv = "\n".join(",".join(map(str, row)) for row in [names, *case.background.tolist()]).encode()
    model = server.upload(model=case.graph, spec=json.dumps(spec).encode(), background=csv).json()["id"]
    truths = true_values(case)
    batches, others = [], []
    for name, peer in peers(case.network, case.background).items():
        count, sizes = BATCHES[name]
        rows = case.rows[: count // shrink]
        options = {"method": {"name": name}}
        if name == "integrated_gradients":
            options["baseline"] = {"records": graphs.records(case.background[0])}

        def ours(rows=rows, options=options):
            return explainer.attribute(rows, **options)

        def in_calls(size, rows=rows, peer=peer):
            return lambda: [peer(rows[start : start + size]) for start in range(0, len(rows), size)]

        def post(rows, options=options):
            call = {"records": graphs.records(rows), **options}
            server.client.post(f"/v1/models/{model}/attributions", json=call).raise_for_status()

        # Each feature is measured in its spread, so that no gradient's unit decides the error.
        unit = 1 if name == "integrated_gradients" else case.background.std(axis=0)
        truth = truths[name] * unit
        # Every record of ours gets the same noise, so each is given its own seed here.
        values = np.vstack([explainer.attribute(case.rows[at], seed=at, **options).values for at in range(JUDGED)])
        errors = [
            np.mean(np.linalg.norm(found * unit - truth, axis=1) / np.linalg.norm(truth, axis=1))
            for found in (values, peer(case.rows[:JUDGED]))
        ]
        own, *theirs = least_seconds(ours, *map(in_calls, sizes)) / len(rows)
        best = f"{duration(min(theirs))}, in calls of {sizes[np.argmin(theirs)]:,}"
        ratio = f"{min(theirs) / own:.1f}×"
        batches.append([f"`{name}`", f"{len(rows):,}", duration(own), best, ratio, *(f"{one:.1e}" for one in errors)])

        singles = case.rows[:60, None]
        times = [
            least_seconds(lambda ours=ours: ours(case.rows[:200]).columns())[0] / 200,
            median_seconds(ours, singles),
            median_seconds(peer, singles),
            median_seconds(post, singles),
            timed(post, case.rows[100:300])[0] / 200,
        ]
        others.append([f"`{name}`", *map(duration, times)])
    return batches, others


def input_name(graph):
    return onnx.load_from_string(graph).graph.input[0].name


def main(folder, shrink=1):
    torch.set_num_threads(1)
    page = Page("gradients", "Gradients", ["torch", "captum"])
    page.text(
        "On one core, before any sigmoid, with every feature taken as a number. Ours is the whole "
        "`Explainer.attribute` call with its defaults, from an array to an array. Captum has the same network in "
        f"PyTorch, {SAMPLES} samples for SmoothGrad and its default 50 steps, and is given its best of several batch "
        f"sizes. Integrated gradients start from one background row. A time is for one record, the least of {ROUNDS} "
        f"rounds. An error is the mean relative L2 distance, over {JUDGED} records, from Captum in float64 with 5,000 "
        "samples or 10,000 steps. That reference is itself good to about 1e-4 for integrated gradients with ReLU."
    )
    page.text(
        "Our probes, warnings and share of rows outside the data are worked out when they are read, and Captum has "
        "none. The second table's first column includes them, as `columns()` gives them. HTTP also builds each "
        "result's text, with the server on the same core."
    )
    count = max(size for size, _ in BATCHES.values())
    cases = [
        trained_case(count),
        random_case(count, [40, 128, 64, 32, 1], "Relu", torch.nn.ReLU, seed=4101),
        random_case(count, [30, 48, 48, 1], "Tanh", torch.nn.Tanh, seed=4102),
    ]
    with harness.one_core(), serve(folder, "--workers", 1) as server:
        for case in cases:
            batches, others = compare(case, server, shrink)
            page.text(f"## {case.name}")
            page.table(["Method", "Records", "Ours", "Captum", "Ratio", "Our error", "Captum's"], batches)
            header = ["Among 200, with all diagnostics", "Alone", "Alone, Captum", "Alone, HTTP", "Among 200, HTTP"]
            page.table(["Method", *header], others)
    if shrink == 1:
        page.save()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, sys.argv[1:]))
