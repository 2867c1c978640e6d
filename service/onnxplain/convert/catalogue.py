"""The converter for each class. An object gets that of the first of its classes and bases that is listed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.convert import ebm, pytorch, scorecards, trees
from onnxplain.convert.builder import Builder, Data, EstimatorConverter, TransformerConverter
from onnxplain.convert.converter import Converter, predict_as_scikit_learn
from onnxplain.convert.graph import Scores
from onnxplain.convert.scikit import calibration, encoders, estimators, others, pipelines, scalers, wrappers


def _of_trees(name: str, converter: Converter) -> EstimatorConverter:
    def convert(graph: Builder, fitted: Any, data: Data) -> Scores:
        columns = data.columns
        tensor = None
        if name.startswith("xgboost.") and hasattr(data.sample, "toarray"):
            # To XGBoost, the zeros that a sparse matrix leaves out are missing values.
            values = graph.matrix(columns)
            tensor = graph.add("Where", graph.add("Equal", values, 0.0), np.nan, values)
        if name.startswith("lightgbm.") and isinstance(data.sample, np.ndarray) and data.sample.dtype.kind in "iu":
            tensor = graph.rounded(graph.matrix(columns), np.float32)  # as LightGBM reads an array of integers
        if tensor:
            columns = [replace(column, tensor=tensor, index=index) for index, column in enumerate(columns)]
        return converter.convert(graph, fitted, columns)

    return convert


ESTIMATORS: dict[str, EstimatorConverter] = {
    **{name: _of_trees(name, converter) for name, converter in trees.CONVERTERS.items()},
    "interpret.EBMModel": ebm.explainable_boosting,
    "optbinning.Scorecard": scorecards.scorecard,
    "torch.Module": pytorch.module,
    "sklearn.BaseLibSVM": estimators.support_vector_machine,
    "sklearn.BaseMultilayerPerceptron": estimators.perceptron,
    "sklearn.BaseSGDRegressor": estimators.linear_regressor,
    "sklearn.GaussianNB": estimators.gaussian_naive_bayes,
    "sklearn.LinearClassifierMixin": estimators.linear_classifier,
    "sklearn.LinearModel": estimators.linear_regressor,
    "sklearn._GeneralizedLinearRegressor": estimators.generalised_linear_model,
    "sklearn.CalibratedClassifierCV": calibration.calibrated_classifier,
    "sklearn.IsotonicRegression": calibration.isotonic_regression,
    "sklearn.AdaBoostClassifier": wrappers.ada_boost,
    "sklearn.BaseBagging": wrappers.bagging,
    "sklearn.BaseSearchCV": wrappers.inner("best_estimator_"),
    "sklearn.BaseThresholdClassifier": wrappers.inner("estimator_", "estimator"),
    "sklearn.FrozenEstimator": wrappers.inner("estimator"),
    "sklearn.OneVsRestClassifier": wrappers.one_versus_rest,
    "sklearn.Pipeline": pipelines.pipeline,
    "sklearn.RANSACRegressor": wrappers.inner("estimator_"),
    "sklearn.RFE": wrappers.recursive_elimination,
    "sklearn.TransformedTargetRegressor": wrappers.transformed_target,
    "sklearn._BaseStacking": wrappers.stack,
    "sklearn._BaseVoting": wrappers.vote,
    "builtins.object": others.estimator,
}

TRANSFORMERS: dict[str, TransformerConverter] = {
    "optbinning.BinningProcess": scorecards.binning_process,
    "sklearn.Binarizer": encoders.binarizer,
    "sklearn.KBinsDiscretizer": encoders.discretizer,
    "sklearn.MissingIndicator": encoders.missing_indicator,
    "sklearn.SimpleImputer": encoders.simple_imputer,
    "sklearn._BaseEncoder": encoders.encoder,
    "sklearn.MaxAbsScaler": scalers.max_abs_scaler,
    "sklearn.MinMaxScaler": scalers.min_max_scaler,
    "sklearn.PCA": scalers.projection,
    "sklearn.PolynomialFeatures": scalers.polynomial_features,
    "sklearn.PowerTransformer": scalers.power_transformer,
    "sklearn.QuantileTransformer": scalers.quantile_transformer,
    "sklearn.RobustScaler": scalers.robust_scaler,
    "sklearn.SplineTransformer": scalers.spline_transformer,
    "sklearn.StandardScaler": scalers.standard_scaler,
    "sklearn.TruncatedSVD": scalers.projection,
    "sklearn.ColumnTransformer": pipelines.column_transformer,
    "sklearn.FeatureUnion": pipelines.feature_union,
    "sklearn.FrozenEstimator": pipelines.frozen_transformer,
    "sklearn.FunctionTransformer": pipelines.function_transformer,
    "sklearn.Pipeline": pipelines.pipeline_of_transformers,
    "sklearn.SelectorMixin": pipelines.selector,
    "builtins.object": others.transformer,
}

# How to ask a fitted model for its own answer.
PREDICTORS: dict[str, Callable[[Any, Any], NDArray[Any]]] = {
    **{name: converter.predict for name, converter in trees.CONVERTERS.items()},
    "optbinning.Scorecard": scorecards.predict,
    "torch.Module": pytorch.predict,
    "builtins.object": predict_as_scikit_learn,
}
