import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from onnxplain.contract import limits
from onnxplain.demo.applicants import draw_applicants
from onnxplain.errors import InvalidRequest, InvalidTable, OverLimit
from onnxplain.present.charts import draw, report_charts
from onnxplain.present.language import language
from onnxplain.reports import fairness
from tests.reports.populations.cases import WEIGHTS, by_feature, codes, is_finite, lender, linear, normal, trees


def grouped(rows, seed, proxy="x1", shift=1.5):
    is_b = np.random.default_rng(seed + 1).random(rows) < 0.3
    return normal(rows, seed).with_columns(pl.col(proxy) + pl.Series(shift * is_b), g=np.where(is_b, "b", "a"))


def either_way(truth, values, weights=None):
    auc = roc_auc_score(truth, values, sample_weight=weights)
    return max(auc, 1 - auc)


def test_rates_equal_fairlearns_on_the_outcomes_of_decide():
    metrics = pytest.importorskip("fairlearn.metrics")
    records = draw_applicants(1_500)[0].with_columns(pl.col("late_payments") * 3)
    approved = lender().decide(records, count=0).approved
    housing = records["housing"].to_numpy()
    frame = metrics.MetricFrame(
        metrics=metrics.selection_rate, y_true=approved, y_pred=approved, sensitive_features=housing
    )
    report = fairness(lender(), records, group="housing", reference="OWN")
    assert {group.name: group.approval_rate for group in report.groups} == pytest.approx(frame.by_group.to_dict())
    ratios = [group.air for group in report.groups]
    assert min(ratios) / max(ratios) == pytest.approx(
        metrics.demographic_parity_ratio(approved, approved, sensitive_features=housing)
    )


def test_figures_have_their_closed_forms_and_a_planted_proxy_ranks_first():
    records = grouped(800, 1)
    values, is_b = records.drop("g").to_numpy(), (records["g"] == "b").to_numpy()
    scores = values @ WEIGHTS
    report = fairness(linear(), records, group="g", reference="a")
    a, b = report.groups
    assert (a.rows, b.rows, a.air, a.gap) == ((~is_b).sum(), is_b.sum(), 1, 0)
    assert b.air == pytest.approx((scores[is_b] < 0.5).mean() / (scores[~is_b] < 0.5).mean())
    assert b.gap == pytest.approx(scores[is_b].mean() - scores[~is_b].mean())
    assert b.smd == pytest.approx(b.gap / scores.std())
    assert sum(each.contribution for each in b.features) == pytest.approx(b.gap, abs=1e-6)
    for at, (_, feature) in enumerate(sorted(by_feature(b).items())):
        column = values[:, at]
        assert feature.contribution == pytest.approx(
            WEIGHTS[at] * (column[is_b].mean() - column[~is_b].mean()), abs=1e-6
        )
        assert feature.proxy_auc == pytest.approx(either_way(is_b, column))
    assert b.features[0].feature == "x1"
    assert [(each.code, each.group, each.feature) for each in report.alerts] == [
        ("low_air", "b", None),
        ("proxy", "b", "x1"),
    ]


def test_the_auc_of_a_long_file_is_close_though_its_bands_come_from_a_sample(monkeypatch):
    monkeypatch.setattr(limits, "PIECE_CELLS", 5_000)
    records = grouped(6_000, 2, proxy="x4", shift=-1)
    report = fairness(linear(), records, group="g", reference="a", rows=300)
    found = by_feature(report.groups[1])["x4"]
    assert found.proxy_auc == pytest.approx(either_way(records["g"] == "b", records["x4"]), abs=1e-3)
    assert found.contribution == 0 and report.rows == 6_000 and codes(report.alerts) == ["proxy"]


def test_categories_and_missing_values_can_be_proxies():
    records = draw_applicants(600)[0].with_columns(old=pl.col("age") > 50)
    found = by_feature(fairness(lender(), records, group="old", reference=False).groups[1])["housing"]
    shares = records.select(pl.col("old").mean().over("housing"))["old"]
    assert found.proxy_auc == pytest.approx(roc_auc_score(records["old"], shares))
    records = grouped(400, 3, shift=0).with_columns(x2=pl.when(g="a").then("x2"))
    assert by_feature(fairness(trees(), records, group="g", reference="a").groups[1])["x2"].proxy_auc == pytest.approx(
        1
    )


def test_weights_give_weighted_figures():
    records = normal(500, 4).with_columns(p=1 / (1 + (-2 * pl.col("x1")).exp())).with_columns(q=1 - pl.col("p"))
    p, q, x1 = (records[name].to_numpy() for name in ("p", "q", "x1"))
    scores = records.drop("p", "q").to_numpy() @ WEIGHTS
    reference, group = fairness(linear(), records, weights=["p", "q"], reference="q").groups
    assert (reference.name, group.rows) == ("q", pytest.approx(p.sum()))
    assert group.air == pytest.approx(np.average(scores < 0.5, weights=p) / np.average(scores < 0.5, weights=q))
    assert group.gap == pytest.approx(np.average(scores, weights=p) - np.average(scores, weights=q))
    auc = either_way(np.repeat([1, 0], 500), np.tile(x1, 2), np.concatenate([p, q]))
    assert by_feature(group)["x1"].proxy_auc == pytest.approx(auc)


def test_weights_of_zero_and_one_are_a_group_column():
    records = grouped(300, 5).with_columns(a=(pl.col("g") == "a").cast(int), b=(pl.col("g") == "b").cast(int))
    by_weights = fairness(linear(), records, weights=["a", "b"], reference="a").groups[1]
    by_column = fairness(linear(), records, group="g", reference="a").groups[1]
    for field in ("air", "air_interval", "gap", "gap_interval", "smd"):
        assert getattr(by_weights, field) == pytest.approx(getattr(by_column, field))


def test_rows_with_impossible_weights_are_left_out():
    p = pl.Series([-0.1, None, 0.9, *[0.5] * 17])
    report = fairness(linear(), normal(20, 1).with_columns(p=p, q=0.5, r=0.0), weights=["p", "q", "r"], reference="q")
    assert [fault.record for fault in report.errors] == [0, 1, 2] and report.rows == 17
    assert report.groups[2].note.code == "empty_group" and is_finite(report)


def test_a_group_of_one_row_has_no_figures():
    records = normal(30, 1).with_columns(g=pl.Series(["alone", None, None, *["a"] * 27]))
    report = fairness(linear(), records, group="g", reference="a")
    _, missing, alone = report.groups
    assert (missing.name, missing.rows, missing.gap_interval) == ("(missing)", 2, None)
    assert alone.model_dump(exclude_defaults=True).keys() == {"name", "rows", "note"}
    assert codes(report.warnings) == ["small_group"] and is_finite(report)
    report = fairness(linear(), records, group="g", reference="alone")
    assert all(group.gap is None and group.air is None and group.note for group in report.groups)
    assert report.alt_text == "alone has too few rows, so no group is compared with it."


def test_the_alt_text_gives_the_ratio_and_counts_alerts_that_only_slices_have():
    records = pl.DataFrame({"x1": [0, 1, 1, 0] * 50, "g": ["a", "b", "a", "b"] * 50, "shop": ["n", "n", "s", "s"] * 50})
    report = fairness(linear(), records.with_columns(x2=0, x3=0, x4=0), group="g", reference="a", by="shop")
    in_slices = sum(len(part.alerts) for part in report.slices)
    assert in_slices and report.alt_text.endswith(f"Alerts: 0. Alerts in slices: {in_slices}.")
    assert "b: 50% approved, against 50% for a. The ratio is 1." in report.alt_text


def test_no_approvals_give_no_ratio_or_a_ratio_of_zero():
    records = grouped(200, 6, shift=50)
    report = fairness(linear(), records, group="g", reference="b")
    assert report.groups[1].air is None and report.groups[1].gap < 0
    assert codes(report.warnings) == ["no_reference_approvals"] and is_finite(report) and report.tables()
    b = fairness(linear(), records, group="g", reference="a").groups[1]
    assert b.air == 0 == b.air_interval[0] and 0 < b.air_interval[1] < 0.2


def test_no_threshold_or_no_spread():
    report = fairness(linear(decision=None), grouped(100, 7), group="g", reference="a")
    assert report.groups[1].approval_rate is None and report.groups[1].smd > 0
    assert codes(report.warnings) == ["no_threshold"]
    same = grouped(100, 7).with_columns(x1=0.1, x2=0.2, x3=0.3)
    report = fairness(linear(), same, group="g", reference="a")
    assert report.groups[1].smd is None and codes(report.warnings) == ["constant_output"] and is_finite(report)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"group": "sex", "reference": "a"}, InvalidRequest, "`group` cannot be 'sex'"),
        ({"group": "g", "reference": "c"}, InvalidRequest, "no row has that 'g'"),
        ({"group": "x1", "reference": "a"}, OverLimit, "too many groups"),
        ({"reference": "a"}, InvalidRequest, "either `group`"),
        ({"weights": ["p", "q"], "reference": "p"}, InvalidRequest, "`weights` cannot be 'p'"),
        ({"weights": ["p", "q"], "reference": "a"}, InvalidRequest, "one of `weights`"),
    ],
)
def test_a_request_that_cannot_work_is_refused(options, kind, words):
    with pytest.raises(kind, match=words):
        fairness(linear(), grouped(100, 1), **options)


def test_knockouts_count_and_need_their_context():
    explainer = linear(context={"cap": {}}, policy={"knockouts": [{"when": "cap < 0", "code": "K", "reason": "No"}]})
    records = grouped(100, 1, shift=0)
    with pytest.raises(InvalidTable, match="cap"):
        fairness(explainer, records, group="g", reference="a")
    records = records.with_columns(cap=pl.when(g="a").then(1).otherwise(-1))
    assert fairness(explainer, records, group="g", reference="a").groups[1].approval_rate == 0


@pytest.mark.parametrize("locale", ["en", "es", "zh"])
def test_slices_words_and_charts(locale):
    records = grouped(400, 8).with_columns(half=pl.int_range(pl.len()) % 2)
    report = fairness(linear(), records, group="g", reference="a", by="half", locale=locale)
    alone = fairness(linear(), records.filter(half=1), group="g", reference="a").groups[1]
    sliced = report.slices[1].groups[1]
    assert (sliced.air, sliced.smd) == pytest.approx((alone.air, alone.smd))
    assert sliced.features[0].proxy_auc == pytest.approx(alone.features[0].proxy_auc, abs=0.01)
    charts = report_charts(report, language(locale))
    assert list(charts) == ["air_by_slice", "gaps_by_slice", "air", "gaps", "contributions.1", "proxies.1"]
    assert all(draw(chart, language(locale)).startswith("<svg") for chart in charts.values())
    assert "points" in report.alt_text and "points" in charts["gaps"].axis
