"""Small models to audit, and a way to run a few checks alone."""

from typing import get_args

import numpy as np
import polars as pl

from onnxplain import Explainer
from onnxplain.audit import audit
from onnxplain.contract.audit import CheckName
from tests import graphs

CHECKS = get_args(CheckName)
WEIGHTS = [3.0, -2.0, 1.5, -1.0, 0.5, 0.2, 0.0, 0.0]


def table(rows):
    return pl.DataFrame(np.asarray(rows, float), graphs.names(np.shape(rows)[1]), orient="row")


def normal(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width))


def load(graph, background, **spec):
    return Explainer(graph, table(background), graphs.spec(np.shape(background)[1], **spec))


def linear(weights=WEIGHTS, rows=1_000, **spec):
    return load(graphs.linear(weights), normal(rows, len(weights), 1), **spec)


def all_but(*names):
    return [name for name in CHECKS if name not in names]


def run(name, explainer, rows=None, **options):
    """Return one check, with the others waived."""
    rows = normal(40, len(explainer.info.features)) if rows is None else rows
    report = audit(explainer, table(rows), skip=all_but(name), **options)
    return report.checks[CHECKS.index(name)]
