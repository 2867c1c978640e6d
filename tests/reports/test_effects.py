"""The effects report's curves, against scikit-learn, closed forms and plain loops."""

import numpy as np
import polars as pl
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from onnxplain import Explainer, demo
from onnxplain.errors import InvalidRequest
from onnxplain.present.charts import draw, report_charts
from onnxplain.present.language import language
from onnxplain.reports import effects
from onnxplain.reports.effects.report import Effects
from tests import graphs


def frame(rows):
    return pl.DataFrame(np.array(rows, float), graphs.names(np.shape(rows)[1]), orient="row")


def explainer_of(graph, background, **spec):
    return Explainer(graph, frame(background), graphs.spec(np.shape(background)[1], **spec))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        GradientBoostingClassifier(n_estimators=20, random_state=0),
        RandomForestClassifier(5, random_state=0),
        LogisticRegression(),
        MLPClassifier((4,), max_iter=50, random_state=0),
        SVC(),
    ],
)
def test_partial_dependence_equals_scikit_learns(estimator):
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 3)).astype(np.float32)
    estimator.fit(rows, 1 * (rows[:, 0] * rows[:, 1] + rows[:, 2] > 0))
    is_score = isinstance(estimator, SVC)
    graph = to_onnx(estimator, rows[:1], options={"zipmap": False}).SerializeToString()
    explainer = explainer_of(graph, rows[:20])
    scale = "score" if is_score else "probability"
    report = effects(explainer, frame(rows), scale=scale, attributions=False, rows=50, grid_points=6)
    for index, effect in enumerate(report.features):
        expected = partial_dependence(estimator, rows, [index], custom_values={index: effect.grid}, method="brute")
        assert effect.partial_dependence == pytest.approx(expected["average"][0], abs=1e-5)
        assert (len(effect.grid), sum(effect.rows)) == (6, 300)


def test_slices_and_chunks_add_up_to_plain_means_of_attributions(monkeypatch):
    monkeypatch.setattr(Effects, "rows_per_chunk", lambda self: 70)
    random = np.random.default_rng(1)
    graph = graphs.ensemble([graphs.random_tree(random, 2, 4) for _ in range(5)], 2)
    rows = random.choice([0, 1, 2, 3, -999, np.nan], (200, 2))
    explainer = explainer_of(graph, rows[:30], features={"x1": {"special": {"-999": {"label": "no file"}}}})
    records = frame(rows).with_columns(region=pl.Series(random.choice(["north", "south"], 200)))
    report = effects(explainer, records, features=["x1"], by="region")
    values = explainer.attribute(frame(rows)).values[:, 0]
    predict = graphs.onnxruntime_function(graph)
    assert [part.name for part in report.slices] == ["north", "south"]
    for part in (report, *report.slices):
        (effect,) = part.features
        is_in = np.ones(200, bool) if part is report else (records["region"] == part.name).to_numpy()
        assert effect.grid == [0, 1, 2, 3, -999, None]
        assert effect.grid_labels[-2:] == ["no file", "missing"]
        for at, value in enumerate(np.array(effect.grid, float)):
            has_it = is_in & np.isclose(rows[:, 0], value, equal_nan=True)
            changed = np.column_stack([np.full(is_in.sum(), value), rows[is_in, 1]])
            assert effect.rows[at] == has_it.sum()
            assert effect.mean_attribution[at] == pytest.approx(values[has_it].mean())
            assert effect.partial_dependence[at] == pytest.approx(predict(changed).mean(), abs=1e-5)


def test_intervals_cover_the_populations_curve():
    explainer = explainer_of(graphs.linear([2, 1]), [[0, 0], [0, 0]])
    random = np.random.default_rng(0)
    covered = []
    for _ in range(200):
        rows = np.column_stack([random.uniform(0, 2, 40), random.normal(3, 1, 40)])
        (effect,) = effects(explainer, frame(rows), features=["x1"], grid={"x1": [0.5, 1.5]}).features
        curve, attribution = effect.partial_dependence_interval[0], effect.mean_attribution_interval[1]
        covered.append([curve[0] <= 4 <= curve[1], attribution[0] <= 3 <= attribution[1]])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.04)


def test_derived_features_follow_and_a_value_with_no_output_is_null():
    explainer = explainer_of(graphs.linear([0, 0, 1]), [[1, 1, 1], [4, 2, 2]], derived={"x3": "x1 / x2"})
    records = pl.DataFrame({"x1": [2, 4, "bad"], "x2": [1, 2, 3]}, strict=False)
    report = effects(explainer, records, features=["x2"], grid={"x2": [0, 1, 2]})
    assert report.features[0].partial_dependence == [None, pytest.approx(3), pytest.approx(1.5)]
    assert (report.rows, report.failed) == (2, 1)
    assert [warning.code for warning in report.warnings] == ["rows_left_out", "no_output"]


def test_a_model_with_no_background_still_has_curves():
    report = effects(Explainer(graphs.linear([1, 1]), spec=graphs.spec(2)), frame([[0, 1], [2, 3]]))
    assert report.features[0].partial_dependence == pytest.approx([2, 4])
    assert report.features[0].mean_attribution is None
    assert [warning.code for warning in report.warnings] == ["no_background"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"features": ["x3"]}, "no feature"),
        ({"monotone": {"x1": "up"}}, "increasing"),
        ({"features": []}, "nothing to report"),
        ({"grid": {"x1": [1e300]}}, "cannot hold"),
    ],
)
def test_a_bad_request_names_its_cause(options, cause):
    rows = [[0, 1], [2, 3]]
    with pytest.raises(InvalidRequest, match=cause):
        effects(explainer_of(graphs.linear([1, 1]), rows), frame(rows), **options)


@pytest.mark.parametrize("locale", ["en", "zh", "es"])
def test_every_feature_has_its_charts_in_each_language(locale):
    files = demo.build()
    explainer = Explainer(*files)
    number = next(feature.name for feature in explainer.info.features if feature.type == "number")
    report = effects(explainer, files.background, locale=locale, by="housing", monotone={number: "increasing"})
    charts = report_charts(report, language(locale))
    assert set(charts) == {
        f"{kind}.{each.feature}" for kind in ("dependence", "attribution") for each in report.features
    }
    assert len(charts[f"dependence.{number}"].curves) == 1 + len(report.slices)
    assert all("nan" not in draw(chart, language(locale)) for chart in charts.values())
    assert report.monotone[0].alt_text in report.alt_text


def test_a_notebook_says_how_many_rows_of_a_long_table_it_shows():
    records = pl.DataFrame({"x1": [0.0, 1, 2], "x2": [0.0, 1, 2]})
    explainer = Explainer(graphs.linear([1, 1]), records, graphs.spec(2))
    report = effects(explainer, records, features=["x1"], grid={"x1": np.arange(150.0)})
    assert "<td>The first 100 of 150 are shown.</td>" in report._repr_html_()
