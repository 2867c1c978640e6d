"""Offers for every kind of sums and a link, against running every step in onnxruntime."""

import numpy as np
import pytest

from onnxplain.contract.spec import Cutoff
from tests import graphs, linked_models
from tests.engine.counterfactual.test_against_exhaustive_search import on_one_thread
from tests.engine.counterfactual.test_links import COMPARISONS, KINDS
from tests.linked_models import ROWS

STEP = 2.0**-10
AMOUNTS = np.arange(0, 5 + STEP, STEP)


@pytest.mark.parametrize("kind", KINDS)
def test_offers_equal_a_scan_and_take_far_fewer_runs(kind):
    random = np.random.default_rng(KINDS.index(kind))
    predict = on_one_thread(linked_models.graph(kind))
    records = ROWS[:8].astype(float)
    for place, approve_if in enumerate(random.permutation(COMPARISONS).tolist()):
        name = graphs.names(4)[place]
        rows = np.repeat(records, len(AMOUNTS), axis=0)
        rows[:, place] = np.tile(AMOUNTS, len(records))
        outputs = predict(rows).reshape(len(records), -1)
        # Some amounts land on the threshold exactly, and behind a step link very many do.
        cutoff = Cutoff(approve_if=approve_if, threshold=np.quantile(outputs, 0.5, method="nearest"))
        features = {name: {"min": 0, "max": 5, "action": {"step": STEP}}}
        explainer = linked_models.explainer(kind, features=features, decision=cutoff.model_dump())
        for approved, result in zip(cutoff.approves(outputs), explainer.offers(records, maximise=name), strict=True):
            (offer,) = result.offers
            last = np.flatnonzero(approved)[-1:]
            assert [offer.value] == (AMOUNTS[last].tolist() or [None])
            assert offer.holds_below == (approved[: last[0]].all() if len(last) else None)
            # An EBM prepares a feature by looking it up in a table, which need not keep order.
            assert result.provenance.algorithm == ("scan" if kind == "ebm" else "bounds")
            assert result.provenance.model_rows < len(AMOUNTS) / 4 or kind == "ebm"
