"""A summary of a flat table of results."""

import numpy as np
import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.summaries.figures import summarise
from tests import graphs


@pytest.mark.parametrize(("locale", "expected"), [("en", "Inquiries (high)"), ("zh", "查询次数（偏高）")])
def test_an_unworded_reason_goes_by_its_label(locale, expected):
    inquiries = {
        "label": {"en": "Inquiries", "zh": "查询次数"},
        "reason": "Too few",
        "action": {"direction": "increase", "step": 1},
    }
    names = ["inq", "debt_ratio"]
    spec = graphs.spec(
        names, features={"inq": inquiries, "debt_ratio": {}}, decision={"approve_if": ">", "threshold": 0}
    )
    model = Explainer(graphs.linear([-1, -1]), pl.DataFrame({name: [0.0, 1] for name in names}), spec)
    batch = model.decide(np.array([[3.0, 4], [5, 6]]), baseline="background", count=0, locale=locale)
    (figures,) = summarise(pl.LazyFrame(batch.columns()), [np.arange(2)], batch[0].model_dump(), locale)
    assert {reason.code: reason.text for reason in figures.reasons} == {
        "inq:high": expected,
        "debt_ratio": "Debt ratio",
    }
