"""Exact Shapley values pass on real exported trees, and every other kind of export can be scrambled."""

import polars as pl
import pytest

from onnxplain import Explainer
from onnxplain.audit import audit
from tests.reports.audit.cases import all_but

TREES = """
    adult_lgbm_categorical adult_pipe_lgbm german_pipe_lgbm hmeq_histgb hmeq_pipe_gbm hmeq_rf_nan
    hmeq_tree_ensemble_opset5 hmeq_xgb_nan lending_multiclass_lgbm lending_regressor_pipe_gbm lending_regressor_rf
    south_german_pipe_gbm taiwan_catboost taiwan_gbm_float64 taiwan_lgbm taiwan_rf_deep taiwan_xgb
"""
OTHERS = """
    german_pipe_svc taiwan_calibrated_sigmoid taiwan_logreg_float64 taiwan_mlp taiwan_woe_scorecard
    torch_gelu_embedding_dynamo torch_relu_dynamo_batch1
"""


def report_on(folder, checks, **options):
    background = pl.read_csv(folder / "background.csv", infer_schema=False).head(100).write_csv().encode()
    explainer = Explainer(folder / "model.onnx", background, folder / "spec.json")
    return audit(explainer, folder / "labelled.csv", skip=all_but(*checks), **options)


@pytest.mark.parametrize("name", TREES.split())
def test_exact_shapley_values_pass_on_trees(zoo, name):
    report = report_on(zoo / name, ["parameter_randomisation", "deletion", "insertion", "completeness"], rows=16)
    assert (report.verdict, report.provenance.algorithm) == ("pass", "tree")
    assert sum(check.status == "pass" for check in report.checks) == 4


@pytest.mark.parametrize("name", OTHERS.split())
def test_the_weights_of_other_models_are_found(zoo, name):
    assert report_on(zoo / name, ["parameter_randomisation"], rows=4, method={"budget": 2_000}).verdict == "pass"
