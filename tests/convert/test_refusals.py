"""A model that cannot be converted rightly is refused, with the cause."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from onnxplain import Explainer
from onnxplain.errors import InvalidModel, InvalidSpec, InvalidTable
from tests.convert.models import applicants, prepared

ALL, RISK = applicants(1200, 0)
X = ALL[["age", "ratio"]]
Y = RISK > 0.3


def refusal(model, frame=X):
    with pytest.raises(InvalidModel) as caught:
        Explainer.from_model(model, frame)
    assert caught.value.code == "not_convertible"
    return caught.value.detail


def tree_that_first(change):
    """A subclass that no converter knows of, so that only holding the graph against it can show the difference."""

    class Tree(DecisionTreeRegressor):
        def predict(self, frame):
            return super().predict(change(frame))

    return Tree(max_depth=6, random_state=0).fit(X, RISK)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame * 2, "training rows"),
        (lambda frame: frame.fillna({"ratio": 0}), "have a missing value, in 'ratio'"),
        (lambda frame: frame.assign(age=frame.age.replace(0, 70)), "have a zero, in 'age'"),
        (lambda frame: frame.assign(age=frame.age.mask(frame.age > 79, 20)), "outside the training range, in 'age'"),
        (
            lambda frame: frame.assign(ratio=frame.ratio + 1e-6 * (frame.ratio != frame.ratio.round(2))),
            "next to a split",
        ),
    ],
)
def test_a_difference_is_found_wherever_it_hides(change, cause):
    assert cause in refusal(tree_that_first(change))


def test_a_split_is_probed_behind_a_scaler():
    class Rounding(StandardScaler):
        def transform(self, frame, copy=None):
            return super().transform(frame.round(6))

    model = make_pipeline(Rounding(), DecisionTreeRegressor(max_depth=6, random_state=0)).fit(X, RISK)
    assert "next to a split" in refusal(model)


def test_a_function_that_branches_is_named():
    def capped(frame):
        return np.where(frame > 60, 0, frame)

    model = make_pipeline(FunctionTransformer(capped), LogisticRegression()).fit(X, Y)
    assert "FunctionTransformer of capped" in refusal(model)


def test_models_with_nothing_to_explain_say_why():
    assert "not fitted" in refusal(LogisticRegression())
    assert "cannot score X" in refusal("model.pkl")
    assert 'voting="soft"' in refusal(VotingClassifier([("one", LogisticRegression())]).fit(X, Y))


def test_a_frame_that_does_not_fit_is_refused():
    model = LogisticRegression().fit(X, Y)
    for frame, cause in [(X[["age"]], "lacks 'ratio'"), (X.head(0), "empty"), (X.age, "shape")]:
        with pytest.raises(InvalidTable, match=cause):
            Explainer.from_model(model, frame)


def test_none_and_nan_in_one_column_are_refused_where_the_model_tells_them_apart():
    purposes = [(None if row % 2 else np.nan) if pd.isna(value) else value for row, value in enumerate(ALL.purpose)]
    frame = ALL.assign(purpose=pd.Series(purposes, dtype=object))
    assert "lacks 'purpose'" in refusal(prepared(LogisticRegression()).fit(frame, Y), frame)


def test_the_spec_cannot_renumber_categories_or_leave_a_thresholds_class_open():
    model = prepared(LogisticRegression()).fit(ALL, np.where(Y, "bad", "good"))
    with pytest.raises(InvalidSpec, match="categories of the training frame"):
        Explainer.from_model(model, ALL, {"features": {"region": {"codes": {"n": 0, "s": 1}}}})
    spec = {"decision": {"approve_if": "<", "threshold": 0.2}}
    with pytest.raises(InvalidSpec, match="which of the classes 'bad', 'good'"):
        Explainer.from_model(model, ALL, spec)
    explainer = Explainer.from_model(model, ALL, spec | {"output": {"class": "bad"}})
    assert np.allclose(explainer.predict(ALL).outputs, model.predict_proba(ALL)[:, 0])


def test_unknown_is_refused_where_the_frame_lacks_a_category_that_the_model_knows():
    model = prepared(LogisticRegression()).fit(ALL, Y)
    with pytest.raises(InvalidSpec, match="'boat'"):
        Explainer.from_model(model, ALL[ALL.purpose != "boat"], {"features": {"purpose": {"unknown": "missing"}}})
