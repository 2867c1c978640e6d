"""`features["*"]` gives the same model as writing each default out where it makes sense."""

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.errors import InvalidSpec
from tests import graphs

GRAPH = graphs.linear([1] * 6)
BACKGROUND = pl.DataFrame(np.random.default_rng(0).integers(2, size=(50, 6)), schema=graphs.names(6)).drop("x6")
CODES = {"no": 0, "yes": 1}


def lender(features):
    return Explainer(GRAPH, BACKGROUND, graphs.spec(6, features=features, derived={"x6": "x1 + x2"}))


def test_each_feature_takes_the_defaults_that_suit_it():
    move = {"direction": "decrease", "step": 0.5}
    shared = {"unit": "USD", "min": 0, "special": {"-1": {}}}
    short = lender(
        {
            "*": shared | {"action": move, "labels": {"yes": "Yes", "maybe": "Maybe"}},
            "x1": {"unit": "EUR", "action": {"step": 10}},
            "x2": {"type": "integer"},
            "x3": {"codes": CODES},
            "x4": {"protected": True},
            "x5": {"action": None, "unit": None},
        }
    )
    written_out = lender(
        {
            "x1": shared | {"unit": "EUR", "action": move | {"step": 10}},
            "x2": shared | {"type": "integer", "action": move | {"step": 1}},
            "x3": {"codes": CODES, "labels": {"yes": "Yes"}},
            "x4": shared | {"protected": True},
            "x5": shared | {"unit": None},
        }
    )
    assert short.info.spec == written_out.info.spec
    assert short.info.id == written_out.info.id
    assert Explainer(GRAPH, BACKGROUND, short.info.spec.model_dump_json()).info.id == short.info.id


def test_codes_and_a_switch_go_to_the_features_that_are_not_said_to_be_numbers():
    filled = lender({"*": {"codes": CODES, "action": {"to": ["no"]}}, "x1": {"type": "number"}}).info.spec.features
    assert [feature.type for feature in filled.values()] == ["number", *["category"] * 4, "number"]
    assert [name for name, feature in filled.items() if feature.action] == ["x2", "x3", "x4", "x5"]


@pytest.mark.parametrize(
    ("features", "message"),
    [({"*": {"label": "Amount"}}, "cannot have a `label`"), ({"*": {"min": 5}, "x1": {"max": 1}}, "x1, with the")],
)
def test_defaults_that_cannot_work_are_refused(features, message):
    with pytest.raises(InvalidSpec, match=message):
        lender(features)
