"""Alerts are rare when nothing differs, and intervals cover."""

import string
import tomllib
from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

from onnxplain.engine.model.features.features import Feature
from onnxplain.reports import drift, fairness
from onnxplain.reports.moments import Population, mean_gaps, moments_by_population
from onnxplain.reports.populations.bins import Bins
from onnxplain.reports.populations.stability import BinnedPair
from onnxplain.reports.rates import ratio_interval
from tests.reports.populations.cases import WEIGHTS, by_feature, linear, normal


@pytest.mark.parametrize(
    ("rows", "reference_rows", "width"), [(8, 300, 4), (40, 40, 40), (60, 600, 40), (1_500, 1_500, 4)]
)
def test_few_drift_reports_alert_when_nothing_drifted(rows, reference_rows, width):
    explainer = linear(width=width)
    reports = [
        drift(explainer, normal(rows, [seed, 0], width), normal(reference_rows, [seed, 1], width)) for seed in range(40)
    ]
    assert sum(bool(report.alerts) for report in reports) <= 2


@pytest.mark.parametrize("rows", [10, 100, 3_000])
def test_rare_categories_do_not_set_off_an_alert(rows):
    codes = {str(code): float(code) for code in range(200)}
    bins = Bins(np.zeros(0), Feature(name="x", type="category", dtype=np.dtype(float), codes=codes))
    shares = np.append(1 / np.arange(1, 201) ** 2.5, [0, 0])
    random = np.random.default_rng(0)
    draws = (random.multinomial([100_000, rows], shares / shares.sum()) for _ in range(300))
    assert sum(BinnedPair(bins, *counts).has_drifted(0.01) for counts in draws) <= 6


@pytest.mark.parametrize("rows", [20, 400])
def test_few_fairness_reports_alert_when_groups_are_alike(rows):
    explainer = linear()
    alerts = 0
    for seed in range(40):
        records = normal(rows, seed).with_columns(g=pl.int_range(pl.len()) % 4)
        alerts += bool(fairness(explainer, records, group="g", reference=0, air_limit=1, proxy_limit=0.5).alerts)
    assert alerts <= 2


def test_a_drift_reports_intervals_cover():
    explainer = linear()
    spread = np.linalg.norm(WEIGHTS)
    truths = [0.3, 0.3, norm.cdf(0.2 / spread) - norm.cdf(0.5 / spread)]
    covered = []
    for seed in range(100):
        report = drift(explainer, normal(60, [seed, 0]).with_columns(pl.col("x1") + 0.3), normal(90, [seed, 1]))
        found = [
            report.shift_interval,
            by_feature(report)["x1"].contribution_interval,
            report.outcomes["approve"].interval,
        ]
        covered.append([low <= truth <= high for truth, (low, high) in zip(truths, found, strict=True)])
    assert (np.mean(covered, axis=0) >= 0.9).all()


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("rows", [60, 1_000])
def test_the_intervals_of_ratios_and_gaps_cover_without_being_wide(rows, is_weighted):
    random = np.random.default_rng(1)

    def populations(count):
        x = random.normal(size=count)
        p = 1 / (1 + np.exp(1 - x))
        p = p if is_weighted else (random.random(count) < p).astype(float)
        score = x + random.normal(size=count)
        sums = moments_by_population(np.column_stack([score, score < 0.5]), np.column_stack([p, 1 - p]), 1 - p)
        return map(Population, sums)

    own, reference = populations(1_000_000)
    truths = [own.means[0] - reference.means[0], own.means[1] / reference.means[1]]
    covered = []
    for _ in range(1_000):
        own, reference = populations(rows)
        ratio = ratio_interval(own.rate(1), reference.rate(1), own.correlation(reference, 1))
        found = [mean_gaps(own, reference)[0].interval, ratio]
        covered.append([low <= truth <= high for truth, (low, high) in zip(truths, found, strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.025)


def test_every_language_has_every_message_with_the_same_fields():
    def fields(locale):
        text = (files("onnxplain.reports.populations") / "messages" / f"{locale}.toml").read_text("utf-8")
        return {
            (section, key, field)
            for section, messages in tomllib.loads(text).items()
            for key, message in messages.items()
            for _, field, _, _ in string.Formatter().parse(message if isinstance(message, str) else message["other"])
            if field
        }

    assert fields("en") == fields("es") == fields("zh")
