"""The Python calls' signatures and docstrings say what the calls do."""

import doctest
import inspect

import pytest

from onnxplain import Explainer, demo
from onnxplain.contract.attributions import AttributionOptions
from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.predictions import PredictionOptions
from onnxplain.engine import explainer as module
from onnxplain.errors import InvalidRequest

CALLS = {
    "predict": PredictionOptions,
    "attribute": AttributionOptions,
    "counterfactuals": CounterfactualOptions,
    "decide": DecisionOptions,
}


@pytest.fixture(scope="module")
def files():
    return demo.build()


@pytest.fixture(scope="module")
def explainer(files):
    return Explainer(*files)


def defaults_of(call):
    parameters = inspect.signature(getattr(Explainer, call)).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_has_its_options_fields_and_defaults(call):
    defaults = defaults_of(call)
    assert defaults.pop("decimal_mark") is None
    assert defaults.keys() == CALLS[call].model_fields.keys()
    assert CALLS[call](**defaults) == CALLS[call]()


@pytest.mark.parametrize("call", CALLS)
def test_every_keyword_is_documented_and_passed_on(explainer, call):
    for name in defaults_of(call):
        assert f"\n{name} : " in inspect.getdoc(getattr(Explainer, call))
    for name in CALLS[call].model_fields:
        with pytest.raises(InvalidRequest, match=name.rstrip("_")):
            getattr(explainer, call)(demo.APPLICANT, **{name: {"records": []}})


@pytest.mark.parametrize("call", CALLS)
def test_an_unknown_keyword_is_refused_with_the_nearest_name(explainer, call):
    with pytest.raises(InvalidRequest, match=r"Unknown field 'locael'.*'locale'"):
        getattr(explainer, call)(demo.APPLICANT, locael="zh")


def test_the_examples_in_the_docstrings_run(files, monkeypatch):
    monkeypatch.setattr(demo, "build", lambda: files)
    outcome = doctest.testmod(module)
    assert outcome.attempted > 0
    assert outcome.failed == 0
