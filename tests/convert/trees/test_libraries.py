"""Each kind of tree model against its own library, on rows that the conversion has not seen."""

import itertools
import math

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from onnxplain import Explainer
from onnxplain.convert.converter import NotConvertible
from onnxplain.engine.model.onnx.graph import attributes
from tests.convert.trees.models import CATEGORIES, MODELS, applicants, small_numbers

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


def on_thresholds(proto, rows):
    """Move each number onto a threshold of its column, or one step of float32 or float64 beside it."""
    random = np.random.default_rng(0)
    moved = rows.copy()
    for node in proto.graph.node:
        if node.op_type != "TreeEnsemble":
            continue
        given = attributes(node)
        for place, name in enumerate(rows):
            splits = given["nodes_splits"][np.equal(given["nodes_featureids"], place) & (given["nodes_modes"] == 0)]
            splits = splits[np.abs(splits) < 1e38]
            if not len(splits) or rows[name].dtype.kind == "O" or name == "region":
                continue
            if rows[name].dtype.kind == "i":
                near = [np.floor(splits), np.floor(splits) + 1]
            else:
                exact = [splits, splits.astype(np.float32)]
                near = exact + [np.nextafter(values, side) for values in exact for side in (-np.inf, np.inf)]
            moved[name] = random.choice(np.concatenate(near), len(rows)).astype(rows[name].dtype)
    return moved


def with_gaps(rows, training):
    """Take many values from the columns that lack some in training."""
    random = np.random.default_rng(0)
    gapped = training.columns[training.isna().any()]
    return rows.assign(**{name: rows[name].mask(random.random(len(rows)) < 0.4) for name in gapped})


def assert_agrees(explainer, predict, rows):
    expected = predict(rows).reshape(len(rows), -1)
    found = [explainer.predict(rows, class_=label).outputs for label in explainer.info.classes or [None]]
    np.testing.assert_allclose(np.transpose(found)[:, -expected.shape[1] :], expected, rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_its_library(name, tmp_path):
    fitted = MODELS[name]()
    explainer = Explainer.from_model(fitted.model, fitted.X)
    explainer.save(tmp_path / "saved")
    edges = on_thresholds(onnx.load(tmp_path / "saved/model.onnx"), fitted.fresh)
    assert_agrees(explainer, fitted.predict, pd.concat([fitted.fresh, edges, with_gaps(fitted.fresh, fitted.X)]))
    assert (explainer.info.structure != "general") == fitted.is_exact


@pytest.mark.parametrize("name", ["xgboost binary", "lightgbm binary", "sklearn histogram"])
def test_categories_are_matched_by_value(name):
    fitted = MODELS[name]()
    X = fitted.X
    reordered = X.assign(**{key: X[key].cat.reorder_categories(X[key].cat.categories[::-1]) for key in CATEGORIES})
    assert_agrees(Explainer.from_model(fitted.model, reordered), fitted.predict, fitted.fresh)


@pytest.mark.parametrize("name", [name for name in MODELS if "numbered" in name])
def test_a_numbered_category_is_a_category(name):
    fitted = MODELS[name]()
    features = {feature.name: feature for feature in Explainer.from_model(fitted.model, fitted.X).info.features}
    assert len(features["region"].categories) == fitted.X.region.nunique()


@pytest.mark.parametrize("name", ["lightgbm rf", "lightgbm sigmoid=2", "sklearn boosting exponential"])
def test_a_calibrator_is_handed_the_library_s_margin(name):
    fitted = MODELS[name]()
    calibrated = CalibratedClassifierCV(FrozenEstimator(fitted.model)).fit(fitted.X, applicants(1500, 0)[1] > 1)
    assert_agrees(Explainer.from_model(calibrated, fitted.X), calibrated.predict_proba, fitted.fresh)


@pytest.mark.parametrize("name", ["catboost combinations", "lightgbm zero_as_missing", "xgboost dart"])
def test_shapley_values_are_those_of_the_library_s_own_predictions(name):
    fitted = MODELS[name]()
    explainer = Explainer.from_model(fitted.model, fitted.X)
    record = fitted.fresh[:1]
    baseline = fitted.X[:10]
    names = list(record)
    expected = np.zeros(len(names))
    for own in itertools.product([False, True], repeat=len(names)):
        taken = {key: record[key].array.repeat(len(baseline)) for key in itertools.compress(names, own)}
        value = logit(fitted.predict(baseline.assign(**taken))[:, 1].astype(float)).mean()
        others = sum(own) - np.array(own)
        weights = [1 / (len(names) * math.comb(len(names) - 1, count)) for count in others]
        expected += np.where(own, value, -value) * weights
    found = explainer.attribute(record, baseline=baseline, scale="logit")
    np.testing.assert_allclose(found.values[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["xgboost binary", "lightgbm zero_as_missing", "catboost combinations", "sklearn extra trees"]
)
def test_the_library_approves_the_advice(name):
    fitted = MODELS[name]()
    steps = {"income": 1, "ratio": 0.05, "arrears": 1, "opened": 1}
    # With no special values, advice may also start or end at a zero that the model reads as missing.
    features = {key: {"action": {"step": step}, "special": {}} for key, step in steps.items()}
    spec = {"decision": {"threshold": 0.5, "approve_if": "<="}, "features": features}
    explainer = Explainer.from_model(fitted.model, fitted.X, spec)
    declined = fitted.fresh[fitted.predict(fitted.fresh)[:, 1] > 0.6][:5]
    for row, result in enumerate(explainer.counterfactuals(declined, count=1)):
        record = declined.iloc[[row]].copy()
        for change in result.options[0].changes:
            record[change.feature] = pd.Series([change.to], record.index).astype(record[change.feature].dtype)
        assert fitted.predict(record)[0, 1] <= 0.5


def squared_error(y, margins):
    return margins - y, np.ones(len(y))


@pytest.mark.parametrize(
    ("model", "targets", "cause"),
    [
        (xgboost.XGBClassifier(n_estimators=2, objective="binary:hinge"), 1, "objective binary:hinge"),
        (xgboost.XGBClassifier(n_estimators=2, objective="binary:logitraw"), 1, "gives no probabilities"),
        (xgboost.XGBClassifier(n_estimators=2), 2, "several targets"),
        (lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, objective=squared_error), 1, "gives no probabilities"),
        (RandomForestRegressor(2, max_depth=2), 2, "several targets"),
        (GradientBoostingClassifier(n_estimators=2, init=LogisticRegression()), 1, "starts from a LogisticRegression"),
    ],
)
def test_a_refusal_names_its_cause(model, targets, cause):
    X, risk = applicants(300, 0)
    X = small_numbers(X).fillna(0)
    model.fit(X, np.column_stack([risk > 0] * targets).squeeze().astype(int))
    with pytest.raises(NotConvertible, match=cause):
        Explainer.from_model(model, X)


def test_too_many_combinations_are_refused(monkeypatch):
    fitted = MODELS["catboost combinations"]()
    monkeypatch.setattr("onnxplain.convert.trees.catboost._MAX_SPLITS", 1000)
    with pytest.raises(NotConvertible, match="max_ctr_complexity=1"):
        Explainer.from_model(fitted.model, fitted.X)
