"""shap's plots take `to_shap()`, and show the right numbers and texts."""

import io

import numpy as np
import pandas as pd
import pytest

from onnxplain import Explainer, demo
from tests import graphs

shap = pytest.importorskip("shap")
matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
plt = pytest.importorskip("matplotlib.pyplot")

FILES = demo.build()
LOANS = Explainer(*FILES)
FRAME = pd.read_csv(io.BytesIO(FILES.background)).head(60)
FRAME["savings"] = FRAME["savings"].mask(FRAME.index % 7 == 3)
LACKING = 3


def drawn(plot, explanation, **options):
    """Draw a plot, and return its texts."""
    plt.close("all")
    plot(explanation, show=False, **options)
    figure = plt.gcf()
    figure.canvas.draw()
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def test_the_values_are_those_of_shaps_own_exact_explainer():
    rows = np.random.default_rng(0).normal(size=(23, 3)).astype(np.float32).astype(float)
    graph = graphs.formula("x1 * x2 + Tanh(x3)", 3)
    ours = Explainer(graph, rows[3:], graphs.spec(3)).attribute(rows[:3]).to_shap()
    theirs = shap.explainers.Exact(graphs.onnxruntime_function(graph), rows[3:])(rows[:3])
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-5)
    np.testing.assert_allclose(ours.base_values, theirs.base_values, atol=1e-5)
    np.testing.assert_array_equal(ours.data, theirs.data, strict=True)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_plots_take_categories_missing_values_and_groups(grouped):
    batch = LOANS.attribute(FRAME, grouped=grouped)
    explanation = batch.to_shap()
    assert set(batch.players) <= set(drawn(shap.plots.bar, explanation, max_display=20))
    assert set(batch.players) <= set(drawn(shap.plots.beeswarm, explanation, max_display=20))
    for player in batch.players:
        assert player in drawn(shap.plots.scatter, explanation[:, player])
    assert {"yes", "no"} <= set(drawn(shap.plots.scatter, explanation[:, "guarantor"], color=explanation[:, "income"]))
    drawn(shap.plots.scatter, explanation[:, "income"], color=explanation[:, "guarantor"])
    drawn(shap.plots.scatter, explanation[:, "savings"], color=explanation)
    drawn(shap.plots.heatmap, explanation)

    texts = " | ".join(drawn(shap.plots.waterfall, explanation[LACKING], max_display=20))
    record = FRAME.iloc[LACKING]
    assert f"{record['guarantor']} = guarantor" in texts
    assert "nan = savings" in texts
    assert f"{batch.outputs[LACKING]:.3f}".replace("-", "−") in texts
    assert not grouped or f"{record['years_employed']}, {record['housing']} = stability" in texts


def test_a_services_batch_gives_the_same_explanation(demo_server):
    from onnxplain import Client

    remote = Client(demo_server.url, trust_env=False).model("demo").decide(FRAME, count=0).attributions.to_shap()
    local = LOANS.decide(FRAME, count=0).attributions.to_shap()
    for name in ("values", "base_values", "data", "display_data"):
        pd.testing.assert_frame_equal(pd.DataFrame(getattr(remote, name)), pd.DataFrame(getattr(local, name)))
    assert remote.feature_names == local.feature_names


def test_dollar_signs_are_not_set_as_mathematics():
    names = ["band", "pay_$ over_$_"]
    spec = graphs.spec(names, features={"band": {"codes": {"$5_^ to $9": 0, "$10 up": 1}}})
    frame = pd.DataFrame({"band": ["$5_^ to $9", "$10 up"] * 4, names[1]: np.arange(8.0)})
    explanation = Explainer(graphs.linear([1, 1]), frame, spec).attribute(frame).to_shap()
    assert any(r"\$5_^ to \$9 = band" in text for text in drawn(shap.plots.waterfall, explanation[0]))
    assert r"\$10 up" in drawn(shap.plots.scatter, explanation[:, "band"])
    drawn(shap.plots.beeswarm, explanation)


def test_values_that_do_not_add_up_have_no_base():
    explanation = LOANS.attribute(FRAME, method={"name": "occlusion"}).to_shap()
    assert np.isnan(explanation.base_values).all()
    assert "card_use" in drawn(shap.plots.bar, explanation)


def test_an_estimate_has_its_errors():
    batch = LOANS.attribute(FRAME.head(2), method={"algorithm": "sampling", "budget": 3_000})
    assert batch.std_errors.any()
    np.testing.assert_array_equal(batch.to_shap().error_std, batch.std_errors)
    drawn(shap.plots.waterfall, batch.to_shap()[0])
