"""Small models whose words and pictures can be checked by hand."""

import polars as pl

from onnxplain import Explainer
from tests import graphs

APPLICANT = {"income_10k": 4, "debt_10k": 6}


def loan(*, labelled=True, **debt_action):
    """0.5 · income − 0.25 · debt − 1, approved at 0 or more."""
    features = {
        "income_10k": {
            "label": {"en": "Income", "zh": "收入"} if labelled else None,
            "unit": {"en": "10k CNY", "zh": "万元"},
            "max": 10,
            "action": {"direction": "increase", "step": 0.1, "cost": 2, "takes": {"en": "a year", "zh": "一年"}},
        },
        "debt_10k": {
            "label": {"en": "Debt", "zh": "债务"} if labelled else None,
            "unit": {"en": "10k CNY", "zh": "万元"},
            "min": 0,
            "reason": {"en": "Debt is high.", "zh": "债务过高。"},
            "action": {"direction": "decrease", "step": 0.1, "cost": 0.5, **debt_action},
        },
    }
    decision, output = {"approve_if": ">=", "threshold": 0}, {"unit": {"en": "points", "zh": "分"}}
    spec = graphs.spec(APPLICANT, features=features, decision=decision, output=output)
    background = pl.DataFrame({"income_10k": [2.0, 8], "debt_10k": [0.0, 8]})
    return Explainer(graphs.linear([0.5, -0.25], -1), background, spec)


def formula(text, count, **spec):
    """A model of x1, x2, ..., whose background is one row of zeros."""
    background = pl.DataFrame({name: [0.0] for name in graphs.names(count)})
    return Explainer(graphs.formula(text, count), background, graphs.spec(count, **spec))
