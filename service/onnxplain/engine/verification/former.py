"""The model as an earlier request met it."""

from copy import copy
from dataclasses import replace

import numpy as np

from onnxplain.contract.spec import FeatureSpec
from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.model import Model


def before_policy(model: Model, record: Floats) -> Model:
    """Waive the rules that a record breaks or lacks a value for, and let default bounds span the whole background."""
    rows = record[None]
    binding = tuple(
        index
        for index, rule in enumerate(model.formulas.rules)
        if rule(rows, rows)[0] == 1 and not rule.lacks_a_value(rows)[0]
    )
    return model.cached(_with_rules, binding)


def _with_rules(model: Model, binding: tuple[int, ...]) -> Model:
    features = {name: _with_whole_range(model, name) for name in model.spec.features}
    if len(binding) == len(model.formulas.rules) and features == model.spec.features:
        return model
    encoder = copy(model.encoder)
    encoder.formulas = copy(model.formulas)
    encoder.formulas.rules = [model.formulas.rules[index] for index in binding]
    former = replace(model, spec=model.spec.replace(features=features), encoder=encoder)
    former.info = model.info
    return former


def _with_whole_range(model: Model, name: str) -> FeatureSpec:
    filled = model.spec.features[name]
    if model.background is None or filled.action is None or filled.min is None or filled.max is None:
        return filled
    written = model.written_spec.features.get(name, filled)
    seen = model.background[:, model.features.position[name]]
    low = np.fmin.reduce(seen, initial=filled.min).item() if written.min is None else filled.min
    high = np.fmax.reduce(seen, initial=filled.max).item() if written.max is None else filled.max
    return filled.replace(min=low, max=high)
