"""Models trained and exported here by the real libraries, held against brute force on the untouched file."""

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, PolynomialFeatures, StandardScaler

from onnxplain import Explainer
from onnxplain.errors import InvalidModel, InvalidRecords, InvalidTable, NotApplicable
from tests import graphs

pytestmark = pytest.mark.filterwarnings("ignore")

_random = np.random.default_rng(0)
X = np.column_stack([_random.normal(size=(400, 3)), _random.integers(6, size=400)]).astype(np.float32)
RISK = X[:, 0] * X[:, 1] + X[:, 2] + np.isin(X[:, 3], [1, 4]) + _random.normal(size=400) / 2
Y, GRADE = (RISK > 0.5).astype(int), np.array(["A", "B", "C"])[np.digitize(RISK, [-0.3, 1])]
NUMBERS = pd.DataFrame(X, columns=graphs.names(4))
MIXED = NUMBERS.assign(x4=np.array(["own", "rent", "none", "NA", "free", "other"], object)[X[:, 3].astype(int)])


def export(estimator, target=Y, frame=None, **options):
    fitted = estimator.fit(X if frame is None else frame, target)
    return to_onnx(fitted, X[:1] if frame is None else frame[:1], **options).SerializeToString()


def export_pipeline(estimator, target=Y):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["x4"]), (numbers, ["x3", "x1", "x2"])
    )
    return export(make_pipeline(columns, estimator), target, MIXED)


def export_lightgbm(target=Y, **fit):
    fitted = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, min_data_per_group=5, n_jobs=1).fit(X, target, **fit)
    return onnxmltools.convert_lightgbm(fitted, initial_types=[("X", FloatTensorType([None, 4]))]).SerializeToString()


def export_xgboost():
    fitted = xgboost.XGBClassifier(n_estimators=8, max_depth=4, n_jobs=1).fit(X, Y)
    return onnxmltools.convert_xgboost(fitted, initial_types=[("X", FloatTensorType([None, 4]))]).SerializeToString()


def untouched(graph, label, scale):
    """Score rows of objects on the exported file, and derive the scale from its own output."""
    session = onnxruntime.InferenceSession(graph)
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}

    def predict(rows):
        inputs = session.get_inputs()
        parts = np.hsplit(rows, len(inputs))
        output = session.run(None, {i.name: part.astype(types[i.type]) for i, part in zip(inputs, parts, strict=True)})[
            -1
        ]
        values = np.array([row[label or 0] for row in output], float)
        return np.log(values / (1 - values)) if scale == "logit" else values

    return predict


def boosting():
    return GradientBoostingClassifier(n_estimators=10, random_state=0)


def bins():
    return KBinsDiscretizer(4, encode="onehot-dense", strategy="uniform")


CASES = {
    "xgboost": (export_xgboost, NUMBERS, "logit", "tree"),
    "lightgbm with categories": (lambda: export_lightgbm(categorical_feature=[3]), NUMBERS, "logit", "tree"),
    "forest": (lambda: export(RandomForestClassifier(5, random_state=0)), NUMBERS, "probability", "tree"),
    "boosting pipeline": (lambda: export_pipeline(boosting()), MIXED, "logit", "tree"),
    "regression pipeline": (
        lambda: export_pipeline(GradientBoostingRegressor(n_estimators=9), RISK),
        MIXED,
        "score",
        "tree",
    ),
    "logistic pipeline": (lambda: export_pipeline(LogisticRegression()), MIXED, "logit", "additive"),
    "ridge": (lambda: export(Ridge(), RISK), NUMBERS, "score", "additive"),
    "scorecard": (lambda: export(make_pipeline(bins(), LogisticRegression())), NUMBERS, "logit", "additive"),
    "network pipeline": (
        lambda: export_pipeline(MLPClassifier([8], max_iter=20, random_state=0)),
        MIXED,
        "logit",
        "enumeration",
    ),
    "calibrated": (lambda: export(CalibratedClassifierCV(boosting(), cv=2)), NUMBERS, "probability", "enumeration"),
    "products before trees": (
        lambda: export(make_pipeline(PolynomialFeatures(), boosting())),
        NUMBERS,
        "logit",
        "enumeration",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_export_equals_brute_force_on_its_default_scale_for_each_class(case):
    build, frame, scale, algorithm = CASES[case]
    graph, background, records = build(), frame[:12], frame[100:103]
    explainer = Explainer(graph, background)
    for label in explainer.info.classes or [None]:
        batch = explainer.attribute(records, **{"class": label})
        assert (batch[0].output.scale, batch[0].provenance.algorithm, batch[0].exact) == (scale, algorithm, True)
        predict, rows = untouched(graph, label, scale), background.to_numpy(object)
        truth = [graphs.brute_force_shapley(predict, row, rows) for row in records.to_numpy(object)]
        np.testing.assert_allclose(batch.values, truth, atol=2e-5)
        assert np.abs(batch.residuals).max() < 1e-5


def test_three_classes_need_a_class_and_default_to_its_raw_score():
    graph = export_lightgbm(GRADE)
    explainer = Explainer(graph, NUMBERS[:12])
    with pytest.raises(NotApplicable, match="'A', 'B', 'C'"):
        explainer.attribute(X[100])
    raw = [explainer.attribute(X[100], class_=label) for label in "ABC"]
    assert {(batch[0].output.scale, batch[0].provenance.algorithm) for batch in raw} == {("score", "tree")}
    odds = np.exp([batch.outputs[0] for batch in raw])
    assert odds[1] / odds.sum() == pytest.approx(untouched(graph, "B", "probability")(X[100:101])[0], abs=1e-6)
    for scale in ("probability", "logit"):
        truth = graphs.brute_force_shapley(untouched(graph, "B", scale), X[100], X[:12])
        np.testing.assert_allclose(explainer.attribute(X[100], class_="B", scale=scale).values[0], truth, atol=1e-5)


@pytest.mark.parametrize("estimator", [LogisticRegression(), MLPClassifier([4], max_iter=5)])
def test_a_class_is_not_guessed_from_labels_that_are_words(estimator):
    graph = export(estimator, np.array(["good", "bad"])[Y], options={"zipmap": False})
    info = Explainer(graph, NUMBERS).info
    assert (info.classes, info.spec.output.class_) == (["bad", "good"], None)


def test_categories_and_transforms_are_read_from_the_graph():
    explainer = Explainer(export_pipeline(LogisticRegression()))
    x1, _, _, x4 = explainer.info.features
    assert (x1.transforms, x1.takes_missing, x1.has_slope) == (["Imputer", "Scaler"], True, True)
    assert (x4.type, set(x4.categories), x4.takes_missing) == ("category", set(MIXED.x4), False)
    with pytest.raises(InvalidRecords, match=r"no category 'rnet'. Did you mean 'rent'\? The allowed values are 'NA'"):
        explainer.predict({"x1": 0, "x2": 0, "x3": 0, "x4": "rnet"})


def test_a_missing_value_does_not_slip_into_a_scorecards_last_bin():
    explainer = Explainer(export(make_pipeline(bins(), LogisticRegression())), NUMBERS)
    assert not any(feature.has_slope for feature in explainer.info.features)
    with pytest.raises(InvalidRecords, match="x2 is missing"):
        explainer.predict(np.array([0, np.nan, 0, 0]))


def test_a_check_file_passes_and_catches_columns_in_the_wrong_order():
    fitted = boosting().fit(X, Y)
    graph, check = to_onnx(fitted, X[:1]).SerializeToString(), NUMBERS.assign(prediction=fitted.predict_proba(X)[:, 1])
    assert Explainer(graph, NUMBERS, check=check).info.export_check == "passed"
    assert Explainer(graph, NUMBERS).info.export_check == "not_run"
    with pytest.raises(InvalidModel, match="training order") as refusal:
        Explainer(graph, NUMBERS[["x3", "x2", "x1", "x4"]], check=check)
    gaps = np.abs(fitted.predict_proba(X[:, [2, 1, 0, 3]])[:, 1] - check.prediction)
    assert gaps[refusal.value.faults[0].record] == pytest.approx(gaps.max(), abs=1e-6)
    with pytest.raises(InvalidModel, match="other class"):
        Explainer(graph, NUMBERS, check=check.assign(prediction=1 - check.prediction))
    with pytest.raises(InvalidTable, match="column `prediction`"):
        Explainer(graph, NUMBERS, check=NUMBERS)


def test_a_graph_that_ends_in_a_logit_is_checked_by_its_logit_or_its_probability():
    rows, spec = pd.DataFrame({"x1": [0.1, 0.5, 0.9]}), graphs.spec(1, output={"kind": "logit"})
    for prediction in (rows.x1, 1 / (1 + np.exp(-rows.x1))):
        assert (
            Explainer(graphs.linear([1]), spec=spec, check=rows.assign(prediction=prediction)).info.export_check
            == "passed"
        )
    with pytest.raises(InvalidModel, match="3 of 3 rows"):
        Explainer(graphs.linear([1]), spec=spec, check=rows.assign(prediction=0.3))
