"""Small models whose figures can be worked out by hand."""

import json
from functools import cache

import numpy as np
import polars as pl

from onnxplain import Explainer, demo
from tests import graphs

WEIGHTS = np.array([1.0, -0.5, 0.25, 0.0])
DECISION = {"approve_if": "<", "threshold": 0.5}
# x1 goes to the higher leaf when it is missing.
TREES = [(0, "LEQ", 0.7, -0.5, 1.0, 0), (1, "LEQ", 0.0, 0.3, (2, "LEQ", 0.0, -0.3, 0.1))]


def normal(rows, seed, width=4):
    """Values that float32 holds exactly."""
    values = np.random.default_rng(seed).normal(size=(rows, width)).astype(np.float32).astype(float)
    return pl.DataFrame(values, schema=graphs.names(width))


def linear(background=200, width=4, **spec):
    """The score is x1 − x2 / 2 + x3 / 4, and x4 is not used."""
    rows = normal(background, 99, width) if background else None
    spec = graphs.spec(width, **({"decision": DECISION, "output": {"kind": "score", "unit": "points"}} | spec))
    return Explainer(graphs.linear(np.resize(WEIGHTS, width)), rows, spec)


def trees(**spec):
    spec = graphs.spec(4, decision=DECISION, output={"kind": "score"}, **spec)
    return Explainer(graphs.ensemble(TREES, 4), normal(400, 99), spec)


@cache
def lender():
    return Explainer(*demo.build())


def by_feature(figures):
    return {each.feature: each for each in figures.features}


def codes(notices):
    return [notice.code for notice in notices]


def is_finite(report):
    """JSON refuses NaN and infinity."""
    return json.dumps(report.model_dump(), allow_nan=False, default=str)
