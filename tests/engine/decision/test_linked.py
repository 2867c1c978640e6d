"""Decisions, texts and audits on models that are a link of sums."""

import numpy as np
import pytest

from onnxplain.audit import audit
from onnxplain.present.charts import result_charts
from onnxplain.present.language import language
from tests import graphs, linked_models
from tests.linked_models import KINDS, ROWS


def lender(kind, approve_if="<"):
    """Return an explainer with a threshold, onnxruntime's function, and some rows that it declines."""
    predict = graphs.onnxruntime_function(linked_models.graph(kind))
    threshold = round(float(np.median(predict(ROWS))), 3) + 0.0004
    explainer = linked_models.explainer(kind, ROWS[:300], decision={"approve_if": approve_if, "threshold": threshold})
    is_declined = ~explainer.model.spec.decision.approves(predict(ROWS[300:]))
    return explainer, predict, ROWS[300:][is_declined][:8]


@pytest.mark.parametrize("approve_if", ["<", ">"])
@pytest.mark.parametrize(
    "kind", ["isotonic folds", "linear folds", "softmax trees", "stack", "expected loss", "trees and terms", "poisson"]
)
def test_a_side_is_where_onnxruntime_finds_no_help(kind, approve_if):
    explainer, predict, declined = lender(kind, approve_if)
    decisions = explainer.decide(declined)
    baseline = decisions.attributions.baseline.rows
    toward_approval = 1 if approve_if == ">" else -1
    checked = 0
    for record, decision in zip(declined, decisions, strict=True):
        for reason in decision.reasons:
            feature = graphs.names(linked_models.WIDTH).index(*reason.features)
            tried = np.tile(record, (len(baseline), 1))
            tried[:, feature] = baseline[:, feature]
            helps = toward_approval * (predict(tried) - predict(record[None])) > 1e-4
            ways = set(np.sign(tried[helps, feature] - record[feature]))
            if len(ways) == 1:
                assert reason.side == ("high" if ways == {-1} else "low")
                checked += 1
    assert checked >= len(declined)


@pytest.mark.parametrize("kind", ["isotonic", "points", "poisson"])
def test_a_raw_score_is_never_called_the_output_or_held_against_the_cut_off(kind):
    explainer, predict, declined = lender(kind)
    spec = explainer.model.spec
    decision = explainer.decide(declined[:1])[0]
    assert decision.output.value == pytest.approx(predict(declined[:1])[0])
    assert "raw" not in decision.alt_text
    assert decision.attribution.output.scale == "raw"
    assert decision.attribution.alt_text.startswith("The model's raw score, which it then turns into its output, is")
    end = result_charts(decision, spec, language("en"))["attribution"].rows[-1]
    assert end.label == "Raw score"
    assert decision.output.unit in end.notes[0]

    prediction = explainer.predict(declined[:1], scale="raw")[0]
    assert (prediction.decision, prediction.cutoff) == ("decline", None)
    assert prediction.alt_text.endswith("That is a step on the way to its output, and not the output itself.")
    chart = result_charts(prediction, spec, language("en"))["prediction"]
    assert (chart.title, chart.rule) == ("The model's raw score", None)


@pytest.mark.parametrize("kind", ["isotonic", "poisson"])
def test_an_audit_on_the_raw_scale_measures_raw_scores(kind):
    assert "raw" in KINDS[kind].exact_scales
    explainer, _, _ = lender(kind)
    report = audit(explainer, graphs.records(ROWS[300:330]), scale="raw")
    assert "fail" not in {check.status for check in report.checks}
    deletion = next(curves for curves in report.curves if curves.name == "deletion")
    batch = explainer.attribute(ROWS[300:330], scale="raw")
    assert deletion.unit == "raw score"
    assert deletion.by_attribution[0] == pytest.approx(batch.outputs.mean())


def test_a_softmax_class_score_is_never_called_the_output():
    explainer, _, declined = lender("softmax trees")
    result = explainer.attribute(declined[:1], scale="score")[0]
    assert result.alt_text.startswith("The model's raw score of class 2, which it then turns into its output, is")
    chart = result_charts(result, explainer.model.spec, language("en"))["attribution"]
    assert (chart.title, chart.rows[-1].label) == ("From the baseline to this raw score", "Raw score")
