"""The model as an earlier request met it."""

from copy import copy
from dataclasses import fields, replace

from onnxplain.contract.base import Label, Scale
from onnxplain.contract.spec import Spec
from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.features.encoder import Encoder
from onnxplain.engine.model.features.features import Features
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model


def before_policy(model: Model, original: Rows) -> Model:
    """Waive the rules that one record breaks or lacks a value for, and suspect no number of being a code."""
    binding = tuple(
        index
        for index, rule in enumerate(model.formulas.rules)
        if rule(original, original)[0] == 1 and not rule.lacks_a_value(original)[0]
    )
    if len(binding) == len(model.formulas.rules) and not any(feature.suspected for feature in model.features):
        return model
    return model.cached(_with_rules, binding)


def _with_rules(model: Model, binding: tuple[int, ...]) -> Model:
    formulas = copy(model.formulas)
    formulas.rules = [formulas.rules[index] for index in binding]
    features = Features([replace(feature, suspected=()) for feature in model.features], model.features.ports)
    encoder = Encoder(features, formulas, model.encoder.ignored)
    former = replace(model, spec=model.spec_for(encoder), encoder=encoder)
    former.info = model.info
    return former


def as_black_box(model: Model) -> Model:
    """Hide the structure of every scale, so that Shapley values come from running the graph alone."""
    return model.cached(_as_black_box)


def _as_black_box(model: Model) -> Model:
    former = _BlackBox(**{field.name: getattr(model, field.name) for field in fields(model) if field.init})
    former.info = model.info
    former.whole = model
    return former


class _BlackBox(Model):
    whole: Model

    def function(self, scale: Scale, label: Label | None) -> Function:
        return replace(self.whole.function(scale, label), body=None, linked=None)


def plain_code(spec: Spec, player: str) -> str:
    """Return the code of a player's reason where it has no side."""
    part = spec.groups.get(player) or spec.features.get(player)
    return (part.code if part else None) or player
