from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2

from onnxplain import Explainer
from onnxplain.contract import limits
from onnxplain.demo.applicants import draw_applicants
from onnxplain.errors import InvalidTable, NotApplicable
from onnxplain.present.charts import draw, report_charts
from onnxplain.present.language import language
from onnxplain.reports import drift
from tests import graphs
from tests.reports.populations.cases import WEIGHTS, by_feature, codes, is_finite, lender, linear, normal, trees


def psi_by_hand(reference, current, special=()):
    """Return PSI and its limit, from the formula."""
    numbers = [value for value in reference if value is not None and value not in special]
    edges = sorted(set(np.quantile(numbers, np.arange(1, 10) / 10)))

    def bin_of(value):
        return ("own", value) if value is None or value in special else sum(value > edge for edge in edges)

    bins = [*range(len(edges) + 1), *(("own", value) for value in (None, *special))]
    counts = [Counter(map(bin_of, side)) for side in (reference, current)]
    e, a = (np.array([side[each] + 0.5 for each in bins]) for side in counts)
    e, a = e / e.sum(), a / a.sum()
    return ((a - e) * np.log(a / e)).sum(), (1 / len(reference) + 1 / len(current)) * chi2.ppf(0.99, len(bins) - 1)


def test_psi_follows_its_formula_with_ties_special_and_missing_values():
    explainer = trees(features={"x2": {"special": {"-9": {}}}})

    def spoiled(frame, every):
        place = pl.int_range(pl.len())
        x2 = pl.when(place % every == 0).then(-9.0).when(place % every > 1).then(pl.col("x2"))
        return frame.with_columns(x2=x2, x3=pl.col("x3").round().clip(0))

    reference, current = spoiled(normal(700, 1), 20), spoiled(normal(300, 2), 5)
    found = by_feature(drift(explainer, current, reference))
    for name, feature in found.items():
        expected = psi_by_hand(reference[name].to_list(), current[name].to_list(), [-9] if name == "x2" else [])
        assert (feature.psi, feature.psi_limit) == pytest.approx(expected)
        assert feature.drifted == (name == "x2")
    assert found["x2"].missing_share == pytest.approx((0.05, 0.2))


def test_a_category_has_a_bin_for_each_value():
    records = draw_applicants(300)[0].with_columns(housing=pl.lit("rent"))
    before = draw_applicants(12_000)[0].head(2_000)["housing"]
    e = np.array([(before == name).sum() + 0.5 for name in ("rent", "own", "mortgage", "")])
    a = np.array([300.5, 0.5, 0.5, 0.5])
    e, a = e / e.sum(), a / a.sum()
    first = drift(lender(), records).features[0]
    assert (first.feature, first.psi) == ("housing", pytest.approx((a - e) @ np.log(a / e)))


def test_contributions_have_their_closed_form_and_sum_to_the_shift():
    reference, current = normal(500, 1), normal(400, 2).with_columns(pl.col("x2") + 1)
    report = drift(linear(), current, reference)
    expected = WEIGHTS * (current.to_numpy().mean(axis=0) - reference.to_numpy().mean(axis=0))
    assert [by_feature(report)[name].contribution for name in current.columns] == pytest.approx(expected, abs=1e-6)
    assert report.shift == pytest.approx(expected.sum(), abs=1e-6)
    assert report.exact and abs(report.completeness_residual) < 1e-6
    assert report.features[0].feature == "x2"
    assert [alert.feature for alert in report.alerts if alert.code == "feature_drift"] == ["x2"]


def test_a_blanked_input_ranks_first_and_alerts():
    report = drift(trees(), normal(400, 3).with_columns(x1=None))
    assert report.features[0].feature == "x1" and report.features[0].missing_share == (0, 1)
    alerts = {(alert.code, alert.feature) for alert in report.alerts}
    assert {("missing_share", "x1"), ("feature_drift", "x1"), ("outcome_shift", None), ("output_drift", None)} <= alerts
    before, now = report.outcomes["decline"].share
    assert before < 0.3 and now == 1


def test_a_blanked_input_that_the_model_cannot_take_alerts_too():
    records = normal(400, 3).with_columns(x2=pl.when(pl.int_range(pl.len()) % 4 > 0).then("x2"))
    report = drift(linear(), records)
    assert (report.rows, report.failed) == (300, 100)
    assert [(alert.code, alert.feature) for alert in report.alerts] == [("rows_left_out", "x2")]


def test_outcomes_and_reasons_are_those_of_decide():
    applicants = draw_applicants(900)[0]
    sides = applicants[:500], applicants[500:].with_columns(pl.col("late_payments") + 2)
    report = drift(lender(), sides[1], sides[0])
    for place, side in enumerate(sides):
        decisions = list(lender().decide(side, count=0))
        outcomes = Counter(each.outcome for each in decisions)
        assert {name: each.count[place] for name, each in report.outcomes.items()} == outcomes
        reasons = Counter(reason.code for each in decisions for reason in each.reasons)
        assert {each.code: each.count[place] for each in report.reasons if each.count[place]} == reasons
        first = report.reasons[0]
        assert first.share[place] == pytest.approx(reasons[first.code] / (len(side) - outcomes["approve"]))
    assert any(reason.kind == "knockout" for each in decisions for reason in each.reasons)


def test_outcomes_are_not_guessed_without_the_context_that_knockouts_read():
    knockout = {"when": "cap < 0", "code": "K1", "reason": "No limit"}
    explainer = linear(context={"cap": {}}, policy={"knockouts": [knockout]})
    records = normal(300, 1).with_columns(cap=-1)
    report = drift(explainer, records)
    assert report.outcomes["decline"].share == (None, 1) and not report.alerts
    assert "no_context" in codes(report.warnings)
    report = drift(explainer, records, normal(300, 2).with_columns(cap=1))
    assert report.reasons[0].code == "K1" and "outcome_shift" in codes(report.alerts)
    assert drift(explainer, normal(50, 1)).outcomes is None


def test_every_row_counts_however_the_file_is_cut(monkeypatch):
    records = normal(1_000, 1).with_columns(region=pl.when(pl.int_range(pl.len()) > 996).then(7).otherwise(3))
    whole = drift(trees(), records, by="region")
    monkeypatch.setattr(limits, "PIECE_CELLS", 650)
    cut = drift(trees(), records, by="region", rows=10)
    assert [(part.name, part.rows) for part in cut.slices] == [("3", 997), ("7", 3)]
    assert cut.shift == pytest.approx(whole.shift) and cut.reasons == whole.reasons
    assert [each.psi for each in cut.features] == [each.psi for each in whole.features]


def test_a_slice_is_compared_with_the_same_slice_of_the_reference():
    def regions(seed, moved):
        north = pl.int_range(pl.len()) % 2 == 0
        region = pl.when(north).then(pl.lit("north")).otherwise(pl.lit("south"))
        return normal(600, seed).with_columns(pl.col("x1") + north * moved, region=region)

    reference, current = regions(1, 0), regions(2, 1)
    north, south = drift(linear(), current, reference, by="region").slices
    alone = drift(linear(), current.filter(region="north"), reference.filter(region="north"))
    assert north.against == "slice" and north.shift == pytest.approx(alone.shift)
    assert north.alerts and not south.alerts
    report = drift(linear(), current, by="region")
    assert [(part.against, part.reference_rows) for part in report.slices] == [("all", 200)] * 2
    assert "reference_not_sliced" in codes(report.warnings)


def test_no_value_of_one_row_is_shown():
    records = normal(40, 5).with_columns(id=pl.format("applicant-{}", pl.int_range(pl.len())))
    report = drift(linear(background=11), records, by="id")
    assert not report.slices and "small_slices" in codes(report.warnings)
    text = is_finite(report)
    assert "applicant-" not in text
    for value in [*normal(11, 99).to_numpy().ravel(), *normal(40, 5).to_numpy().ravel()]:
        assert f"{abs(value):.9f}"[:-1] not in text
    with pytest.raises(InvalidTable, match="reference needs at least 2"):
        drift(linear(background=1), records)


def test_a_model_with_no_threshold_or_background_gets_what_can_be_said():
    report = drift(linear(decision=None), normal(50, 1))
    assert report.outcomes is None and report.reasons is None and codes(report.warnings) == ["no_threshold"]
    report = drift(linear(background=0), normal(50, 1), normal(50, 2))
    assert report.features[0].contribution is None and report.outcomes and not report.exact
    assert is_finite(report) and codes(report.warnings) == ["no_background"] and report.tables()
    with pytest.raises(NotApplicable, match="`reference`"):
        drift(linear(background=0), normal(50, 1))
    with pytest.raises(InvalidTable, match=r"In `reference`.*x4"):
        drift(linear(), normal(50, 1), normal(50, 2).drop("x4"))


def test_rows_that_cannot_be_explained_are_left_out():
    background = normal(30, 1, 2).select(pl.all().abs() + 3)
    explainer = Explainer(graphs.formula("Log(x1 + x2) * x1", 2), background, graphs.spec(2))
    records = pl.concat([background, pl.DataFrame({"x1": [-9.0, -20.0], "x2": [1.0, 30.0]})])
    report = drift(explainer, records)
    assert (report.rows, [fault.record for fault in report.errors]) == (30, [30, 31])
    assert is_finite(report) and report.shift == pytest.approx(0, abs=1e-9)


def test_estimated_contributions_say_so_and_still_add_up():
    graph = graphs.network(graphs.random_layers(np.random.default_rng(0), [24, 4, 1]), "Tanh")
    report = drift(Explainer(graph, normal(6, 1, 24), graphs.spec(24)), normal(6, 2, 24))
    assert not report.exact and "estimated" in codes(report.warnings) and "estimates" in report.alt_text
    assert sum(each.contribution for each in report.features) == pytest.approx(report.shift, abs=1e-5)


@pytest.mark.parametrize("locale", ["en", "es", "zh"])
def test_words_and_charts(locale):
    records = draw_applicants(300)[0].with_columns(pl.col("card_use") + 30)
    report = drift(lender(), records, by="housing", locale=locale)
    assert report.unit in report.alt_text and report.features[0].label in report.alt_text
    charts = report_charts(report, language(locale))
    assert list(charts) == ["slices", "contributions", "psi", "outcomes", "reasons"]
    assert report.unit in charts["contributions"].axis
    assert all(draw(chart, language(locale)).startswith("<svg") for chart in charts.values())
