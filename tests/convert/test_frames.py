"""What `from_model` learns from the training frame, and what a converted model can then do."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from onnxplain import Explainer
from onnxplain.errors import InvalidRecords
from tests.convert.models import COMPLETE, MODELS, applicants, catboost, lightgbm, prepared
from tests.servers import environment

X, RISK = applicants(1200, 0)
Y = RISK > 0.3
DECISION = {"approve_if": "<", "threshold": 0.4}


def agrees(explainer, model, records, given=None):
    expected = model.predict_proba(records)[:, 1]
    return np.allclose(explainer.predict(records if given is None else given).outputs, expected, rtol=0, atol=1e-9)


@pytest.fixture(scope="module")
def pipeline():
    return prepared(lightgbm()).fit(X, Y)


def test_names_types_and_codes_come_from_the_frame(pipeline):
    explainer = Explainer.from_model(pipeline, X, {"features": {"income": {"label": "Income"}}})
    features = explainer.model.spec.features
    assert {name: entry.type for name, entry in features.items()} == {
        **dict.fromkeys(["income", "ratio"], "number"),
        **dict.fromkeys(["opened", "dependants"], "integer"),
        **dict.fromkeys(["purpose", "region", "term", "owner"], "category"),
    }
    assert list(features["region"].codes) == list("swne")
    assert list(features["term"].codes) == ["12", "36", "60"]
    assert features["income"].label == "Income"
    record = {"income": None, "purpose": "école", "ratio": 0.5, "region": "n", "age": 30, "term": 36, "owner": True}
    record |= {"opened": 20240105, "dependants": 2}
    assert agrees(explainer, pipeline, pd.DataFrame([record]).astype(X.dtypes), record)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
@pytest.mark.parametrize("blank", [None, np.nan])
def test_text_converts_in_each_of_its_types(dtype, blank):
    purposes = pd.Series([blank if pd.isna(value) else value for value in X.purpose], dtype=dtype)
    frame = X.assign(purpose=purposes)
    model = prepared(LogisticRegression()).fit(frame, Y)
    assert agrees(Explainer.from_model(model, frame), model, frame)


def test_a_polars_frame_converts():
    frame = pl.from_pandas(X).with_columns(pl.col("region").cast(pl.String).cast(pl.Enum(list("swne"))))
    model = prepared(LogisticRegression()).fit(frame, Y)
    assert agrees(Explainer.from_model(model, frame), model, frame)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("make", [lightgbm, HistGradientBoostingClassifier])
def test_an_array_takes_its_names_from_the_spec(make, dtype):
    array = X[COMPLETE].to_numpy(dtype)
    model = make().fit(array, Y)
    assert Explainer.from_model(model, array).model.features.names == ["X_0", "X_1", "X_2"]
    explainer = Explainer.from_model(model, array, {"inputs": {"X": COMPLETE}})
    assert explainer.model.features.names == COMPLETE
    assert agrees(explainer, model, array)


def test_columns_are_matched_by_name_though_lightgbm_goes_by_place():
    frame = X[COMPLETE].rename(columns={"age": "age in years"})
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(frame, Y)
    explainer = Explainer.from_model(model, frame.iloc[:, ::-1].assign(target=Y))
    assert agrees(explainer, model, frame)


def test_columns_that_the_model_drops_stay_out_of_the_files(tmp_path):
    frame = X.assign(name=[f"Applicant {number}" for number in range(len(X))], applied=pd.Timestamp("2026-01-01"))
    model = prepared(LogisticRegression()).fit(frame, Y)
    spec = {"decision": DECISION, "policy": {"knockouts": [{"when": "age < 21", "code": "K", "reason": "Too young"}]}}
    explainer = Explainer.from_model(model, frame, spec)
    explainer.save(tmp_path)
    assert not any(b"Applicant" in path.read_bytes() for path in tmp_path.iterdir())
    assert "name" not in pl.read_parquet(tmp_path / "background.parquet").columns
    young = frame[frame.age < 21].head(5)
    assert agrees(explainer, model, young)
    assert {decision.outcome for decision in explainer.decide(young, count=0)} == {"decline"}


def test_an_unseen_category_is_refused_unless_the_spec_allows_it(pipeline):
    records = X.head(20).assign(purpose="yacht")
    with pytest.raises(InvalidRecords, match="no category 'yacht'"):
        Explainer.from_model(pipeline, X).predict(records)
    model = prepared(LogisticRegression()).fit(X, Y)
    assert agrees(Explainer.from_model(model, X, {"features": {"purpose": {"unknown": "missing"}}}), model, records)


def test_a_category_that_the_model_refuses_is_no_category():
    frame = X[["region", "ratio"]].assign(region=X.region.cat.add_categories("abroad"))
    model = make_pipeline(make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough"), lightgbm())
    explainer = Explainer.from_model(model.fit(frame, Y), frame)
    with pytest.raises(InvalidRecords, match="no category 'abroad'"):
        explainer.predict({"region": "abroad", "ratio": 0})


def test_the_saved_files_load_as_the_same_model(pipeline, tmp_path):
    explainer = Explainer.from_model(pipeline, X, {"decision": DECISION})
    explainer.save(folder := tmp_path / "new" / "folder")
    model, background, spec, check = (
        folder / name for name in ("model.onnx", "background.parquet", "spec.json", "check.parquet")
    )
    assert json.loads(spec.read_text())["decision"]["threshold"] == 0.4
    loaded = Explainer(model, background, spec, check=check)
    assert loaded.info.id == explainer.info.id
    assert agrees(loaded, pipeline, X)
    Explainer(model, background, spec).save(folder)
    assert not check.exists()


READS_AS_MISSING = {
    "LightGBM": (0, lambda: LGBMClassifier(n_estimators=10, zero_as_missing=True, verbose=-1)),
    "XGBoost": (-1, lambda: XGBClassifier(n_estimators=10, max_depth=2, missing=-1)),
    "imputer": (-1, lambda: make_pipeline(SimpleImputer(missing_values=-1, add_indicator=True), LogisticRegression())),
}


def trained_with_marker(library):
    """Those with the marker are the best risks, and it is one step below a count of arrears."""
    marker, make = READS_AS_MISSING[library]
    frame = pd.DataFrame({"arrears": np.arange(600) % 12 + marker, "balance": np.linspace(1, 2, 600)})
    return marker, make().fit(frame, frame.arrears != marker), frame


@pytest.mark.parametrize("library", READS_AS_MISSING)
def test_advice_never_names_a_number_that_the_model_reads_as_missing(library):
    marker, model, frame = trained_with_marker(library)

    def advised(**entry):
        action = {"direction": "decrease", "step": 1}
        spec = {"decision": DECISION, "features": {"arrears": {"action": action, "min": marker, **entry}}}
        result = Explainer.from_model(model, frame, spec).counterfactuals(frame.iloc[[5]])[0]
        return [change.to for option in result.options for change in option.changes]

    assert advised(special={}) == [marker]
    assert advised() == []
    assert advised(special={"99": {}}) == []


def test_the_specs_words_for_a_special_value_are_kept():
    _, model, frame = trained_with_marker("XGBoost")
    spec = {"features": {"*": {"special": {"-1": {"label": "no file"}}}}}
    assert Explainer.from_model(model, frame, spec).info.spec.features["arrears"].special["-1"].label == "no file"


def test_bands_from_pandas_cut_keep_their_names_beside_a_missing_value():
    frame = pd.DataFrame({"band": pd.cut(np.arange(len(X)) % 40, [0, 10, 20, 40])})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(frame, Y)
    explainer = Explainer.from_model(model, frame)
    assert agrees(explainer, model, frame)
    assert agrees(explainer, model, frame.head(3))


def with_one_encoded_column(values):
    frame = pd.DataFrame({"product": pd.Series(values * 40, dtype=object)})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(frame, frame["product"] == values[1])
    return Explainer.from_model(model, frame), model, frame


def test_numbers_held_as_objects_are_encoded_as_they_were_trained():
    assert agrees(*with_one_encoded_column([1, 2, 3]))


@pytest.mark.parametrize("records", [{"product": 1}, pd.DataFrame({"product": [1] * 200}), np.ones((1, 1))])
def test_a_name_that_lost_its_leading_zero_is_not_taken_for_another_categorys_code(records):
    explainer, model, frame = with_one_encoded_column(["01", "02", "03"])
    assert agrees(explainer, model, frame)
    with pytest.raises(InvalidRecords, match="product has no category"):
        explainer.predict(records)


def ebm_of_one_feature():
    library = pytest.importorskip("interpret.glassbox")
    return library.ExplainableBoostingClassifier(outer_bags=1, max_rounds=20, smoothing_rounds=0, n_jobs=1)


READS_TEXT = {
    "an encoder": ("str", lambda: make_pipeline(OneHotEncoder(), LogisticRegression())),
    "LightGBM": ("category", lightgbm),
    "XGBoost": ("category", lambda: XGBClassifier(n_estimators=5, enable_categorical=True)),
    "CatBoost": ("str", lambda: catboost().set_params(cat_features=["purpose"])),
    "EBM": ("str", ebm_of_one_feature),
}


@pytest.mark.parametrize(("dtype", "make"), READS_TEXT.values(), ids=list(READS_TEXT))
def test_empty_text_is_scored_as_it_was_trained(dtype, make):
    frame = X[["purpose"]].fillna("").astype(dtype)
    is_empty = frame.purpose == ""
    model = make().fit(frame, Y | is_empty)
    explainer = Explainer.from_model(model, frame)
    expected = model.predict_proba(frame)[:, 1]  # XGBoost's are float32.
    np.testing.assert_allclose(explainer.predict(frame).outputs, expected, atol=1e-6)
    for record in (frame[is_empty].head(1), {"purpose": None}):
        assert explainer.predict(record).outputs[0] == pytest.approx(expected[is_empty][0], abs=1e-6)


def test_a_scorecards_special_codes_reach_the_spec():
    fitted = MODELS["optbinning scorecard"]()
    assert list(Explainer.from_model(fitted.model, fitted.X).model.spec.features["age"].special) == ["18"]


@pytest.mark.parametrize(
    "name",
    [
        "logistic regression, imputed, scaled and one-hot",
        "a scaler before a forest",
        "LightGBM, frozen, isotonic calibration",
        "stack",
        "EBM with pairs",
        "optbinning scorecard",
    ],
)
def test_the_fitted_model_approves_the_advice_and_the_offers(name):
    fitted = MODELS[name]()
    actions = {"income": {"action": {"step": 1}}, "ratio": {"action": {"step": 0.05}}}
    explainer = Explainer.from_model(fitted.model, fitted.X, {"decision": DECISION, "features": actions})
    complete = fitted.fresh.dropna()
    declined = complete[np.abs(fitted.predict(complete)[:, 1] - 0.55) < 0.1].head(3)
    changed = [
        declined.iloc[[row]].assign(**{change.feature: change.to for change in option.changes})
        for row, result in enumerate(explainer.counterfactuals(declined, count=1, robust=False))
        for option in result.options
    ]
    assert changed
    assert (fitted.predict(pd.concat(changed))[:, 1] < 0.4).all()
    offered = declined.assign(income=explainer.offers(declined, maximise="income").values[:, 0]).dropna()
    assert offered.empty or (fitted.predict(offered)[:, 1] < 0.4).all()
    function = explainer.model.function("probability", 1)
    assert 0 in function.monotone or 0 in function.bin_edges  # so that an offer is proved, and not scanned for


def test_a_module_keeps_its_mode():
    fitted = MODELS["PyTorch, a score"]()
    fitted.model[3].eval()
    before = [part.training for part in fitted.model.modules()]
    explainer = Explainer.from_model(fitted.model, fitted.X, {"output": {"kind": "logit"}})
    assert [part.training for part in fitted.model.modules()] == before
    assert explainer.info.scales == ["logit", "probability"]


def test_without_the_extra_only_from_model_fails_and_it_names_the_extra():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["pandas", "sklearn", "skl2onnx"]))
        from onnxplain import Explainer
        assert "onnxplain.convert" not in sys.modules
        Explainer.from_model(object(), [[1]])
    """
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment())
    assert "pip install 'onnxplain[convert]'" in run.stderr.splitlines()[-1]
