"""Tree ensembles. A module for each library reads its models into one form, which `writing` puts in the graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from onnxplain.convert.converter import Converter, predict_as_scikit_learn
from onnxplain.convert.graph import Column, Graph, Scores
from onnxplain.convert.trees.ensemble import Ensemble
from onnxplain.convert.trees.writing import write_ensemble


def _deferred(function: str) -> Callable[..., Any]:
    """Import a library's module only when one of its models is converted."""
    return lambda *arguments: resolve_name(f"{__name__}.{function}")(*arguments)


def _converter(reader: str, predict: Callable[..., Any] = predict_as_scikit_learn) -> Converter:
    def convert(graph: Graph, model: Any, columns: Sequence[Column]) -> Scores:
        ensemble: Ensemble = _deferred(reader)(model, columns)
        if ensemble.classes is None and hasattr(model, "predict_proba"):
            ensemble = replace(ensemble, classes=np.asarray(model.classes_))
        return write_ensemble(graph, ensemble, columns)

    return Converter(convert, predict)


CONVERTERS: dict[str, Converter] = {
    "catboost.CatBoost": _converter("catboost:read_catboost", _deferred("catboost:predict_catboost")),
    "catboost.CatBoostClassifier": _converter("catboost:read_catboost"),
    "catboost.CatBoostRanker": _converter("catboost:read_catboost"),
    "catboost.CatBoostRegressor": _converter("catboost:read_catboost"),
    "lightgbm.Booster": _converter("lightgbm:read_lightgbm", lambda booster, records: booster.predict(records)),
    "lightgbm.LGBMModel": _converter("lightgbm:read_lightgbm"),
    "sklearn.BaseDecisionTree": _converter("sklearn:read_forest"),
    "sklearn.BaseGradientBoosting": _converter("sklearn:read_gradient_boosting"),
    "sklearn.BaseHistGradientBoosting": _converter("sklearn:read_histogram_boosting"),
    "sklearn.ForestClassifier": _converter("sklearn:read_forest"),
    "sklearn.ForestRegressor": _converter("sklearn:read_forest"),
    "xgboost.Booster": _converter("xgboost:read_xgboost", _deferred("xgboost:predict_booster")),
    "xgboost.XGBModel": _converter("xgboost:read_xgboost"),
}
