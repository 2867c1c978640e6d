"""Fitted models of each library against their own predictions, and the time that converting one adds to loading it."""

import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from xgboost import XGBClassifier

from benchmarks.harness import Page, duration, one_core, timed, verdict
from onnxplain import Explainer
from tests.convert.models import MODELS
from tests.convert.trees.models import MODELS as TREE_MODELS

LIBRARIES = ["scikit-learn", "xgboost-cpu", "lightgbm", "catboost", "interpret-core", "optbinning", "torch"]
TREES = 300
ROWS = 10_000
FEATURES = 20
REPEATS = 3
TARGET = 3
TOLERANCE = 1e-5
TIMED = {
    "LightGBM": LGBMClassifier(n_estimators=TREES, n_jobs=1, verbose=-1),
    "XGBoost": XGBClassifier(n_estimators=TREES, learning_rate=0.1, n_jobs=1),
    "CatBoost": CatBoostClassifier(TREES, thread_count=1, verbose=0, allow_writing_files=False),
    "HistGradientBoosting": HistGradientBoostingClassifier(max_iter=TREES, early_stopping=False),
    "GradientBoosting": GradientBoostingClassifier(n_estimators=TREES, max_features=3, subsample=0.5),
}


def agreement(name, make):
    fitted = make()
    explainer = Explainer.from_model(fitted.model, fitted.X)
    expected = np.asarray(fitted.predict(fitted.fresh)).reshape(len(fitted.fresh), -1)[:, -1]
    gap = (np.abs(explainer.predict(fitted.fresh).outputs - expected) / np.maximum(np.abs(expected), 1)).max()
    info = explainer.info
    return [name, len(expected), f"{gap:.0e}", verdict(gap <= TOLERANCE), info.structure, ", ".join(info.exact_scales)]


def times(name, model):
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, FEATURES))
    model.fit(X, X[:, :5].sum(axis=1) + X[:, 5] * X[:, 6] + random.logistic(size=ROWS) > 0)
    with tempfile.TemporaryDirectory() as name_of_folder:
        folder = Path(name_of_folder)
        Explainer.from_model(model, X).save(folder)
        files = [folder / file for file in ("model.onnx", "background.parquet", "spec.json")]
        pairs = [(timed(Explainer, *files)[0], timed(Explainer.from_model, model, X)[0]) for _ in range(REPEATS)]
    loading, converting = map(statistics.median, zip(*pairs, strict=True))
    ratio = converting / loading
    return [name, duration(loading), duration(converting), f"{ratio:.1f}×", verdict(ratio <= TARGET)]


def main():
    warnings.simplefilter("ignore")
    page = Page("converting", "Converting fitted models", LIBRARIES)
    page.text("## Time")
    page.text(
        f"Each model has {TREES} trees, trained on {ROWS:,} synthetic rows of {FEATURES} features. Loading is "
        "`Explainer(...)` on the converted ONNX file, its background and its spec, with no check file. `from_model` "
        f"converts, holds the graph against the model, and loads it with a check file. Times are medians of {REPEATS} "
        f"on one core, with the libraries imported. The target is at most {TARGET}× the time of loading."
    )
    with one_core():
        rows = [times(name, model) for name, model in TIMED.items()]
    page.table(["Model", "Loading", "`from_model`", "Ratio", "Target"], rows)
    models = MODELS | TREE_MODELS
    page.text("## Agreement")
    page.text(
        f"The {len(models)} models of the tests, on synthetic rows that neither training nor the conversion saw. The "
        "gap is the largest from the library's own prediction, as a share of that prediction or of 1, whichever is "
        f"larger. The target is {TOLERANCE:.0e}. The path is `info.structure`, where `general` is a black box, and the "
        "last column is `info.exact_scales`."
    )
    header = ["Model", "Fresh rows", "Largest gap", "Target", "Path", "Exact scales"]
    page.table(header, [agreement(name, make) for name, make in models.items()])
    page.save()


if __name__ == "__main__":
    main()
