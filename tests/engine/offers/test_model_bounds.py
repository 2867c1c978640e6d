import itertools

import numpy as np

from onnxplain import Explainer
from onnxplain.engine.offers.formula_bounds import Bounds
from onnxplain.engine.offers.model_bounds import prover_of
from tests import graphs


def test_what_is_proved_of_a_box_holds_in_onnxruntime_when_its_ends_lie_on_splits():
    offsets = np.array(list(itertools.product([0, 0.25, 0.5, 0.75, 1], repeat=2)))
    proved = np.zeros(3, int)
    for seed in range(15):
        random = np.random.default_rng(seed)
        graph = graphs.ensemble([graphs.random_tree(random, 2, 3) for _ in range(3)], 2, classifier=True)
        explainer = Explainer(graph, spec=graphs.spec(2, decision={"approve_if": "<", "threshold": 0.5}))
        low = random.integers(20, size=(200, 2)) / 4
        low[:20, 1] = np.nan
        widths = random.choice([0, 0.25, 0.5, 1], (200, 2))
        rows = low[:, None] + widths[:, None] * offsets
        outputs = graphs.onnxruntime_function(graph)(rows.reshape(-1, 2)).reshape(200, -1)
        proof = prover_of(explainer.model).prove(Bounds(low, low + widths))
        assert (outputs[proof.meets] < 0.5).all()
        assert (outputs[proof.misses] >= 0.5).all()
        assert not np.ptp(outputs[proof.is_constant], axis=1).any()
        proved += np.sum(proof, axis=1)
    assert proved.min() > 300
