from functools import cache

import numpy as np
import pytest

from onnxplain import Explainer
from onnxplain.errors import InvalidRecords
from tests import graphs, linked_models

WIDTH = 9
BUDGET = 12_000


def tree_case(link, *, rows, sums=1, groups=None, seed=0):
    """A link of ensembles over nine features, of which x9 is read by nothing but a term that is always zero."""
    random = np.random.default_rng(seed)
    graph = linked_models.after_trees(link, sums, width=WIDTH, trees_each=12)()
    background = random.uniform(0, 5, (rows, WIDTH))
    record = random.uniform(0, 5, WIDTH)
    spec = graphs.spec(WIDTH, **({"groups": groups} if groups else {}))
    return Explainer(graph, graphs.records(background), spec), graphs.onnxruntime_function(graph), record, background
