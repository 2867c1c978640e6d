import re

import pytest

from onnxplain import Explainer, demo
from tests import graphs
from tests.present.lenders import APPLICANT, formula, loan

DECIDE = {"baseline": "background", "within_support": False}


def test_an_attribution_gives_output_baseline_features_and_exactness():
    assert loan().attribute(APPLICANT | {"debt_10k": 1})[0].alt_text == (
        "The model's output is 0.75 (points), against a baseline of 0.5 (the mean of 2 background rows). "
        "Debt (1 × 10k CNY) raises it by 0.75. Income (4 × 10k CNY) lowers it by 0.5. These Shapley values are exact."
    )


def test_an_attribution_in_chinese_takes_the_specs_chinese():
    assert loan().attribute(APPLICANT | {"debt_10k": 1}, locale="zh")[0].alt_text == (
        "模型输出为 0.75（分），基线为 0.5（2 行背景数据的均值）。债务（1 万元）使其升高 0.75。"
        "收入（4 万元）使其降低 0.5。以上结果（Shapley 值）为精确值。"
    )


def test_features_after_the_fourth_are_one_sum():
    model = formula("x1 + x2 + x3 + x4 + x5 + x6", 6)
    texts = [each.alt_text for each in model.attribute(graphs.records([[9, 8, 7, 6, 1, -3], [9] + [0] * 5, [0] * 6]))]
    assert "x4 (6) raises it by 6. The other 2 add up to −2." in texts[0]
    assert "x1 (9) raises it by 9. The other 5 add nothing." in texts[1]
    assert "No feature raises or lowers it." in texts[2]


def test_an_estimate_says_so_with_its_errors():
    model, record = formula("x1 * x2 * x3 * x4 + x1", 4), graphs.records([1, 2, 3, 4])
    text = model.attribute(record, method={"algorithm": "sampling", "budget": 200})[0].alt_text
    assert re.search(r"raises it by [\d.]+ ± [\d.]+\.", text)
    assert "are estimates. Each ± is one standard error." in text
    assert "exact" not in text


def test_slopes_have_their_own_units_and_values_that_miss_the_change_say_so():
    model, record = formula("x1 ** 2 + 3 * x2", 2, features={"x1": {"unit": "kg"}}), graphs.records([2, 1])
    assert "As x1 (2 kg) grows, it rises by 4 score per kg." in (
        model.attribute(record, method={"name": "gradient"})[0].alt_text
    )
    assert "differs from the change since the baseline by +4." in (
        model.attribute(record, method={"name": "gradient_x_input"})[0].alt_text
    )


def test_advice_has_units_time_and_no_promise():
    assert loan().counterfactuals(APPLICANT, max_changes=1)[0].alt_text == (
        "The model gives −0.5 (points). The target is at least 0. "
        "2 ways forward were found, and no allowed change takes less effort than the first. "
        "Option 1: Debt down from 6 × 10k CNY to 4 × 10k CNY. The model would then give 0. "
        "Option 2: Income up from 4 × 10k CNY to 5 × 10k CNY (takes a year). The model would then give 0. "
        "This is how this version of the model would score these changes, and is not a promise."
    )


def test_where_there_is_no_way_the_closest_is_not_offered():
    result = loan(max_change=1).counterfactuals(APPLICANT, frozen=["income_10k"])[0]
    assert result.closest
    assert result.alt_text.endswith("at least 0. No change within the allowed limits reaches the target.")


def test_a_decline_gives_the_lenders_reasons_and_an_approval_none():
    declined, approved = loan().decide([APPLICANT | {"debt_10k": 7}, APPLICANT | {"debt_10k": 0}], **DECIDE)
    assert declined.alt_text.startswith(
        "The model declines this application. The model gives −0.75 (points). Approval needs at least 0. "
        "The principal reasons, strongest first, are: Debt is high; "
        "Income (4 × 10k CNY) counted against the application. "
    )
    assert approved.alt_text == (
        "The model approves this application. The model gives 1 (points). Approval needs at least 0."
    )


def test_a_decision_names_a_target_that_is_stricter_than_approval():
    text = loan().decide(APPLICANT, target={"approve_if": ">", "threshold": 0.1}, **DECIDE)[0].alt_text
    assert "The target is more than 0.1 (points)." in text


@pytest.mark.parametrize("locale", ["en", "zh"])
def test_a_spec_without_labels_lets_no_column_name_reach_the_applicant(locale):
    result = loan(labelled=False).decide(APPLICANT, locale=locale, **DECIDE)[0]
    assert result.counterfactual.options
    assert "_10k" not in result.alt_text


def test_the_demos_applicant_reads_percentages_and_never_log_odds():
    model = Explainer(*demo.build())
    english, chinese = (model.decide(demo.APPLICANT, locale=locale)[0] for locale in ("en", "zh"))
    assert english.attribution.output.scale == "logit"
    assert f"probability of default at {english.output.value:.1%}. Approval needs less than 30%." in english.alt_text
    assert not re.search("odds|logit|_", english.alt_text)
    assert all(reason.text in chinese.alt_text for reason in chinese.reasons)
    assert not re.search("[A-Za-z_]", chinese.alt_text)
