"""What an applicant is told under a lender's policy, in the text and in its charts."""

import re
from xml.etree import ElementTree

import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.errors import InvalidRequest, InvalidSpec
from onnxplain.present.charts import draw, result_charts
from onnxplain.present.language import language
from tests import graphs

DECIDE = {"baseline": "background", "within_support": False}
LABELS = {"en": "Debt", "pt-BR": "Dívida", "zh": "债务", "zh-Hant": "債務", "es": "Deuda", "es-419": "Adeudo"}


def lender(label=LABELS, **policy):
    """The score is 800 − 7 · debt. It is approved from 613, and advice aims for 617."""
    features = {
        "debt": {"label": label, "min": 0, "action": {"direction": "decrease", "step": 1}},
        "age": {},
    }
    decision = {"approve_if": ">=", "threshold": 613, "margin": 4}
    spec = graphs.spec(["debt", "age"], features=features, decision=decision, policy=policy)
    background = pl.DataFrame({"debt": [0.0, 10, 50], "age": [10.0, 40, 70]})
    return Explainer(graphs.linear([-7, 0], 800), background, spec)


def everything_shown(model, result, locale):
    words = language(locale)
    texts = [result.alt_text]
    for chart in result_charts(result, model.info.spec, words).values():
        texts += ElementTree.fromstring(draw(chart, words)).itertext()
        texts += [cell for row in chart.rows for cell in row.cells]
    return " ".join(texts)


@pytest.mark.parametrize("locale", ["en", "zh", "es"])
@pytest.mark.parametrize("disclose", [[], ["output"], ["cutoff"], ["output", "cutoff"]])
def test_text_and_charts_state_what_disclose_allows_and_no_more(disclose, locale):
    model = lender(disclose=disclose)
    record = {"debt": 41, "age": 40}  # It scores 513, and 618 at the advised debt of 26.
    decision = model.decide(record, locale=locale, **DECIDE)[0]
    advice = model.counterfactuals(record, locale=locale)[0]
    for result in (decision, decision.counterfactual, advice, model.predict(record, locale=locale)[0]):
        numbers = set(re.findall(r"\d+", everything_shown(model, result, locale)))
        assert ("513" in numbers) == ("output" in disclose)
        assert ("613" in numbers) == ("cutoff" in disclose)
        assert "618" not in numbers or "output" in disclose
        assert "617" not in numbers or "cutoff" in disclose
    assert "26" in decision.alt_text
    nested = set(re.findall(r"\d+", decision.attribution.alt_text))
    levels = {"513", "660"}  # the output, and the baseline's
    assert nested & levels == (levels if len(disclose) == 2 else set())
    assert "147" in nested
    assert "513" in model.attribute(record, locale=locale)[0].alt_text


@pytest.mark.parametrize(("locale", "claim"), [("en", "strongest"), ("es", "de mayor a menor"), ("zh", "由大到小")])
def test_reasons_are_called_strongest_first_only_where_strength_alone_chose_them(locale, claim):
    def text(**policy):
        spec = graphs.spec(3, decision={"approve_if": ">=", "threshold": 0}, policy=policy)
        model = Explainer(graphs.linear([-1] * 3), pl.DataFrame({name: [0.0] for name in graphs.names(3)}), spec)
        decision = model.decide({"x1": 60, "x2": 39, "x3": 1}, locale=locale, **DECIDE)[0]
        assert all(reason.text in decision.alt_text for reason in decision.reasons)
        return decision.alt_text

    assert claim in text()
    assert claim not in text(max_reasons=1)
    assert claim not in text(knockouts=[{"when": "x3 > 0", "code": "K", "reason": "Over"}])
    assert claim not in text(max_reasons=1, always_if_adverse=["x3"])


def test_no_value_in_a_decision_is_rounded_onto_the_applicants_own_limit():
    spec = graphs.spec(
        ["ltv"],
        features={"ltv": {"min": 0, "action": {"direction": "decrease", "step": 0.1}}},
        decision={"approve_if": ">=", "threshold": -0.55},
        context={"cap": {}},
        policy={"knockouts": [{"when": "ltv > cap", "code": "K", "reason": "Over the limit"}]},
    )
    model = Explainer(graphs.linear([-1]), pl.DataFrame({"ltv": [0.0, 0.5, 1]}), spec)
    far, near = model.decide([{"ltv": 0.90008, "cap": cap} for cap in (2, 0.9)], **DECIDE)
    assert "Ltv (0.9) counted" in far.alt_text
    assert "Ltv (0.9001) counted" in near.alt_text
    assert "down from 0.9001" in near.alt_text
    charts = result_charts(near, model.info.spec, language("en"))
    assert charts["attribution"].rows[1].notes == ["0.9001"]
    assert charts["counterfactual"].rows[1].notes == ["Ltv: 0.9001 → 0.5"]


def test_a_knock_out_is_not_put_down_to_a_score_that_would_not_decline():
    minor = {"when": "age < 18", "code": "K1", "reason": "Under age"}
    model = lender(knockouts=[minor], refer_threshold=500)
    for debt in (0, 41):  # approved and referred, but for the knock-out
        record = {"debt": debt, "age": 17}
        for result in (model.decide(record, **DECIDE)[0], model.predict(record)[0]):
            assert result.alt_text.startswith("This application does not meet the lender's policy, and is declined.")
            assert not re.search("model|613", result.alt_text)
    assert "The principal reason is: Under age." in model.decide({"debt": 0, "age": 17}, **DECIDE)[0].alt_text


def test_a_referral_is_no_decline_and_an_approval_names_its_tier():
    model = lender(refer_threshold=500, tiers=[{"name": "A", "threshold": 700}, {"name": "B", "threshold": 613}])
    referred, approved = model.decide([{"debt": 41, "age": 40}, {"debt": 14.29, "age": 40}], **DECIDE)
    assert "no final decision" in referred.alt_text
    assert "declin" not in referred.alt_text
    assert "Its tier is B. The model gives 699.97 (score)." in approved.alt_text


def test_a_proof_about_robust_options_is_not_stated_of_all():
    model = lender()
    record = {"debt": 41, "age": 40}
    assert "less effort" in model.counterfactuals(record)[0].alt_text
    assert "less effort" not in model.decide(record, **DECIDE)[0].alt_text
    stuck = model.decide(record, frozen=["debt"], **DECIDE)[0]
    assert stuck.alt_text.endswith("No change was found to recommend.")
    assert "within the allowed limits" not in stuck.counterfactual.alt_text


@pytest.mark.parametrize(
    ("locale", "expected"),
    [
        ("pt-BR", "Dívida down from 1,041.5 to 26"),
        ("PT", "Dívida down from"),
        ("en-GB", "Debt down from"),
        ("zh-Hans", "将债务从"),
        ("zh-CN", "将债务从"),
        ("zh-TW", "将債務从"),
        ("es", "«Deuda» de 1.041,5 a 26"),
        ("es-ES", "«Deuda» de 1.041,5 a 26"),
        ("es-AR", "«Adeudo» de 1.041,5 a 26"),
        ("es-MX", "«Adeudo» de 1,041.5 a 26"),
    ],
)
def test_a_locale_takes_the_nearest_wording_and_its_own_numbers(locale, expected):
    model = lender()
    result = model.counterfactuals({"debt": 1041.5, "age": 40}, locale=locale)[0]
    assert expected in result.alt_text
    settled = result.provenance.request["locale"]
    assert model.counterfactuals({"debt": 1041.5, "age": 40}, locale=settled)[0] == result


@pytest.mark.parametrize("locale", ["fr", "", "pt_BR", "../en"])
def test_any_other_locale_is_refused_with_the_choices(locale):
    with pytest.raises(InvalidRequest, match=r"en.*zh.*es.*pt-BR"):
        lender().predict({"debt": 1, "age": 40}, locale=locale)


def test_a_spec_names_languages_by_their_tags():
    with pytest.raises(InvalidSpec) as refusal:
        lender(label={"French": "Dette"})
    assert any("BCP 47" in fault.message for fault in refusal.value.faults)
