"""What a team might write in an afternoon, for `serving` to measure against: FastAPI alone, and around shap."""

from fastapi import FastAPI

from benchmarks.harness import background, zoo


def empty():
    app = FastAPI()

    @app.post("/explain")
    async def explain():
        return {}

    return app


def around_shap():
    import numpy as np
    import shap
    import xgboost

    rows = background("taiwan_xgb", 100)
    booster = xgboost.Booster({"nthread": 1}, model_file=zoo() / "taiwan_xgb" / "native.ubj")
    explainer = shap.TreeExplainer(booster, rows.to_numpy().astype(float), feature_perturbation="interventional")
    app = FastAPI()

    @app.post("/explain")
    async def explain(body: dict[str, list[dict[str, float]]]) -> list[dict[str, float]]:
        records = np.array([[record[name] for name in rows.columns] for record in body["records"]])
        values = explainer.shap_values(records, check_additivity=False)
        return [dict(zip(rows.columns, row, strict=True)) for row in values.tolist()]

    return app
