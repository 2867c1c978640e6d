"""Models that the engine was not tuned on, trained on seeded synthetic applicants. Each is saved to a folder."""

import json

import joblib
import numpy as np
import pandas as pd

TRAINING_ROWS, RECORDS = 20_000, 100_000


def applicants(count, features, words=0):
    """Return skewed, correlated amounts, `words` of them turned into categories, and a risk with interactions."""
    random = np.random.default_rng(0)
    mixing, weights = random.normal(size=(5, features)) / 3, random.normal(size=features) / np.arange(2, features + 2)
    latent = random.normal(size=(count, 5)) @ mixing + random.normal(size=(count, features))
    risk = 4 * latent @ weights + latent[:, 0] * latent[:, 5] + np.abs(latent[:, 6]) + random.logistic(size=count)
    frame = pd.DataFrame(np.round(100 * np.exp(latent / 2)).astype(np.float32)).add_prefix("x")
    for at in range(features - words, features):
        frame[f"x{at}"] = np.array(list("abcdef"), object)[np.digitize(latent[:, at], [-1.2, -0.5, 0, 0.5, 1.2])]
    return frame, risk


def boosted(frame, risk, trees=300):
    from onnxmltools import convert_xgboost
    from xgboost import XGBClassifier

    model = XGBClassifier(n_estimators=trees, max_depth=6, learning_rate=15 / trees, min_child_weight=5, n_jobs=1)
    model.fit(frame.to_numpy(), classes(risk, 2))
    return model, convert_xgboost(model, initial_types=wide_input(frame))


def forest(frame, risk):
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    model = RandomForestClassifier(100, min_samples_leaf=10, random_state=0).fit(frame.to_numpy(), classes(risk, 2))
    return model, to_onnx(model, frame.to_numpy()[:1], options={"zipmap": False})


def pipeline(frame, risk):
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    numbers = list(frame.select_dtypes("number"))
    words = [name for name in frame if name not in numbers]
    columns = make_column_transformer((OneHotEncoder(sparse_output=False), words), ("passthrough", numbers))
    trees = GradientBoostingClassifier(n_estimators=200, max_depth=4, max_features=6, subsample=0.3, random_state=0)
    model = make_pipeline(columns, trees).fit(frame, classes(risk, 2))
    return model, to_onnx(model, frame[:1], options={"zipmap": False})


def multiclass(frame, risk):
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm

    model = LGBMClassifier(n_estimators=100, n_jobs=1, verbose=-1).fit(frame.to_numpy(), classes(risk, 3))
    return model, convert_lightgbm(model, initial_types=wide_input(frame), zipmap=False)


def network(frame, risk):
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), MLPClassifier([64, 32], max_iter=15, random_state=0))
    model.fit(frame.to_numpy(), classes(risk, 2))
    return model, to_onnx(model, frame.to_numpy()[:1], options={"zipmap": False})


def classes(risk, count):
    """Class 1 is the riskiest quarter; a third class takes the safest quarter."""
    low, high = np.quantile(risk, [0.25, 0.75])
    return (risk > high) + 2 * ((risk < low) & (count == 3))


def wide_input(frame):
    from onnxmltools.convert.common.data_types import FloatTensorType

    return [("X", FloatTensorType([None, frame.shape[1]]))]


# By name: the trainer, the data's shape, and the background's rows.
MODELS = {
    "boosted": (boosted, {"features": 20}, 100),
    "deep forest": (forest, {"features": 20}, 100),
    "string pipeline": (pipeline, {"features": 20, "words": 4}, 100),
    "multiclass": (multiclass, {"features": 20}, 100),
    "network": (network, {"features": 20}, 100),
    "1,000 trees": (lambda frame, risk: boosted(frame, risk, 1_000), {"features": 20}, 100),
    "300 features": (boosted, {"features": 300}, 100),
    "10,000-row background": (boosted, {"features": 20}, 10_000),
}


def save(name, folder):
    """Write the model in both forms, a spec with six actions, and records with a column `label`."""
    train, shape, background_rows = MODELS[name]
    frame, risk = applicants(TRAINING_ROWS + RECORDS, **shape)
    native, graph = train(frame[:TRAINING_ROWS], risk[:TRAINING_ROWS])
    action = {"min": 0, "max": 1_000, "action": {"direction": "any", "step": 5, "max_change": 150}}
    spec = {
        "output": {"class": 1},
        "decision": {"approve_if": "<", "threshold": 0.5},
        "features": dict.fromkeys(frame.columns[:6], action),
    }
    folder.mkdir(parents=True)
    joblib.dump(native, folder / "native.joblib")
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    (folder / "spec.json").write_text(json.dumps(spec))
    frame[:background_rows].to_csv(folder / "background.csv", index=False)
    labelled = frame.assign(label=classes(risk, len(native.classes_)))
    joblib.dump(labelled[TRAINING_ROWS:], folder / "records.joblib")
