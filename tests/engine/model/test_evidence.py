"""Uploads with no check file: a wrong one is refused by what it shows, and a sound one never is."""

import json

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import xgboost
from onnx import helper
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC, NuSVC

from onnxplain import Explainer
from onnxplain.engine.model.onnx import local_functions
from onnxplain.errors import InvalidModel, InvalidRecords, InvalidSpec
from tests import graphs

pytestmark = pytest.mark.filterwarnings("ignore")

_random = np.random.default_rng(0)
ROWS = 1_500
LOANS = pd.DataFrame(
    {
        "income": _random.lognormal(10.5, 0.5, ROWS).round(),
        "age": _random.integers(18, 80, ROWS),
        "debt_ratio": _random.beta(2, 4, ROWS),
        "late_payments": _random.poisson(0.7, ROWS),
        "score": _random.normal(680, 60, ROWS).round(),
    }
).astype("float32")
RISK = (LOANS.rank(pct=True) @ [-1, -0.6, 1.2, 1, -1]).to_numpy() + _random.normal(size=ROWS) / 4
DEFAULTED = (np.quantile(RISK, 0.7) < RISK).astype(int)


def export(estimator, frame=LOANS, target=DEFAULTED):
    rows, inputs = frame.to_numpy(), [("X", FloatTensorType([None, frame.shape[1]]))]
    if isinstance(estimator, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(estimator.fit(frame, target), initial_types=inputs).SerializeToString()
    if isinstance(estimator, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(estimator.fit(rows, target), initial_types=inputs).SerializeToString()
    return to_onnx(estimator.fit(rows, target), rows[:1]).SerializeToString()


def refusal(*arguments, **options):
    with pytest.raises(InvalidModel) as caught:
        Explainer(*arguments, **options)
    return caught.value


def warning_codes(explainer):
    return {warning.code for warning in explainer.info.warnings}


@pytest.mark.parametrize("svm", [SVC(), SVC(kernel="linear"), NuSVC(nu=0.3)], ids=str)
@pytest.mark.parametrize("classes", [(0, 1), ("bad", "good")])
def test_an_svms_scores_are_the_librarys_and_agree_with_its_label(svm, classes):
    pipeline = make_pipeline(StandardScaler(), svm)
    graph = export(pipeline, LOANS[:400], np.array(classes)[DEFAULTED[:400]])
    spec = {"output": {"class": classes[1]}, "decision": {"approve_if": "<", "threshold": 0}}
    rows = LOANS[400:500].to_numpy()
    for background in (LOANS[:30], LOANS[DEFAULTED == 1][:30]):
        predictions = Explainer(graph, background, spec).predict(rows)
        np.testing.assert_allclose(predictions.outputs, pipeline.decision_function(rows), atol=1e-3)
        assert (predictions.approved == (pipeline.predict(rows) == classes[0])).all()
    exact = graphs.brute_force_shapley(pipeline.decision_function, rows[0], LOANS[:30].to_numpy())
    np.testing.assert_allclose(Explainer(graph, LOANS[:30], spec).attribute(rows[0]).values[0], exact, atol=1e-3)


@pytest.mark.parametrize("cuts", [[0.7], [0.3, 0.7]])
def test_an_svm_that_a_wrapper_reverses_is_refused_and_the_fix_works(cuts):
    grades = np.digitize(RISK[:300], np.quantile(RISK, cuts))
    wrapped = make_pipeline(StandardScaler(), OneVsRestClassifier(SVC()))
    assert "ranks applicants backwards" in refusal(export(wrapped, LOANS[:300], grades), LOANS[:300]).detail
    wrapped = make_pipeline(StandardScaler(), OneVsRestClassifier(SVC(probability=True, random_state=0)))
    outputs = Explainer(export(wrapped, LOANS[:300], grades), LOANS[:300]).predict(LOANS[:50], class_=1).outputs
    np.testing.assert_allclose(outputs, wrapped.predict_proba(LOANS[:50].to_numpy())[:, 1], atol=1e-3)


def labelled_graph(label_nodes, name="label"):
    """The probabilities [1 - p, p], for p = sigmoid(x1 - x2), and a label."""
    nodes = [
        helper.make_node("MatMul", ["X", "w"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["probabilities"]),
    ]
    constants = {"w": np.float32([[0, 1], [0, -1]]), "high": np.float32(0.9), "one": np.array(1)}
    proto = onnx.load_from_string(graphs.model(nodes, 2, constants))
    proto.graph.node.extend([*label_nodes, helper.make_node("Identity", ["chosen"], [name])])
    proto.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, None))
    return proto.SerializeToString()


PAIRS = graphs.records(_random.normal(size=(60, 2)))
MIN_LIKELY = [helper.make_node("ArgMin", ["probabilities"], ["chosen"], axis=1, keepdims=0)]


def test_scores_that_oppose_the_label_are_refused_unless_the_library_confirms_them():
    graph = labelled_graph(MIN_LIKELY)
    error = refusal(graph, PAIRS)
    assert error.code == "wrong_export" and "'label'" in error.detail
    check = [record | {"prediction": 1 / (1 + np.exp(record["x2"] - record["x1"]))} for record in PAIRS]
    assert "wrong_export" in warning_codes(Explainer(graph, PAIRS, check=check))


def test_a_label_from_a_tuned_threshold_or_a_flag_of_another_meaning_is_no_evidence():
    tuned = [
        helper.make_node("Gather", ["probabilities", "one"], ["p"], axis=1),
        helper.make_node("Greater", ["p", "high"], ["is_high"]),
        helper.make_node("Cast", ["is_high"], ["chosen"], to=onnx.TensorProto.INT64),
    ]
    between = [record for record in PAIRS if 0 < record["x1"] - record["x2"] < 2]  # likelier than not, and labelled 0
    assert "wrong_export" not in warning_codes(Explainer(labelled_graph(tuned), between))
    assert "wrong_export" not in warning_codes(Explainer(labelled_graph(MIN_LIKELY, "approved"), PAIRS))


def test_scores_of_pairs_of_classes_are_not_taken_for_the_classes():
    grades = np.digitize(RISK[:300], np.quantile(RISK, [0.3, 0.7]))
    graph = export(make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo")), LOANS[:300], grades)
    assert refusal(graph, LOANS[:300]).code == "wrong_export"


def test_a_rewritten_graph_that_differs_from_the_upload_is_refused(monkeypatch):
    graph = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18, "local": 1]> g (float[N, 1] X) => (float[N, 1] Y) { Y = local.F(X) }
        <domain: "local", opset_import: ["": 18]> F <slope: float = 0.8> (X) => (Y) {
            Y = HardSigmoid <alpha: float = @slope> (X) }
    """).SerializeToString()
    monkeypatch.setattr(local_functions, "_write_out_defaults", lambda *_: None)
    assert refusal(graph).code == "unsupported_graph"


WIDE = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=15, max_depth=4, n_jobs=1),
    "scaled forest": lambda: make_pipeline(StandardScaler(), RandomForestClassifier(5, max_depth=6, random_state=0)),
    "standardised": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "min-max": lambda: make_pipeline(MinMaxScaler(), LogisticRegression()),
    "bins": lambda: make_pipeline(KBinsDiscretizer(encode="onehot-dense"), LogisticRegression()),
}


@pytest.fixture(scope="module", params=WIDE)
def wide(request):
    return export(WIDE[request.param]())


def test_columns_out_of_order_are_refused_and_named(wide):
    error = refusal(wide, LOANS[["age", "income", "debt_ratio", "late_payments", "score"]])
    assert error.code == "wrong_column_order"
    assert {fault.feature for fault in error.faults} == {"age", "income"}
    assert error.faults[0].message.endswith("Those values fit 'income'.")
    for names in (sorted(LOANS), list(LOANS)[::-1], np.roll(list(LOANS), 1).tolist()):
        assert refusal(wide, LOANS[names][:50]).code == "wrong_column_order"
        assert refusal(wide, LOANS, {"inputs": {"X": names}}).code == "wrong_column_order"


def test_a_small_or_one_sided_background_is_no_evidence(wide):
    by_risk = LOANS.iloc[np.argsort(Explainer(wide, LOANS).predict(LOANS).outputs)]
    samples = [LOANS.sample(50, random_state=seed) for seed in range(5)]
    for background in [*samples, by_risk[-300:], by_risk[-50:], by_risk[:50]]:
        assert "wrong_column_order" not in warning_codes(Explainer(wide, background))


def test_amounts_that_trade_ranges_among_the_declined_are_no_clear_evidence():
    random = np.random.default_rng(2)
    is_bad = random.random(4_000) < 0.07
    savings = random.lognormal(8, 1, 4_000) * np.where(is_bad, 0.03, 1)
    arrears = random.lognormal(5, 1, 4_000) * np.where(is_bad, 25, 1)
    frame = pd.DataFrame({"savings": savings, "arrears": arrears}).astype("float32")
    graph = export(make_pipeline(RobustScaler(), LogisticRegression()), frame, is_bad.astype(int))
    assert "column_order_unconfirmed" in warning_codes(Explainer(graph, frame[is_bad]))
    assert "column_order_unconfirmed" not in warning_codes(Explainer(graph, frame))


def categorical(levels, effects=(0, 2, -2)):
    """Return a LightGBM model of a pandas category, its export, and its training frame with the levels as values."""
    random = np.random.default_rng(1)
    codes = random.integers(len(levels), size=ROWS)
    frame = pd.DataFrame({"income": random.normal(size=ROWS), "housing": pd.Categorical.from_codes(codes, levels)})
    target = frame["income"] + np.take(effects, codes) + random.normal(size=ROWS) > 0
    booster = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)
    graph = export(booster, frame, target.astype(int))
    return booster.predict_proba(frame)[:, 1], graph, frame.astype({"housing": type(levels[0])})


@pytest.mark.parametrize("levels", [[1, 2, 3], [12, 36, 60], [0.5, 1.0, 1.5], [36, 60], [0, 30, 60], [-1, 0, 1]])
def test_a_category_with_numbers_for_levels_needs_codes_and_then_scores_as_the_library(levels):
    expected, graph, frame = categorical(levels, effects=(1, -1, 0))
    error = refusal(graph, frame)
    assert error.code == "wrong_category_codes"
    codes = json.loads(error.faults[0].message.partition('"codes": ')[2].removesuffix("."))
    explainer = Explainer(graph, frame, {"features": {"housing": {"codes": codes}}})
    by_text = frame.assign(housing=frame["housing"].map("{:g}".format))
    for records in (frame, frame.to_dict("records"), by_text.to_dict("records"), frame.to_csv(index=False).encode()):
        np.testing.assert_allclose(explainer.predict(records).outputs, expected, atol=1e-5)
    np.testing.assert_allclose(explainer.predict(frame.to_numpy()).outputs, expected, atol=1e-5)
    with pytest.raises(InvalidRecords, match="housing has no category"):
        explainer.predict({"income": 0, "housing": min({0, 1, 2} - set(levels))})


def test_codes_that_start_at_one_are_refused_too():
    _, graph, frame = categorical([1, 2, 3], effects=(1, -1, 0))
    spec = {"features": {"housing": {"codes": {"own": 1, "rent": 2, "free": 3}}}}
    assert refusal(graph, frame, spec).code == "wrong_category_codes"


def test_levels_that_the_tests_cannot_tell_from_codes_get_a_warning():
    _, graph, frame = categorical([1, 2, 3], effects=(2, 0, -2))  # the trees test the codes 1 and 2, and never 0
    assert "category_codes_unconfirmed" in warning_codes(Explainer(graph, frame))
    assert "category_codes_unconfirmed" not in warning_codes(Explainer(graph, frame.assign(housing=frame.housing - 1)))


def test_a_code_that_the_declined_never_have_is_no_evidence():
    expected, graph, frame = categorical([0, 1, 2], effects=(-8, 1, 2))
    declined = frame[expected > 0.5]
    assert 0 not in set(declined["housing"])
    explainer = Explainer(graph, declined)
    with pytest.raises(InvalidRecords, match="a category's code"):
        explainer.predict({"income": 0, "housing": 1.5})


def test_advice_and_rules_speak_of_numbered_names_and_never_of_codes():
    _, graph, frame = categorical([1, 2, 3], effects=(0, 2, -2))
    housing = {"codes": {"1": 0, "2": 1, "3": 2}, "action": {"to": [1, 3]}}
    spec = {"features": {"housing": housing}, "decision": {"approve_if": "<", "threshold": 0.6}}
    record = {"income": -0.5, "housing": 2}
    for rule, advised in (("housing != '1'", "3"), ("housing IN ('1', '2')", "1")):
        (option,) = Explainer(graph, frame, spec | {"rules": [rule]}).counterfactuals(record)[0].options
        assert [(change.from_, change.to) for change in option.changes] == [("2", advised)]
    for rule in ("income / housing < 1", "housing != 1", "housing IN (2, 3)"):
        with pytest.raises(InvalidSpec, match="with names in single quotes"):
            Explainer(graph, frame, spec | {"rules": [rule]})


def test_a_lender_whose_background_holds_codes_may_go_on_sending_them():
    expected, graph, frame = categorical([0, 1])
    explainer = Explainer(graph, frame, {"features": {"housing": {"codes": {"36": 0, "60": 1}}}})
    by_name = frame.assign(housing=frame["housing"].map({0: 36, 1: 60}))
    for records in (frame, by_name):
        np.testing.assert_allclose(explainer.predict(records).outputs, expected, atol=1e-5)
