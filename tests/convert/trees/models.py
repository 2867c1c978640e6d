"""Fitted tree models of every kind that converts, by name. Each is fitted when its function is called."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, tree

NUMBERS = ["income", "ratio", "arrears", "opened"]
CATEGORIES = ["purpose", "region", "term"]
PURPOSES = ["car", "home", "école", "boat", "other"]
REGIONS = [f"r{number:02}" for number in range(40)]
TERMS = [60, 12, 36]


class Fitted(NamedTuple):
    model: Any
    X: pd.DataFrame  # what it was trained on
    fresh: pd.DataFrame
    predict: Callable[[pd.DataFrame], np.ndarray]  # the library's own: a score, or a probability for each class
    is_exact: bool = True  # Does its mathematics allow a structure other than `general`?


@cache
def applicants(rows, seed):
    """Doubles, zeros, missing values, dates above 2^24, and categories of text and numbers, some of them rare."""
    random = np.random.default_rng(seed)
    shares = np.linspace(1, 0.1, len(REGIONS))
    X = pd.DataFrame(
        {
            "income": random.lognormal(3, 0.5, rows),
            "purpose": pd.Categorical(random.choice(PURPOSES, rows, p=[0.4, 0.3, 0.2, 0.01, 0.09]), PURPOSES),
            "ratio": random.normal(size=rows).round(2),
            "region": pd.Categorical(random.choice(REGIONS, rows, p=shares / shares.sum()), REGIONS),
            "arrears": random.choice([-1.0, 0.0, 0.0, 1.0, 2.0], rows),
            "term": pd.Categorical(random.choice(TERMS, rows), TERMS),
            "opened": 20240101 + random.integers(28, size=rows),
        }
    )
    risk = X.ratio * np.where(X.term == 12, 1.5, -0.5) - np.log(X.income) + 3 + (X.arrears == 0) + (X.opened % 4 == 1)
    risk += 1.5 * np.sin(X.region.cat.codes * 2.0) + 1.5 * X.purpose.isin(["école", "boat"]) - 1
    lacks_income = random.random(rows) < 0.1
    risk += 2 * lacks_income + random.normal(0, 0.5, rows)
    X.loc[lacks_income, "income"] = np.nan
    X.loc[random.random(rows) < 0.05, "ratio"] = np.nan
    X.loc[random.random(rows) < 0.05, "purpose"] = np.nan
    return X, risk.to_numpy()


TARGETS = {
    "binary": lambda risk: (risk > 0.5).astype(int),
    "classes": lambda risk: np.digitize(risk, [-0.5, 1.0]),
    "score": lambda risk: risk,
    "share": lambda risk: 1 / (1 + np.exp(-risk)),
    "amount": lambda risk: np.exp(risk / 3),
}


def numbers(X):
    return X[NUMBERS]


def complete_numbers(X):
    return X[NUMBERS].fillna(0.5)


def small_numbers(X):
    return X[["income", "ratio", "arrears"]]


def everything(X):
    return X


def filled_categories(X):
    """CatBoost takes no missing category."""
    return X.assign(purpose=X.purpose.astype(object).fillna("none").astype("str"))


def coded_categories(X):
    return X[NUMBERS].assign(region=X.region.cat.codes.astype("int64") * 3, car=X.purpose == "car")


def _data(target, columns):
    X, risk = applicants(1500, 0)
    return columns(X), TARGETS[target](risk), columns(applicants(600, 1)[0])


def _validation(target, columns):
    """Return rows with noisy labels, on which training soon stops."""
    X, risk = applicants(100, 2)
    return columns(X), TARGETS[target](risk / 4 + np.random.default_rng(0).normal(size=len(risk)))


def _fit(make, target, columns=everything, *, is_exact=True, **arguments):
    X, y, fresh = _data(target, columns)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*deprecated")  # XGBoost's dart, gblinear and forests
        model = make().fit(X, y, **arguments)
    return Fitted(model, X, fresh, getattr(model, "predict_proba", model.predict), is_exact)


def _xgboost(target, columns=everything, kind=None, **options):
    kind = kind or (xgboost.XGBClassifier if target in ("binary", "classes") else xgboost.XGBRegressor)
    options = {"n_estimators": 15, "n_jobs": 1, "enable_categorical": True} | options
    stopping = {"eval_set": [_validation(target, columns)]} if "early_stopping_rounds" in options else {}
    return _fit(partial(kind, **options), target, columns, verbose=False, **stopping)


def _xgboost_booster(target, stop=None, **options):
    X, y, fresh = _data(target, everything)
    matrix = partial(xgboost.DMatrix, enable_categorical=True)
    evals = [(matrix(*_validation(target, everything)), "validation")]
    options = options | {"nthread": 1}
    model = xgboost.train(options, matrix(X, y), 15, evals=evals, early_stopping_rounds=stop, verbose_eval=False)
    return Fitted(model, X, fresh, lambda rows: model.predict(matrix(rows)))


_LIGHTGBM = {"n_jobs": 1, "verbose": -1, "min_data_per_group": 5, "cat_smooth": 2}


def _lightgbm(target, columns=everything, fit=None, **options):
    kind = lightgbm.LGBMClassifier if target in ("binary", "classes") else lightgbm.LGBMRegressor
    make = partial(kind, **{"n_estimators": 15} | _LIGHTGBM | options)
    return _fit(make, target, columns, is_exact="linear_tree" not in options, **fit or {})


def _lightgbm_booster(target, stop=0, **options):
    X, y, fresh = _data(target, everything)
    data = lightgbm.Dataset(X, y)
    validation = [data.create_valid(*_validation(target, everything))]
    options = _LIGHTGBM | {"early_stopping_round": stop} | options
    model = lightgbm.train(options, data, 30, validation, keep_training_booster=True)
    return Fitted(model, X, fresh, model.predict)


def _catboost(target, columns=numbers, fit=None, **options):
    catboost = pytest.importorskip("catboost")
    kind = catboost.CatBoostClassifier if target in ("binary", "classes") else catboost.CatBoostRegressor
    options = {"iterations": 20, "depth": 4, "thread_count": 1, "verbose": 0, "allow_writing_files": False} | options
    if columns is filled_categories:
        options["cat_features"] = CATEGORIES
    return _fit(partial(kind, **options), target, columns, **fit or {})


def _sklearn(kind, target, columns=numbers, **options):
    return _fit(partial(kind, random_state=0, **options), target, columns)


_forest = partial(_sklearn, n_estimators=8, max_depth=7)
_boosting = partial(_sklearn, columns=complete_numbers, n_estimators=15)
_histogram = partial(_sklearn, columns=everything, max_iter=15)
_FOREST = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}

MODELS: dict[str, Callable[[], Fitted]] = {
    "xgboost binary": partial(_xgboost, "binary"),
    "xgboost one-hot categories": partial(_xgboost, "binary", max_cat_to_onehot=64),
    "xgboost exact and pruned": partial(_xgboost, "binary", numbers, tree_method="exact", gamma=3),
    "xgboost dart": partial(_xgboost, "binary", booster="dart", rate_drop=0.3),
    "xgboost reg:logistic": partial(_xgboost, "share", objective="reg:logistic"),
    "xgboost two-class softprob": partial(_xgboost_booster, "binary", objective="multi:softprob", num_class=2),
    "xgboost multiclass": partial(_xgboost, "classes"),
    "xgboost vector leaves": partial(_xgboost, "classes", numbers, multi_strategy="multi_output_tree"),
    "xgboost regression": partial(_xgboost, "score"),
    "xgboost poisson": partial(_xgboost, "amount", objective="count:poisson"),
    "xgboost gamma": partial(_xgboost, "amount", objective="reg:gamma"),
    "xgboost tweedie": partial(_xgboost, "amount", objective="reg:tweedie"),
    "xgboost missing=-1": partial(_xgboost, "binary", complete_numbers, missing=-1),
    "xgboost early stopping": partial(_xgboost, "binary", early_stopping_rounds=3),
    "xgboost random forest": lambda: _xgboost("binary", kind=xgboost.XGBRFClassifier),
    "xgboost gblinear": partial(_xgboost, "binary", small_numbers, booster="gblinear"),
    "xgboost booster, stopped early": partial(_xgboost_booster, "binary", stop=3, objective="binary:logistic"),
    "lightgbm binary": partial(_lightgbm, "binary"),
    "lightgbm rf": partial(_lightgbm, "binary", **_FOREST),
    "lightgbm rf multiclass": partial(_lightgbm, "classes", **_FOREST),
    "lightgbm dart": partial(_lightgbm, "binary", boosting_type="dart", skip_drop=0),
    "lightgbm sigmoid=2": partial(_lightgbm, "binary", sigmoid=2),
    "lightgbm zero_as_missing": partial(_lightgbm, "binary", zero_as_missing=True),
    "lightgbm use_missing=False": partial(_lightgbm, "binary", use_missing=False),
    "lightgbm linear_tree": partial(_lightgbm, "binary", linear_tree=True),
    "lightgbm linear_tree multiclass": partial(_lightgbm, "classes", small_numbers, linear_tree=True),
    "lightgbm numbered categories": partial(_lightgbm, "binary", coded_categories, {"categorical_feature": ["region"]}),
    "lightgbm multiclass": partial(_lightgbm, "classes"),
    "lightgbm one against all": partial(_lightgbm, "classes", objective="multiclassova"),
    "lightgbm regression": partial(_lightgbm, "score"),
    "lightgbm reg_sqrt": partial(_lightgbm, "amount", reg_sqrt=True),
    "lightgbm poisson": partial(_lightgbm, "amount", objective="poisson"),
    "lightgbm cross_entropy": partial(_lightgbm, "share", objective="cross_entropy"),
    "lightgbm cross_entropy_lambda": partial(_lightgbm, "share", objective="cross_entropy_lambda"),
    "lightgbm booster, stopped early": partial(_lightgbm_booster, "binary", stop=3, objective="binary"),
    "lightgbm booster multiclass": partial(_lightgbm_booster, "classes", objective="multiclass", num_class=3),
    "catboost binary": partial(_catboost, "binary"),
    "catboost boost_from_average": partial(_catboost, "binary", boost_from_average=True),
    "catboost nan_mode=Max": partial(_catboost, "binary", nan_mode="Max"),
    "catboost multiclass": partial(_catboost, "classes"),
    "catboost one against all": partial(_catboost, "classes", loss_function="MultiClassOneVsAll"),
    "catboost poisson": partial(_catboost, "amount", loss_function="Poisson"),
    "catboost early stopping": lambda: _catboost("binary", fit={"eval_set": _validation("binary", numbers)}, eta=0.5),
    "catboost depthwise": partial(_catboost, "classes", filled_categories, grow_policy="Depthwise"),
    "catboost lossguide": partial(_catboost, "score", filled_categories, grow_policy="Lossguide"),
    "catboost one-hot": partial(_catboost, "binary", filled_categories, one_hot_max_size=64),
    "catboost target statistics": partial(_catboost, "binary", filled_categories, max_ctr_complexity=1),
    "catboost numbered categories": partial(_catboost, "binary", coded_categories, cat_features=["region", "car"]),
    "catboost combinations": partial(
        _catboost, "binary", filled_categories, iterations=200, max_ctr_complexity=4, one_hot_max_size=3, eta=0.1
    ),
    "sklearn tree": partial(_sklearn, tree.DecisionTreeClassifier, "binary", max_depth=8),
    "sklearn extra tree regression": partial(_sklearn, tree.ExtraTreeRegressor, "score", max_depth=8),
    "sklearn forest": partial(_forest, ensemble.RandomForestClassifier, "binary", class_weight="balanced"),
    "sklearn forest multiclass": partial(_forest, ensemble.RandomForestClassifier, "classes"),
    "sklearn forest regression": partial(_forest, ensemble.RandomForestRegressor, "score"),
    "sklearn extra trees": partial(_forest, ensemble.ExtraTreesClassifier, "binary"),
    "sklearn boosting": partial(_boosting, ensemble.GradientBoostingClassifier, "binary"),
    "sklearn boosting exponential": partial(
        _boosting, ensemble.GradientBoostingClassifier, "binary", loss="exponential"
    ),
    "sklearn boosting multiclass": partial(_boosting, ensemble.GradientBoostingClassifier, "classes"),
    "sklearn boosting huber": partial(_boosting, ensemble.GradientBoostingRegressor, "score", loss="huber"),
    "sklearn histogram": partial(_histogram, ensemble.HistGradientBoostingClassifier, "binary"),
    "sklearn histogram numbered categories": partial(
        _histogram,
        ensemble.HistGradientBoostingClassifier,
        "binary",
        columns=coded_categories,
        categorical_features=["region"],
    ),
    "sklearn histogram multiclass": partial(_histogram, ensemble.HistGradientBoostingClassifier, "classes"),
    "sklearn histogram poisson": partial(_histogram, ensemble.HistGradientBoostingRegressor, "amount", loss="poisson"),
}
