"""The check file's tolerance, and the cause that a failure is given, on models exported by the real libraries."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from onnxplain import Explainer
from onnxplain.contract.checks import CheckFailed
from onnxplain.engine.model.check.causes import column_order
from tests.test_docs import blocks

pytestmark = pytest.mark.filterwarnings("ignore")


def applicants(width=6, count=400, seed=0):
    """Return rows, a risk that depends on every column, and labels."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(count, width)).astype("f"), columns=[f"f{at}" for at in range(width)])
    risk = rows.to_numpy() @ (np.linspace(0.5, 1.5, width) * (-1) ** np.arange(width)) / width**0.5
    return rows, risk, (risk + random.normal(size=count) / 2 > 0).astype(int)


ROWS, RISK, DEFAULTED = applicants()


def boosted(kind=LGBMClassifier, **settings):
    return kind(**{"n_estimators": 20, "verbose": -1, "n_jobs": 1} | settings)


def export(model, rows, target):
    """Train, and return the graph with the library's own predictions."""
    library = type(model).__module__.partition(".")[0]
    data = rows if library == "lightgbm" else rows.to_numpy()
    model.fit(data, target.astype(int) if target.dtype == bool else target)
    if library == "sklearn":
        graph = to_onnx(model, data[:1].astype("f"))
    else:
        convert = getattr(onnxmltools, f"convert_{library}")
        graph = convert(model, initial_types=[("X", FloatTensorType([None, rows.shape[1]]))])
    predictions = model.predict_proba(data)[:, 1] if hasattr(model, "predict_proba") else model.predict(data)
    return graph.SerializeToString(), predictions.astype(float)


def passes(graph, rows, predictions, spec=None):
    return Explainer(graph, rows, spec, check=rows.assign(prediction=predictions)).info.export_check == "passed"


def cause(graph, rows, predictions, spec=None):
    with pytest.raises(CheckFailed) as refusal:
        passes(graph, rows, predictions, spec)
    return refusal.value.detail


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """What a search finds must not depend on how busy the machine is."""
    for search in ("column_order", "codes", "rows"):
        monkeypatch.setattr(f"onnxplain.engine.model.check.causes.{search}._SECONDS", 60)


@pytest.fixture(scope="module")
def classifier():
    return export(boosted(), ROWS, DEFAULTED)


@pytest.fixture(scope="module")
def regressor():
    return export(boosted(LGBMRegressor), ROWS, RISK)


def test_the_tolerance_follows_each_rows_size():
    losses = np.exp(6 * RISK + 3)
    model = boosted(LGBMRegressor, objective="tweedie", n_estimators=300, min_child_samples=2)
    graph, predictions = export(model, ROWS, losses)
    ours = Explainer(graph, ROWS).model.decision_outputs(ROWS.to_numpy(float))
    assert np.abs(ours - predictions).max() > 1e-4 * np.median(predictions)
    assert passes(graph, ROWS, predictions)
    for row in np.argsort(predictions)[[200, -1]]:
        assert "on 1 of 400 rows" in cause(graph, ROWS, predictions * np.where(np.arange(400) == row, 1.001, 1))


def test_a_score_in_tiny_units_can_fail():
    graph, predictions = export(LinearRegression(), ROWS, RISK * 1e-6)
    assert passes(graph, ROWS, predictions)
    assert "sign is reversed" in cause(graph, ROWS, -predictions)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: 1 - p, "other class's probability"),
        (lambda p: np.log(p / (1 - p)), "prediction = logit(graph)"),
        (lambda p: 100 * p, "prediction = 100 * graph."),
        (lambda p: p.round(2), "rounded to multiples of 0.01"),
        (lambda p: p.round(3), "rounded to multiples of 0.001"),
        (lambda p: p.round(), "predicted label"),
        (np.sort, "shuffled"),
        (lambda p: np.roll(p, 1), "shuffled"),
        (lambda p: p / (p + (1 - p) * np.e), "logit(prediction) = logit(graph) - 1."),
    ],
)
def test_a_changed_probability_is_named(classifier, change, words):
    graph, predictions = classifier
    assert words in cause(graph, ROWS, change(predictions))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (np.negative, "sign is reversed"),
        (np.exp, "prediction = exp(graph):"),
        (np.expm1, "exp(graph) - 1"),
        (lambda s: 1 / (1 + np.exp(-s)), "lacks a final sigmoid"),
        (lambda s: s + 0.25, "prediction = graph + 0.25."),
        (lambda s: 600 - 20 * s, "prediction = -20 * graph + 600."),
        (lambda s: [float(f"{one:.2g}") for one in s], "2 significant digits"),
    ],
)
def test_a_changed_score_is_named(regressor, change, words):
    graph, predictions = regressor
    assert words in cause(graph, ROWS, change(predictions))


def test_another_of_three_classes_is_named():
    grades = np.array(["A", "B", "C"])[np.digitize(RISK, [-0.5, 0.5])]
    graph, predictions = export(LogisticRegression(), ROWS, grades)
    assert "It is that of 'B'" in cause(graph, ROWS, predictions, {"output": {"class": "C"}})


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (boosted(sigmoid=2), "logit(prediction) = 2 * logit(graph)."),
        (boosted(sigmoid=0.5), "logit(prediction) = 0.5 * logit(graph)."),
        (XGBRegressor(objective="reg:logistic", n_estimators=10, n_jobs=1), "a sigmoid of the graph's output"),
        (XGBClassifier(objective="multi:softprob", num_class=2, n_estimators=10, n_jobs=1), "-1 * logit(graph)"),
    ],
)
def test_an_export_that_loses_a_setting_is_named(model, words):
    graph, predictions = export(model, ROWS, DEFAULTED)
    assert words in cause(graph, ROWS, predictions)


def without_exp(graph):
    """As CatBoost exports a Poisson loss, and as skl2onnx did before its version 1.21."""
    proto = onnx.load_from_string(graph)
    (last,) = (node for node in proto.graph.node if node.op_type == "Exp")
    last.op_type = "Identity"
    return proto.SerializeToString()


def test_a_missing_exp_is_named_and_the_manuals_fix_mends_it(tmp_path, monkeypatch):
    graph, predictions = export(HistGradientBoostingRegressor(loss="poisson", max_iter=10), ROWS, np.exp(RISK))
    graph = without_exp(graph)
    assert "lacks a final exp" in cause(graph, ROWS, predictions)
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(graph)
    exec(blocks("exporting", "python")[-1][0], {})
    assert passes("model.onnx", ROWS, predictions)


def order_advised(detail, sent):
    wanted, present = (re.findall(r"'(\w+)'", part) for part in detail.split(" That is")[0].split("now gets"))
    replacements = dict(zip(present, wanted, strict=True))
    return [replacements.get(name, name) for name in sent]


@pytest.mark.parametrize("model", [boosted(), LogisticRegression()])
@pytest.mark.parametrize("seed", range(4))
def test_shuffled_columns_are_put_back(model, seed):
    graph, predictions = export(model, ROWS, DEFAULTED)
    rows = ROWS.set_axis(list("dbfaec"), axis=1)
    sent = list(np.random.default_rng(seed).permutation(rows.columns))
    assert order_advised(cause(graph, rows[sent], predictions), sent) == list(rows)


def test_only_the_swapped_columns_of_a_wide_model_are_named():
    rows, _, defaulted = applicants(width=60)
    graph, predictions = export(LogisticRegression(), rows, defaulted)
    sent = [{"f7": "f41", "f41": "f7"}.get(name, name) for name in rows]
    assert "given 'f7', 'f41' where it now gets 'f41', 'f7'." in cause(graph, rows[sent], predictions)


def test_the_check_files_own_order_is_found_however_wide_the_model():
    rows, _, defaulted = applicants(width=50)
    graph, predictions = export(LogisticRegression(), rows, defaulted)
    sent = list(np.random.default_rng(0).permutation(rows.columns))
    with pytest.raises(CheckFailed) as refusal:
        Explainer(graph, rows[sent], check=rows.assign(prediction=predictions))
    assert order_advised(refusal.value.detail, sent) == list(rows)
    assert "the order of the check file's own columns" in refusal.value.detail


def test_one_column_moved_is_said_to_be_so_although_the_trees_leave_many_unread():
    rows, _, defaulted = applicants(width=120)
    graph, predictions = export(boosted(n_estimators=5), rows, defaulted)
    assert "'f0' moves to column 1." in cause(graph, rows[[*rows.columns[1:], "f0"]], predictions)


def test_a_thorough_shuffle_is_undone_from_the_split_points():
    rows, _, defaulted = applicants(width=30, count=1000)
    rows = (rows + 3 * np.random.default_rng(0).permutation(30)).astype("f")
    graph, predictions = export(boosted(n_estimators=40), rows, defaulted)
    sent = list(np.random.default_rng(1).permutation(rows.columns))
    assert order_advised(cause(graph, rows[sent], predictions), sent) == list(rows)


def test_a_row_that_the_right_order_leaves_wrong_is_counted(classifier):
    graph, predictions = classifier
    detail = cause(graph, ROWS.iloc[:, [1, 0, 2, 3, 4, 5]], predictions + 0.01 * (np.arange(400) == 7))
    assert "All rows but 1 agree once the graph is given 'f0', 'f1' where" in detail


def test_a_search_that_runs_out_of_time_claims_nothing(classifier, monkeypatch):
    monkeypatch.setattr(column_order, "_SECONDS", -1)
    graph, predictions = classifier
    assert "No cause was found" in cause(graph, ROWS.iloc[:, [1, 0, 2, 3, 4, 5]], predictions)


@pytest.mark.parametrize("levels", [[1, 2, 3], [10, 20, 40]])
def test_numbered_categories_are_given_their_codes(levels):
    drawn = np.random.default_rng(1).integers(3, size=(2, 400))
    rows = ROWS.assign(housing=np.take(levels, drawn[0]), region=np.take(levels, drawn[1]))
    trained_on = rows.astype({"housing": "category", "region": "category"})
    graph, predictions = export(boosted(), trained_on, RISK + 2 * (drawn[0] == 1) - 2 * (drawn[1] == 0) > 0)
    detail = cause(graph, rows, predictions)
    codes = {"codes": {str(level): code for code, level in enumerate(levels)}}
    assert json.loads(detail.partition('"features": ')[2]) == {"housing": codes, "region": codes}
    assert ("off by one" in detail) == (levels == [1, 2, 3])


def test_named_categories_in_another_order_are_given_their_codes():
    drawn = np.random.default_rng(1).integers(3, size=400)
    rows = ROWS.assign(housing=np.take(["rent", "own", "free"], drawn))
    graph, predictions = export(boosted(), rows.astype({"housing": "category"}), RISK + 2 * drawn > 2)
    detail = cause(graph, rows, predictions, {"features": {"housing": {"codes": {"rent": 0, "own": 1, "free": 2}}}})
    assert passes(graph, rows, predictions, {"features": json.loads(detail.partition('"features": ')[2])})


def with_gaps():
    absent = np.random.default_rng(2).random((2, 400)) < 0.15
    return ROWS.assign(f2=ROWS.f2.mask(absent[0]), f5=ROWS.f5.mask(absent[1]))


def export_without_missing_branches(forest, rows):
    """As skl2onnx exported a forest before its version 1.21: every missing value goes the same way."""
    graph, predictions = export(forest, rows, DEFAULTED)
    proto = onnx.load_from_string(graph)
    (flags,) = (one for one in proto.graph.node[0].attribute if one.name == "nodes_missing_value_tracks_true")
    flags.ints[:] = [0] * len(flags.ints)
    return proto.SerializeToString(), predictions


def test_a_forest_on_missing_values_names_the_features_and_an_imputer_mends_it():
    rows = with_gaps()
    forest = RandomForestClassifier(10, max_depth=5, random_state=0)
    graph, predictions = export_without_missing_branches(forest, rows)
    assert "Only rows with missing values differ. Each lacks one of 'f2', 'f5'," in cause(graph, rows, predictions)
    graph, predictions = export(make_pipeline(SimpleImputer(), forest), rows, DEFAULTED)
    assert passes(graph, rows, predictions)


def test_zeros_taken_for_missing_values_are_named():
    rows = with_gaps().fillna(0)
    graph, predictions = export(boosted(zero_as_missing=True), rows, DEFAULTED | (rows.f2 == 0))
    assert "took zeros for missing values" in cause(graph, rows, predictions)


def test_dates_above_two_to_the_24_are_named_and_days_mend_them():
    days = np.random.default_rng(3).integers(1, 29, size=400)
    defaulted = RISK + 2 * (days % 7 < 3) > 1
    rows = ROWS.assign(opened=20230100 + days)
    graph, predictions = export(boosted(), rows, defaulted)
    assert re.search(r"above 2\^24.* 'opened'\.", cause(graph, rows, predictions))
    graph, predictions = export(boosted(), ROWS.assign(opened=days), defaulted)
    assert passes(graph, ROWS.assign(opened=days), predictions)


def test_rows_next_to_a_split_behind_a_scaler_are_named():
    # Trained on even numbers, the trees split at odd ones.
    rows = (ROWS * 5).round().astype(float) * 2 + 41
    model = make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=20, random_state=0))
    graph, _ = export(model, rows, DEFAULTED)
    rows = rows + 1
    assert "next to a split behind a scaler" in cause(graph, rows, model.predict_proba(rows.to_numpy())[:, 1])


@pytest.mark.parametrize("seed", range(6))
def test_no_cause_is_made_up(seed, monkeypatch):
    monkeypatch.setattr(column_order, "_SECONDS", 0.5)
    random = np.random.default_rng(seed)
    rows = with_gaps().assign(f0=(ROWS.f0 * 2).round(), f1=ROWS.f1 * 1e8)
    graph, predictions = export(boosted(), rows, DEFAULTED)
    struck = random.permutation(400) < [1, 2, 5, 40, 200, 400][seed]
    detail = cause(graph, rows, predictions + struck * random.uniform(0.001, 0.02, 400))
    assert "No cause was found" in detail
    assert '"Wrong exports"' in detail


def test_another_models_predictions_have_no_cause(classifier):
    _, predictions = export(boosted(n_estimators=21), ROWS, DEFAULTED)
    assert "No cause was found" in cause(classifier[0], ROWS, predictions)
