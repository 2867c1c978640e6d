"""Fitted pipelines, wrappers and models that are no tree ensembles, by name. Each is fitted when it is called."""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from tests.convert.trees.models import Fitted

NUMBERS = ["income", "ratio", "opened", "dependants"]
TEXTS = ["purpose", "region"]
COMPLETE = ["age", "ratio", "opened"]


@cache
def applicants(rows, seed):
    """Every type of column: text, categories, flags, nullable and plain integers, dates above 2^24, and gaps."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": random.lognormal(3, 0.5, rows).round(2),
            "purpose": random.choice(["car", "home", "école", "boat"], rows, p=[0.5, 0.3, 0.17, 0.03]),
            "ratio": random.normal(size=rows).round(2),
            "region": pd.Categorical(random.choice(list("swne"), rows), list("swne")),
            "age": random.integers(18, 80, rows),
            "term": random.choice([12, 36, 60], rows),
            "owner": random.random(rows) < 0.4,
            "opened": 20240101 + random.integers(28, size=rows),
            "dependants": pd.array(random.integers(5, size=rows), "Int64"),
        }
    )
    risk = X.ratio * np.where(X.term == 12, 1.5, 0.5) - np.log(X.income) + 3 - X.owner + (X.opened % 4 == 1)
    risk += (X.purpose == "home") - (X.region == "n").astype(float) + (45 - X.age) / 20 + random.normal(0, 0.7, rows)
    for name in ("income", "purpose", "dependants"):
        X[name] = X[name].mask(random.random(rows) < 0.08)
    return X, risk.to_numpy()


TARGETS = {
    "binary": lambda risk: (risk > 0.3).astype(int),
    "words": lambda risk: np.where(risk > 0.3, "bad", "good"),
    "classes": lambda risk: np.digitize(risk, [-0.7, 0.7]),
    "score": lambda risk: risk,
    "amount": lambda risk: 2 * np.exp(risk / 3),
}


def fit(make, target="binary", columns=None, cast=None, is_exact=True):
    X, risk = applicants(1200, 0)
    fresh = applicants(500, 1)[0]
    X, fresh = (frame[columns or list(X)].astype(cast or {}) for frame in (X, fresh))
    with warnings.catch_warnings(action="ignore"):
        model = make().fit(X, TARGETS[target](risk))
    methods = ["predict"] if target in ("score", "amount") else ["predict_proba", "decision_function"]
    return Fitted(model, X, fresh, next(getattr(model, name) for name in methods if hasattr(model, name)), is_exact)


def prepared(last, encoder=None, scaler=None, **options):
    """Impute, scale and encode, as most pipelines do."""
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), scaler or StandardScaler()), NUMBERS),
        (encoder or OneHotEncoder(handle_unknown="ignore"), [*TEXTS, "term"]),
        ("passthrough", ["owner"]),
        **options,
    )
    return make_pipeline(columns, last)


def scaled(*steps):
    return make_pipeline(StandardScaler(), *steps)


def lightgbm():
    return LGBMClassifier(n_estimators=25, num_leaves=8, verbose=-1, n_jobs=1)


def xgboost():
    return XGBClassifier(n_estimators=25, max_depth=3, n_jobs=1)


def forest():
    return ensemble.RandomForestClassifier(15, max_depth=5, random_state=0)


def catboost():
    library = pytest.importorskip("catboost")
    return library.CatBoostClassifier(25, depth=3, verbose=0, allow_writing_files=False, thread_count=1)


def members():
    return [("linear", prepared(LogisticRegression())), ("trees", prepared(lightgbm()))]


def imputed_texts():
    texts = make_pipeline(SimpleImputer(strategy="constant", fill_value="none"), OneHotEncoder(drop="first"))
    return make_pipeline(make_column_transformer((texts, TEXTS), (StandardScaler(), COMPLETE)), LogisticRegression())


def filled_by_pandas():
    columns = make_column_transformer(
        (OneHotEncoder(), ["purpose"]),
        (FunctionTransformer(lambda X: X.astype(float).fillna(0)), ["income", "dependants"]),
    )
    filler = FunctionTransformer(lambda X: X.fillna({"purpose": "none", "income": 20}))
    return make_pipeline(filler, columns, LogisticRegression())


def frames_into_lightgbm():
    columns = make_column_transformer((StandardScaler(), ["income", "ratio"]), remainder="passthrough")
    return make_pipeline(columns.set_output(transform="pandas"), lightgbm())


def frozen_and_calibrated(method):
    X, risk = applicants(900, 2)
    return CalibratedClassifierCV(FrozenEstimator(prepared(lightgbm()).fit(X, risk > 0.3)), method=method)


class Winsoriser(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.highest_ = X.quantile(0.9).sort_index()
        return self

    def transform(self, X):
        X = X.clip(upper=self.highest_, axis=1).copy()
        X["age"] = X["age"].clip(lower=25)
        return np.maximum(np.clip(X, -1, None), -0.5)


class AgeInDecades(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.youngest_ = X["age"].min()
        return self

    def transform(self, X):
        return X.assign(age=(X["age"] - self.youngest_) / 10).drop(columns="opened")


def ebm(kind, **options):
    glassbox = pytest.importorskip("interpret.glassbox")
    return getattr(glassbox, kind)(outer_bags=1, max_rounds=40, max_bins=32, smoothing_rounds=5, n_jobs=1, **options)


def binning():
    optbinning = pytest.importorskip("optbinning")
    return optbinning.BinningProcess(
        ["income", "purpose", "ratio", "term", "age"],
        categorical_variables=["purpose", "term"],
        special_codes=[18],
        max_n_prebins=8,
    )


def scorecard():
    return pytest.importorskip("optbinning").Scorecard(
        binning(), LogisticRegression(), scaling_method="min_max", scaling_method_params={"min": 300, "max": 850}
    )


def network(*last):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.BatchNorm1d(2), nn.Linear(2, 8), nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 1)]
    module = nn.Sequential(*layers, *(getattr(nn, name)() for name in last))
    X, fresh = (applicants(*size)[0][["age", "ratio"]] for size in ((1200, 0), (500, 1)))

    def predict(frame):
        with torch.no_grad():
            output = module.eval()(torch.tensor(frame.to_numpy(np.float32))).numpy()[:, 0]
        module.train()
        return output

    return Fitted(module, X, fresh, predict)


def numeric(make, target="binary", **options):
    return partial(fit, make, target, COMPLETE, **options)


def calibrated(make, method, target="binary", is_exact=True, **options):
    wrapper = partial(CalibratedClassifierCV, method=method, cv=3, **options)
    return partial(fit, lambda: wrapper(prepared(make())), target, is_exact=is_exact)


def in_pipeline(make, target="binary", is_exact=True, **steps):
    return partial(fit, lambda: prepared(make(), **steps), target, is_exact=is_exact)


WITH_NATIVE_CATEGORIES = ["income", "ratio", "region", "opened"]
BINNED = ["income", "purpose", "ratio", "term", "age"]

MODELS = {
    "logistic regression, imputed, scaled and one-hot": in_pipeline(LogisticRegression),
    "logistic regression, classes in words": in_pipeline(LogisticRegression, "words"),
    "logistic regression, three classes": in_pipeline(LogisticRegression, "classes"),
    "logistic regression, imputed text": partial(fit, imputed_texts),
    "logistic regression, TargetEncoder": in_pipeline(
        LogisticRegression, encoder=preprocessing.TargetEncoder(cv=KFold())
    ),
    "logistic regression, rare categories joined": in_pipeline(
        LogisticRegression, encoder=OneHotEncoder(min_frequency=0.1, handle_unknown="infrequent_if_exist")
    ),
    "logistic regression, bins": numeric(lambda: make_pipeline(preprocessing.KBinsDiscretizer(), LogisticRegression())),
    "logistic regression, splines": numeric(lambda: scaled(preprocessing.SplineTransformer(), LogisticRegression())),
    "logistic regression, Yeo-Johnson": numeric(lambda: scaled(preprocessing.PowerTransformer(), LogisticRegression())),
    "logistic regression, quantiles": lambda: fit(
        lambda: prepared(LogisticRegression(), scaler=preprocessing.QuantileTransformer(n_quantiles=200))
    ),
    "XGBoost, quantiles of missing values": partial(
        fit, lambda: make_pipeline(preprocessing.QuantileTransformer(), xgboost()), columns=["income", "ratio", "age"]
    ),
    "logistic regression, a clipped array": numeric(
        lambda: scaled(FunctionTransformer(lambda X: np.maximum(np.clip(X * 2, None, 1), -2)), LogisticRegression())
    ),
    "LightGBM, a winsorised frame": partial(
        fit, lambda: make_pipeline(Winsoriser(), lightgbm()), columns=["income", "ratio", "age"]
    ),
    "logistic regression, pandas' fillna": partial(fit, filled_by_pandas, columns=["income", "purpose", "dependants"]),
    "logistic regression, PCA": numeric(lambda: scaled(PCA(2, whiten=True), LogisticRegression())),
    "logistic regression, products": numeric(
        lambda: scaled(preprocessing.PolynomialFeatures(), LogisticRegression()), is_exact=False
    ),
    "logistic regression, a union and a selector": numeric(
        lambda: scaled(make_union("passthrough", preprocessing.Binarizer()), SelectKBest(k=4), LogisticRegression())
    ),
    "logistic regression, FunctionTransformer": partial(
        fit,
        lambda: make_pipeline(SimpleImputer(), FunctionTransformer(np.log1p), LogisticRegression()),
        columns=["income", "age"],
    ),
    "logistic regression, the caller's transformer": numeric(
        lambda: make_pipeline(AgeInDecades(), LogisticRegression())
    ),
    "recursive elimination": numeric(lambda: scaled(RFE(LogisticRegression(), n_features_to_select=2))),
    "linear discriminant analysis": numeric(LinearDiscriminantAnalysis),
    "quadratic discriminant analysis": numeric(lambda: scaled(QuadraticDiscriminantAnalysis()), is_exact=False),
    "Gaussian naive Bayes": numeric(GaussianNB),
    "ridge regression": in_pipeline(linear_model.Ridge, "score"),
    "Poisson regression": in_pipeline(linear_model.PoissonRegressor, "amount"),
    "SGD, modified Huber loss": in_pipeline(
        partial(linear_model.SGDClassifier, "modified_huber", alpha=0.1, random_state=0)
    ),
    "linear SVC": in_pipeline(partial(svm.SVC, kernel="linear")),
    "SVC without probabilities": numeric(lambda: scaled(svm.SVC()), is_exact=False),
    "one versus rest": numeric(lambda: scaled(OneVsRestClassifier(LogisticRegression())), "classes"),
    "multi-layer perceptron": in_pipeline(partial(MLPClassifier, (8,), max_iter=30, random_state=0)),
    "a scaler before a forest": in_pipeline(forest),
    "a scaler before a forest, in float32": numeric(lambda: scaled(forest()), cast="float32"),
    "MinMaxScaler and OrdinalEncoder before LightGBM": in_pipeline(
        lightgbm, scaler=preprocessing.MinMaxScaler(), encoder=preprocessing.OrdinalEncoder()
    ),
    "RobustScaler before XGBoost": in_pipeline(xgboost, scaler=preprocessing.RobustScaler()),
    "a sparse matrix into XGBoost": in_pipeline(xgboost, sparse_threshold=1),
    "frames with categories into LightGBM": partial(fit, frames_into_lightgbm, columns=WITH_NATIVE_CATEGORIES),
    "a pipeline that ends in CatBoost": in_pipeline(catboost),
    "AdaBoost": in_pipeline(partial(ensemble.AdaBoostClassifier, n_estimators=10)),
    "bagged trees": numeric(partial(ensemble.BaggingClassifier, n_estimators=4, max_features=2, random_state=0)),
    "grid search": partial(
        fit, lambda: GridSearchCV(prepared(LogisticRegression()), {"logisticregression__C": [1, 9]})
    ),
    "tuned threshold": partial(fit, lambda: TunedThresholdClassifierCV(prepared(LogisticRegression()), cv=2)),
    "soft vote": partial(fit, lambda: ensemble.VotingClassifier(members(), voting="soft", weights=[1, 2])),
    "stack": partial(fit, lambda: ensemble.StackingClassifier(members(), cv=2)),
    "logarithm of the target": partial(
        fit,
        lambda: TransformedTargetRegressor(prepared(linear_model.Ridge()), func=np.log1p, inverse_func=np.expm1),
        "amount",
    ),
    "LightGBM, sigmoid calibration": calibrated(lightgbm, "sigmoid"),
    "LightGBM, isotonic calibration": calibrated(lightgbm, "isotonic"),
    "LightGBM, temperature": calibrated(lightgbm, "temperature", ensemble=False),
    # Calibrated apart, one class's share may rise or fall with another's score.
    "LightGBM, three classes, sigmoid calibration": calibrated(lightgbm, "sigmoid", "classes", is_exact=False),
    "LightGBM, three classes, isotonic calibration": calibrated(lightgbm, "isotonic", "classes", is_exact=False),
    "LinearSVC, three classes, isotonic calibration": calibrated(svm.LinearSVC, "isotonic", "classes"),
    "LightGBM, frozen, sigmoid calibration": partial(fit, partial(frozen_and_calibrated, "sigmoid")),
    "LightGBM, frozen, isotonic calibration": partial(fit, partial(frozen_and_calibrated, "isotonic")),
    "XGBoost, sigmoid calibration": calibrated(xgboost, "sigmoid"),
    "XGBoost, isotonic calibration": calibrated(xgboost, "isotonic"),
    "CatBoost, isotonic calibration": calibrated(catboost, "isotonic"),
    "forest, sigmoid calibration": calibrated(forest, "sigmoid"),
    "forest, isotonic calibration": calibrated(forest, "isotonic"),
    "LinearSVC, sigmoid calibration": calibrated(svm.LinearSVC, "sigmoid"),
    "LinearSVC, temperature": calibrated(svm.LinearSVC, "temperature"),
    "EBM": partial(fit, partial(ebm, "ExplainableBoostingClassifier", interactions=0)),
    "EBM with pairs": partial(fit, partial(ebm, "ExplainableBoostingClassifier", interactions=4)),
    "EBM, three classes": partial(fit, partial(ebm, "ExplainableBoostingClassifier", interactions=0), "classes"),
    "EBM, Poisson": partial(fit, partial(ebm, "ExplainableBoostingRegressor", objective="poisson_deviance"), "amount"),
    "EBM, isotonic calibration": partial(
        fit,
        lambda: CalibratedClassifierCV(ebm("ExplainableBoostingClassifier", interactions=1), method="isotonic", cv=2),
    ),
    "optbinning scorecard": partial(fit, scorecard),
    "optbinning in a pipeline": partial(fit, lambda: make_pipeline(binning(), LogisticRegression()), columns=BINNED),
    "PyTorch, with a sigmoid": partial(network, "Sigmoid"),
    "PyTorch, a score": network,
}
