"""On real exported models, every option passes as displayed and breaks no constraint."""

import itertools
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest

from onnxplain import Explainer

FOLDERS = Path(os.environ.get("ONNXPLAIN_ZOO", "none")).glob("*/spec.json")
# The one with a bias is refused at upload.
MODELS = sorted({spec.parent.name for spec in FOLDERS if '"action"' in spec.read_text()} - {"taiwan_catboost_bias"})
DTYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "string": object}


def scorer(path, spec):
    """Run the untouched file on a record as a user holds it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)

    def score(record):
        feed = {}
        for port in session.get_inputs():
            values = [
                (spec.features[name].codes or {}).get(record[name], record[name]) for name in spec.inputs[port.name]
            ]
            dtype = DTYPES[port.type.removeprefix("tensor(").removesuffix(")")]
            values = [("" if dtype is object else np.nan) if value is None else value for value in values]
            feed[port.name] = np.array(values, dtype).reshape([1, -1][: len(port.shape)])
        output = session.run(None, feed)[-1][0]
        if isinstance(output, dict):
            return output[spec.output.class_]
        *other, own = np.ravel(output).tolist()
        return 1 / (1 + np.exp(sum(other) - own)) if spec.output.kind == "logit" else own

    return score


def cost_if_allowed(change, feature):
    action = feature.action
    if action.to:
        assert change.to in action.to
        return action.cost + action.fixed_cost
    distance = change.to - change.from_
    assert Decimal(str(change.to)) % Decimal(str(action.step)) == 0
    assert feature.min <= change.to <= feature.max
    assert 0 < abs(distance) <= (action.max_change or np.inf) + 1e-9
    assert action.direction in ("any", "increase" if distance > 0 else "decrease")
    return action.cost * abs(distance) + action.fixed_cost


@pytest.mark.parametrize("name", MODELS or ["none"])
def test_every_option_is_valid(zoo, name):
    folder = zoo / name
    explainer = Explainer(folder / "model.onnx", folder / "background.csv", folder / "spec.json")
    spec, rows = explainer.info.spec, explainer.encode(folder / "records.csv")[0]
    score = scorer(folder / "model.onnx", spec)
    results = explainer.counterfactuals(rows[~explainer.predict(rows).approved][:15])
    assert any(result.options for result in results)
    for result in results:
        record, earlier = result.provenance.request["records"][0], []
        assert result.status in ("optimal", "infeasible") or explainer.info.structure == "general"
        for option in result.options:
            changed = record | {change.feature: change.to for change in option.changes}
            assert score(changed) == pytest.approx(option.output.value, abs=1e-6)
            assert spec.decision.approves(option.output.value)
            own = [change for change in option.changes if not change.derived]
            assert all(change.from_ == record[change.feature] is not None for change in own)
            assert option.cost == pytest.approx(sum(cost_if_allowed(c, spec.features[c.feature]) for c in own))
            names = {change.feature for change in own}
            assert len(names) <= 3
            assert all(cost <= option.cost and not others <= names for cost, others in earlier)
            earlier.append((option.cost, names))
            for change in own:
                assert not spec.decision.approves(score(changed | {change.feature: change.from_}))


def further_values(change, feature):
    """Return the advised value and every allowed one beyond it."""
    action = feature.action
    reach = action.max_change or np.inf
    if change.to > change.from_:
        return np.arange(change.to, min(feature.max, change.from_ + reach) + 1e-9, action.step)
    return np.arange(change.to, max(feature.min, change.from_ - reach) - 1e-9, -action.step)


def test_no_option_in_a_decision_fails_at_any_further_step(zoo):
    folder = zoo.parent / "cases" / "hmeq_champion"
    if not folder.is_dir():
        pytest.skip("There is no cases/hmeq_champion beside the zoo.")
    explainer = Explainer(folder / "model.onnx", folder / "background.csv", folder / "spec.json")
    spec = explainer.info.spec
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    ((port, names),) = spec.inputs.items()
    records = pl.read_csv(folder / "records.csv", infer_schema_length=None)
    decisions = explainer.decide(records.filter(~explainer.predict(records).approved))
    checked = 0
    for row, decision in zip(decisions.rows, decisions, strict=True):
        assert decision.counterfactual.closest is None
        for option in decision.counterfactual.options:
            own = [change for change in option.changes if not change.derived]
            grid = list(itertools.product(*(further_values(change, spec.features[change.feature]) for change in own)))
            rows = np.tile(row, (len(grid), 1))
            rows[:, [names.index(change.feature) for change in own]] = grid
            loan, mortgage, value = (rows[:, names.index(name)] for name in ("LOAN", "MORTDUE", "VALUE"))
            rows[:, names.index("CLTV")] = (loan + mortgage) / value
            outputs = np.array([each[1] for each in session.run(None, {port: rows.astype(np.float32)})[-1]])
            assert option.holds_if_exceeded
            assert spec.decision.approves(outputs).all()
            checked += 1
    assert checked > 100
