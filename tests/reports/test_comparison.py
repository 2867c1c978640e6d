"""The comparison report, against plain loops over each model's own decisions."""

import io
from collections import Counter

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.errors import InvalidRequest, InvalidTable
from onnxplain.present.charts import draw, report_charts
from onnxplain.present.language import language
from onnxplain.reports import comparison
from onnxplain.reports.comparison.report import Comparison
from onnxplain.reports.comparison.swaps import ENTRY, Spool
from tests import graphs

SETS = {"both_approve": (1, 1), "both_decline": (0, 0), "only_this_approves": (1, 0), "only_other_approves": (0, 1)}
LOW_RISK = {"approve_if": "<", "threshold": 0.4}


def applicants(count, seed=0):
    random = np.random.default_rng(seed)
    debt, income, age = random.integers(1, 20, (3, count)).astype(float)
    default = random.random(count) < 1 / (1 + np.exp(0.2 * (income - debt)))
    region = random.choice(["north", "south"], count)
    return pl.DataFrame({"debt": debt, "income": income, "age": age, "default": 1 * default, "region": region})


def model(weights, last="Sigmoid", bias=0.0, seed=1, **spec):
    graph = graphs.linear(list(weights.values()), bias, last)
    return Explainer(graph, applicants(200, seed), graphs.spec(weights, **spec))


@pytest.fixture(scope="module")
def champion():
    features = {"debt": {"min": 0, "action": {"direction": "decrease", "step": 1, "cost": 1}}}
    policy = {"refer_threshold": 0.5, "knockouts": [{"when": "income < 3", "code": "K1", "reason": "Low income"}]}
    return model({"debt": 0.21, "income": -0.19}, features=features, decision=LOW_RISK, policy=policy)


@pytest.fixture(scope="module")
def challenger():
    """It gives the chance of repaying, has a feature of its own, and derives one."""
    return model(
        {"age": 0.053, "ratio": -0.11, "income": 0.17, "debt": -0.2},
        seed=2,
        derived={"ratio": "debt / income"},
        decision={"approve_if": ">=", "threshold": 0.7},
        policy={"knockouts": [{"when": "age < 2", "code": "K2", "reason": "Too young"}]},
    )


def decisions(explainer, records):
    return list(explainer.decide(records.select(explainer.model.encoder.required).to_dicts()))


def assert_swaps(swaps, this, other, labels):
    for name, (ours, theirs) in SETS.items():
        own = [label for a, b, label in zip(this, other, labels, strict=True) if (a, b) == (ours, theirs)]
        known = [label for label in own if label is not None]
        assert getattr(swaps, name).count == len(own)
        assert getattr(swaps, name).bad_rate == (pytest.approx(np.mean(known)) if known else None)


def test_every_figure_equals_plain_loops_in_chunks_and_slices(champion, challenger, monkeypatch):
    monkeypatch.setattr(Comparison, "rows_per_chunk", lambda self: 37)
    everyone = applicants(150).with_columns(default=pl.when(pl.col("age") != 7).then("default"))
    report = comparison(champion, everyone, against=challenger, label="default", by="region", rows=20)
    assert len(report.slices) == 2
    for part in (report, *report.slices):
        records = everyone if part is report else everyone.filter(region=part.name)
        ours, theirs = decisions(champion, records), decisions(challenger, records)
        approved = [[each.outcome == "approve" for each in found] for found in (ours, theirs)]
        assert_swaps(part.swaps, *approved, records["default"])
        moved = [
            report.equal_rate_cutoff.approves(each.output.value) and age >= 2
            for each, age in zip(theirs, records["age"], strict=True)
        ]
        assert_swaps(part.equal_rate_swaps, approved[0], moved, records["default"])

        pairs = [
            (a.reasons[0].code, b.reasons[0].code) for a, b in zip(ours, theirs, strict=True) if a.reasons and b.reasons
        ]
        assert part.same_first_reason == pytest.approx(np.mean([a == b for a, b in pairs]))
        assert {(each.this, each.other): each.count for each in part.reason_changes} == Counter(
            (a, b) for a, b in pairs if a != b
        )
        followed = [
            record | {change.feature: change.to for change in each.counterfactual.options[0].changes}
            for record, each in zip(records.to_dicts(), ours, strict=True)
            if each.counterfactual and each.counterfactual.options
        ]
        valid = [each.outcome == "approve" for each in decisions(challenger, pl.DataFrame(followed))]
        assert 0 < sum(valid) < len(valid) == part.advised
        assert part.advice_still_valid == pytest.approx(np.mean(valid))
    assert report.equal_rate_swaps.only_this_approves.count == report.equal_rate_swaps.only_other_approves.count


def test_the_difference_by_feature_has_its_closed_form_and_adds_up(champion, challenger):
    def means(frame):
        return frame.select("debt", "income", "age", ratio=pl.col("debt") / pl.col("income")).mean().row(0, named=True)

    records = applicants(100)
    report = comparison(champion, records, against=challenger, advice=False)
    now, first, second = means(records), means(applicants(200, 1)), means(applicants(200, 2))
    ours = {"debt": 0.21, "income": -0.19}
    theirs = {"age": -0.053, "ratio": 0.11, "income": -0.17, "debt": 0.2}  # as log-odds of default
    expected = {
        name: weight * (now[name] - second[name]) - ours.get(name, 0) * (now[name] - first[name])
        for name, weight in theirs.items()
    }
    assert {each.feature: each.contribution for each in report.features} == pytest.approx(expected, abs=1e-5)
    assert report.difference == pytest.approx(
        sum((w - ours.get(name, 0)) * now[name] for name, w in theirs.items()), abs=1e-5
    )
    assert {each.feature for each in report.features if each.used_by == "other"} == {"age", "ratio"}
    for scale in ("logit", "probability"):
        report = comparison(champion, records, against=challenger, advice=False, scale=scale)
        parts = report.baseline_difference + sum(each.contribution for each in report.features)
        assert parts == pytest.approx(report.difference, abs=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_the_equal_rate_is_the_nearest_that_any_threshold_gives(seed):
    random = np.random.default_rng(seed)
    entries = np.zeros(40, ENTRY)
    entries["merit"] = random.choice([-np.inf, 0, *random.normal(size=random.integers(1, 60))], 40)
    entries["this_approves"] = random.random(40) < random.choice([0, 0.3, 0.8, 1])
    spool = Spool(io.BytesIO())
    spool.add(entries)
    sign = random.choice([-1, 1])
    cutoff, counts = spool.equal_rate(sign, 1)
    merits, wanted = entries["merit"], entries["this_approves"].sum()
    possible = [0, *((merits >= edge).sum() for edge in merits[np.isfinite(merits)])]
    approved = counts[0, 1::2].sum()
    assert abs(approved - wanted) == min(abs(count - wanted) for count in possible)
    assert cutoff.approves(sign * merits).sum() == approved


def test_bad_rate_intervals_cover():
    this = model({"debt": 0.1}, bias=-1.5, decision=LOW_RISK)
    other = model({"income": -0.1}, bias=0.5, decision=LOW_RISK)
    random = np.random.default_rng(0)
    covered = []
    for seed in range(100):
        records = applicants(200, seed).with_columns(default=1 * (random.random(200) < 0.2))
        swaps = comparison(this, records, against=other, label="default").swaps
        covered += [low <= 0.2 <= high for low, high in (getattr(swaps, name).bad_rate_interval for name in SETS)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


def codes(report):
    assert "NaN" not in report.model_dump_json()
    return [warning.code for warning in report.warnings]


def test_a_model_against_itself_has_empty_swap_sets_with_no_bad_rate(champion):
    report = comparison(champion, applicants(60), against=champion, label="default")
    assert (report.swaps.only_this_approves.count, report.swaps.only_this_approves.bad_rate) == (0, None)
    assert (report.same_first_reason, report.advice_still_valid, report.difference) == (1, 1, 0)
    assert codes(report) == []
    assert "At an equal approval rate" in report.alt_text


def test_what_does_not_apply_is_null_with_a_warning(champion):
    records = applicants(60)
    undecided = model({"debt": 0.2113, "age": 0.0107, "income": -0.1})
    report = comparison(champion, records, against=undecided)
    assert codes(report) == ["no_threshold", "no_label"]
    assert report.swaps is report.same_first_reason is report.equal_rate_swaps.both_approve.bad_rate is None
    report = comparison(undecided, records, against=champion, label="default")
    assert (codes(report), report.equal_rate_swaps, len(report.features)) == (["no_threshold"], None, 3)
    points = model({"age": 0, "debt": -10}, last=None, decision={"approve_if": ">", "threshold": -100})
    report = comparison(champion, records, against=points, label="default")
    assert (codes(report), report.features) == (["no_shared_scale", "rate_not_matched"], [])
    assert "At the nearest to an equal approval rate" in report.alt_text
    with pytest.raises(InvalidRequest, match="must be an `Explainer`"):
        comparison(champion, records, against="challenger.onnx")


def test_the_bad_class_follows_the_threshold_unless_it_is_named(champion, challenger):
    records = applicants(60)
    assert comparison(challenger, records, against=champion, label="default").bad_labels == [0]
    report = comparison(challenger, records, against=champion, label="default", bad=1)
    mirrored = comparison(champion, records, against=challenger, label="default", advice=False)
    assert report.swaps.only_other_approves == mirrored.swaps.only_this_approves
    with pytest.raises(InvalidRequest, match="cannot be read"):
        comparison(champion, records, against=challenger, label="region")


def test_the_file_must_fit_the_other_model_too(champion, challenger, tmp_path):
    with pytest.raises(InvalidTable, match=r"other model.*age"):
        comparison(champion, applicants(9).drop("age"), against=challenger)
    (tmp_path / "a.csv").write_text("debt;income;age\n1;5;3,5\n9;5;old\n12;4;7,25\n")
    report = comparison(champion, tmp_path / "a.csv", against=challenger)
    assert (report.rows, report.failed, [fault.record for fault in report.errors]) == (2, 1, [1])


@pytest.mark.parametrize("locale", ["en", "zh", "es"])
def test_charts_in_each_language(champion, challenger, locale):
    report = comparison(champion, applicants(60), against=challenger, label="default", by="region", locale=locale)
    charts = report_charts(report, language(locale))
    assert {"swaps", "swaps.bad_rate", "equal_rate_swaps", "features", "carry_over", "reason_changes"} <= charts.keys()
    assert all("nan" not in draw(chart, language(locale)) for chart in charts.values())
    assert all(chart.axis in chart.description for chart in charts.values())
    assert charts["swaps"].rows[0].end == pytest.approx(100 * report.swaps.both_approve.share)
