"""Small models, and the comparison of a service's batch with an explainer's."""

import itertools

import numpy as np
import pandas as pd
from polars.testing import assert_frame_equal

from onnxplain import Explainer
from onnxplain.contract.results import PER_CALL_FIELDS
from onnxplain.python import batches
from tests import graphs

ARRAYS = {
    batches.Predictions: ["approved"],
    batches.Attributions: ["players", "values", "std_errors", "baseline_values", "residuals", "exact"],
    batches.Counterfactuals: ["statuses", "costs"],
    batches.Decisions: ["approved", "needs_review"],
    batches.Offers: ["combinations", "values", "offer_outputs", "tiers", "holds_below", "needs_review"],
}
GRID = pd.DataFrame(itertools.product(range(5), range(30)), columns=["x1", "x2"])
_numbers = itertools.count(1)


def new_name():
    return f"client-{next(_numbers)}"


def scorer(weight=2.0, **parts):
    """weight·x1 − x2, which approves below 5."""
    first = {"min": 0, "max": 10, "action": {"step": 1}, "reason": "x1 is high"}
    spec = {"decision": {"approve_if": "<", "threshold": 5}, "features": {"x1": first}} | parts
    return Explainer(graphs.linear([weight, -1]), GRID, spec)


def numbered(count):
    """Records that all differ. `scorer` gives the nth −n."""
    return pd.DataFrame({"x1": 0.0, "x2": np.arange(count, dtype=float)})


def assert_same_batch(remote, local):
    (kind,) = (kind for kind in ARRAYS if isinstance(local, kind))
    assert isinstance(remote, kind)
    for name in ["outputs", *ARRAYS[kind]]:
        np.testing.assert_array_equal(getattr(remote, name), getattr(local, name), name, strict=True)
    assert_frame_equal(remote.to_polars(), local.to_polars(), check_exact=True)
    pd.testing.assert_frame_equal(remote.to_pandas(), local.to_pandas(), check_exact=True)
    assert [type(column) for column in remote.columns().values()] == list(map(type, local.columns().values()))
    assert [one.model_dump(exclude=PER_CALL_FIELDS) for one in remote] == [
        one.model_dump(exclude=PER_CALL_FIELDS) for one in local
    ]
    assert repr(remote) == repr(local)
    if kind is batches.Decisions:
        assert_same_batch(remote.attributions, local.attributions)
        assert (remote.counterfactuals is None) == (local.counterfactuals is None)
        if local.counterfactuals is not None:
            assert_same_batch(remote.counterfactuals, local.counterfactuals)
