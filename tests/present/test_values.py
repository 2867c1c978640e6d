import pytest

from onnxplain.contract.spec import FeatureSpec, Spec
from onnxplain.present.language import language
from onnxplain.present.limits import policy_limits
from onnxplain.present.values import feature_value, label_of


def worded(value, locale="en", exact=False, marks=(), **feature):
    return feature_value(value, FeatureSpec(**feature), language(locale), exact=exact, marks=marks)


@pytest.mark.parametrize(
    ("value", "unit", "locale", "expected"),
    [
        (1.0, "years", "en", "1 year"),
        (2, "year", "en", "2 years"),
        (0, "Months", "en", "0 months"),
        (1.5, "years", "es", "1,5 años"),
        (1, "years", "es", "1 año"),
        (1, {"es": "meses"}, "es-MX", "1 mes"),
        (3, "months", "zh", "3 个月"),
        (1, "inquiries", "en", "1 inquiry"),
        (2, "times", "es", "2 veces"),
        (1, {"en": "years", "fr": "ans"}, "fr", "1 an"),
        (1, "years", "fr", "1 year"),
        (3, {"ru": "лет"}, "ru", "3 года"),
        (1, {"tlh": "DIS"}, "tlh", "1 DIS"),
        (1, "widgets", "en", "1 (widgets)"),
        (2, "widgets", "en", "2 widgets"),
        (1, "USD", "en", "1 USD"),
        (1234.5, "USD", "en", "1,234.50 USD"),
        (44000, "$", "en", "$44,000"),
        (44000.5, "€", "es", "44.000,50 €"),
        (44000, "USD", "es-MX", "44,000 USD"),
        (34.818261, "%", "es", "34,8\xa0%"),
        (210.9666667, "months", "en", "211 months"),
        (0.99999, "years", "en", "1 year"),
    ],
)
def test_a_quantity_has_sensible_digits_and_its_units_right_form(value, unit, locale, expected):
    assert worded(value, locale, unit=unit) == expected


def test_rounding_spares_a_checked_number_and_stops_short_of_a_mark():
    assert worded(0.123456, exact=True) == "0.123456"
    assert worded(210.9666667, marks=[211]) == "210.97"


def test_a_value_is_not_rounded_onto_a_limit_of_the_policy():
    spec = Spec(rules=["ltv2 <= 1.0", "age > 17"])
    assert worded(1.0004, marks=policy_limits("ltv2", [1.0004], spec, {})) == "1.0004"


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("LTV > cap", "0.9001"),
        ('"ltv" NOT BETWEEN -1 AND cap', "0.9001"),
        ("ltv > 9e-1", "0.9001"),
        ("ltv > 2 AND debt < cap", "0.9"),
        ("debt > 2 * cap", "0.9"),
        ("ltv > cap / 2", "0.9000812"),
        ("ltv > debt", "0.9000812"),
    ],
)
def test_rounding_keeps_clear_of_a_limit_wherever_a_knockout_takes_it_from(when, expected):
    policy = {"knockouts": [{"when": when, "code": "K", "reason": "Over"}]}
    spec = Spec(features={"ltv": {}, "debt": {}}, context={"cap": {}}, policy=policy)
    assert worded(0.9000812, marks=policy_limits("ltv", [0.9000812], spec, {"cap": 0.9})) == expected


def test_a_value_is_written_in_full_where_its_limit_is_not_at_hand():
    spec = Spec(context={"cap": {}}, policy={"knockouts": [{"when": "ltv > cap", "code": "K", "reason": "Over"}]})
    assert worded(0.9000812, marks=policy_limits("ltv", [0.9000812], spec, {})) == "0.9000812"


def test_a_message_bends_to_its_fields():
    def lowered(locale, unit):
        before, after = (worded(value, locale, unit=unit) for value in (7, 3))
        return language(locale).say("change.lower", label="X", before=before, after=after)

    assert lowered("es", "%") == "reducir «X» del 7\xa0% al 3\xa0%"
    assert lowered("es", "years") == "reducir «X» de 7 años a 3 años"
    assert lowered("zh", "years") == "将X从 7 年降低到 3 年"


def test_categories_and_special_values_go_by_their_labels():
    housing = {"type": "category", "labels": {"1": {"en": "rented", "es": "alquilada"}}}
    assert [worded(value, "es-MX", **housing) for value in ("1", 1, 1.0)] == ["alquilada"] * 3
    assert [worded(value, "zh") for value in ("yes", "No", True, None)] == ["是", "否", "是", "缺失"]
    assert worded("Y", "es", categories=["Y", "N"]) == "sí"
    assert worded("N", "es", categories=["N", "S", "E", "W"]) == "N"
    oldest = {"unit": "months", "special": {"-999": {"label": "no credit file"}, "-1": {}}}
    assert [worded(value, **oldest) for value in (-999.0, -1)] == ["no credit file", "special code −1"]


def test_a_column_without_a_label_is_named_in_words():
    names = ["debt_ratio", "NumberOfOpenLoans", "LTV_RATIO", "maxDTI", "DTI", "_"]
    expected = ["Debt ratio", "Number of open loans", "LTV ratio", "Max DTI", "DTI", "_"]
    assert [label_of(name, name, language("en")) for name in names] == expected


def test_a_spanish_list_ends_in_e_before_the_sound_of_i():
    lists = [language("es").listed(["deuda", last]) for last in ("ingresos", "hielo", "ahorro")]
    assert lists == ["deuda e ingresos", "deuda y hielo", "deuda y ahorro"]
