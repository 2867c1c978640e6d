"""Each task as a user of a peer would write it: in process, behind plain FastAPI, and as a script.

A peer takes a `Case` and returns a function from a frame of records to an array. It imports only what it needs.
"""

import json
import sys
import warnings
from functools import cache, cached_property, partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd


class Case:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.background = pd.read_csv(self.folder / "background.csv")

    @cached_property
    def native(self):
        return joblib.load(self.folder / "native.joblib")

    @cached_property
    def session(self):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(self.folder / "model.onnx", options)

    @cached_property
    def words(self):
        return {
            name: np.unique(self.background[name].to_numpy(object))
            for name in self.background.select_dtypes(exclude="number")
        }

    def array(self, frame):
        """Return the features as numbers, with each category's index."""
        codes = {name: np.searchsorted(words, frame[name].to_numpy(object)) for name, words in self.words.items()}
        return (frame.assign(**codes) if codes else frame)[self.background.columns].to_numpy(np.float32)

    def probabilities(self, rows):
        """Score an array in onnxruntime, in pieces that fit the processor's cache."""
        if len(rows) > 2_048:
            return np.concatenate([self.probabilities(part) for part in np.array_split(rows, len(rows) // 2_048 + 1)])
        rows = np.asarray(rows, np.float32)
        feed = {"X": rows}
        if self.words:
            feed = {name: np.ascontiguousarray(rows[:, [at]]) for at, name in enumerate(self.background)}
            feed |= {name: words[feed[name].astype(int)] for name, words in self.words.items()}
        return self.session.run(["probabilities"], feed)[0]

    def risk(self, rows):
        return self.probabilities(rows)[:, 1]

    def trees(self):
        """Return the ensemble, and the function that makes its input."""
        if self.words:
            return self.native[-1], self.native[:-1].transform
        return self.native, self.array


def onnxruntime_alone(case):
    return lambda frame: case.risk(case.array(frame))


def shap_trees(case):
    import shap

    trees, encode = case.trees()
    masker = shap.maskers.Independent(encode(case.background), len(case.background))
    explainer = shap.TreeExplainer(trees, masker, feature_perturbation="interventional")
    return lambda frame: explainer.shap_values(encode(frame), check_additivity=False)


def shapiq_trees(case):
    import shapiq

    trees, encode = case.trees()
    explainer = shapiq.TreeExplainer(
        trees, mode="interventional", reference_dataset=encode(case.background), backend="shapiq", class_index=1
    )
    return lambda frame: np.array([explainer.explain(row).get_n_order_values(1) for row in encode(frame)])


def woodelf_trees(case):
    from woodelf import WoodelfExplainer

    trees, encode = case.trees()

    def named(frame):
        table = pd.DataFrame(encode(frame))
        return table.add_prefix("f")

    explainer = WoodelfExplainer(trees, named(case.background))
    return lambda frame: np.asarray(explainer.shap_values(named(frame), verbose=False))


def shap_kernel(case):
    import shap

    explainer = shap.KernelExplainer(case.risk, case.array(case.background))
    return lambda frame: explainer.shap_values(case.array(frame), l1_reg=False, silent=True)


def shapiq_kernel(case):
    import shapiq

    background = case.array(case.background)

    def explain(row):
        def game(members):
            mixed = np.where(np.atleast_2d(members)[:, None, :], row, background)
            return case.risk(mixed.reshape(-1, len(row))).reshape(len(mixed), -1).mean(axis=1)

        return shapiq.LeverageSHAP(len(row), random_state=0).approximate(2_000, game).get_n_order_values(1)

    return lambda frame: np.array([explain(row) for row in case.array(frame)])


def captum(method, case):
    """Gradients run on a copy of the network in PyTorch; the other methods call onnxruntime."""
    import torch
    from captum import attr
    from captum._utils.models.linear_model import SkLearnLinearRegression

    torch.set_num_threads(1)
    background = torch.tensor(case.array(case.background))

    def black_box(rows):
        return torch.from_numpy(case.risk(rows.numpy()))

    @cache
    def layers():
        scaler, network = case.native
        tensors = partial(map, partial(torch.tensor, dtype=torch.float32))
        return *tensors([scaler.mean_, scaler.scale_]), [
            *zip(tensors(network.coefs_), tensors(network.intercepts_), strict=True)
        ]

    def logit(rows):
        mean, scale, weights = layers()
        hidden = (rows - mean) / scale
        for at, (weight, bias) in enumerate(weights):
            hidden = torch.addmm(bias, hidden.relu() if at else hidden, weight)
        return hidden[:, 0]

    def over_background(explain):
        def averaged(rows):
            values = explain(rows.repeat_interleave(len(background), 0), baselines=background.repeat(len(rows), 1))
            return values.reshape(len(rows), len(background), -1).mean(1)

        return averaged

    lime = attr.Lime(black_box, interpretable_model=SkLearnLinearRegression())
    noise = partial(attr.NoiseTunnel(attr.Saliency(logit)).attribute, abs=False, nt_samples=100, stdevs=5.0)
    explain, records_at_once = {
        "gradient": (partial(attr.Saliency(logit).attribute, abs=False), 2_048),
        "gradient_x_input": (attr.InputXGradient(logit).attribute, 2_048),
        "smoothgrad": (noise, 64),
        "integrated_gradients": (over_background(attr.IntegratedGradients(logit).attribute), 2),
        "occlusion": (over_background(attr.FeatureAblation(black_box).attribute), 64),
        "surrogate": (
            partial(lime.attribute, baselines=background[:1], n_samples=5_000, perturbations_per_eval=5_000),
            1,
        ),
    }[method]
    return lambda frame: np.concatenate(
        [explain(rows).detach().numpy() for rows in torch.tensor(case.array(frame)).split(records_at_once)]
    )


def dice(case):
    import dice_ml
    from raiutils.exceptions import UserConfigValidationException

    class Model:
        def predict_proba(self, frame):
            risk = case.risk(frame.to_numpy(np.float32))
            return np.column_stack([1 - risk, risk])

    names, free = list(case.background), list(json.loads((case.folder / "spec.json").read_text())["features"])
    known = pd.DataFrame(case.array(case.background).astype(int), columns=names)
    data = dice_ml.Data(
        dataframe=known.assign(y=np.arange(len(known)) % 2), continuous_features=names, outcome_name="y"
    )
    explainer = dice_ml.Dice(data, dice_ml.Model(Model(), backend="sklearn"), method="random")

    def advise(row):
        record = pd.DataFrame([row], columns=names)
        ranges = {name: [max(0, row[at] - 150), row[at] + 150] for at, name in enumerate(free)}
        try:
            found = explainer.generate_counterfactuals(record, 3, 0, permitted_range=ranges, features_to_vary=free)
        except UserConfigValidationException:  # it found none
            return row
        return found.cf_examples_list[0].final_cfs_df.to_numpy(float)[0, :-1]

    return lambda frame: np.array([advise(row) for row in case.array(frame).astype(int)])


def with_dice(reasons, case):
    explain, advise = reasons(case), dice(case)
    return lambda frame: np.hstack([explain(frame).reshape(len(frame), -1), advise(frame)])


def scikit_learn(case):
    from sklearn.inspection import permutation_importance
    from sklearn.metrics import log_loss

    class Model:
        def fit(self): ...

    def score(_, rows, labels):
        return -log_loss(labels, case.probabilities(rows))

    return lambda frame: (
        permutation_importance(Model(), case.array(frame), frame["label"].to_numpy(), scoring=score).importances
    )


def peers_for(model, task):
    if task == "shapley" and model == "network":
        return {"shap": shap_kernel, "shapiq": shapiq_kernel}
    return {
        "predictions": {"onnxruntime": onnxruntime_alone},
        "shapley": {"shap": shap_trees, "shapiq": shapiq_trees, "woodelf": woodelf_trees},
        "counterfactuals": {"DiCE": dice},
        "decisions": {"shapiq and DiCE": partial(with_dice, shapiq_kernel if model == "network" else shapiq_trees)},
        "importance": {"scikit-learn": scikit_learn},
        "audit": {},
    }.get(task, {"Captum": partial(captum, task)})


def serve(port):
    import uvicorn
    from fastapi import FastAPI, Response

    app = FastAPI()
    warm = cache(lambda folder, model, task, peer: peers_for(model, task)[peer](Case(folder)))

    @app.get("/readyz")
    async def ready(): ...

    @app.post("/explain")
    async def explain(body: dict):
        values = warm(*body["peer"])(pd.DataFrame(body["records"]))
        return Response(json.dumps(values.tolist()), media_type="application/json")

    uvicorn.run(app, port=int(port), access_log=False)


def script(folder, model, task, peer, records, output):
    values = peers_for(model, task)[peer](Case(folder))(pd.read_csv(records))
    pd.DataFrame(values.reshape(len(values), -1)).to_csv(output)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"serve": serve, "script": script}[sys.argv[1]](*sys.argv[2:])
