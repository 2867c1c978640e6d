"""The spec's `features["*"]`: defaults that each feature takes where they make sense for it."""

from typing import Any

import numpy as np
from pydantic import ValidationError

from onnxplain.contract.spec import EVERY_FEATURE, FeatureSpec, Spec
from onnxplain.engine.model.features.features import Feature, categories_in_graph, read_feature
from onnxplain.engine.model.onnx.inputs import Inputs
from onnxplain.engine.model.onnx.lineage import Lineage
from onnxplain.errors import InvalidSpec

_FOR_CATEGORIES = {"categories", "codes", "labels", "unknown"}
_FOR_NUMBERS = {"unit", "special", "min", "max"}
# A derived feature is seldom of the same kind as the features that it is worked out from.
_NOT_FOR_DERIVED = {"type", "codes", "unit", "special", "min", "max", "action"}
# A feature's own entry adds to these. It replaces any other default whole.
_MERGED = {"action", "reasons", "special", "labels"}


def with_shared_defaults(spec: Spec, inputs: Inputs, lineage: Lineage) -> Spec:
    """Return the spec with an entry for each feature in place of "*"."""
    if EVERY_FEATURE not in spec.features or EVERY_FEATURE in inputs.names:
        return spec
    shared = spec.features[EVERY_FEATURE].model_dump(exclude_unset=True, exclude_none=True)
    if "label" in shared:
        raise InvalidSpec('features["*"] cannot have a `label`, which would name every feature alike. Take it out.')
    in_graph = categories_in_graph(lineage)
    features = {}
    for index, (name, dtype) in enumerate(zip(inputs.names, inputs.dtypes, strict=True)):
        own = spec.features.get(name, FeatureSpec())
        offered = shared
        if name in spec.derived:
            offered = {field: value for field, value in shared.items() if field not in _NOT_FOR_DERIVED}
        typed = own.replace(**_type_defaults(offered, own, dtype, in_graph[index]))
        try:
            feature = read_feature(name, dtype, typed, in_graph[index])
        except ValueError:
            features[name] = typed  # Reading the features reports it.
        else:
            features[name] = _merge(name, _suited(offered, feature, own), typed)
    return spec.replace(features=features)


def _type_defaults(
    shared: dict[str, Any], own: FeatureSpec, dtype: np.dtype[Any], in_graph: list[Any]
) -> dict[str, Any]:
    """Return the defaults that say what a feature holds, unless its own entry or the graph has settled that."""
    if own.codes or own.categories or in_graph:
        return {}
    if dtype.kind == "O":
        return {"categories": shared["categories"]} if "categories" in shared else {}
    kind = own.type or shared.get("type")
    if "codes" in shared and kind in (None, "category"):
        return {"codes": shared["codes"]}
    return {} if kind is None or (kind == "number" and dtype.kind != "f") else {"type": kind}


def _suited(shared: dict[str, Any], feature: Feature, own: FeatureSpec) -> dict[str, Any]:
    unsuited = {"type", "categories", "codes", "action"} | (_FOR_NUMBERS if feature.codes else _FOR_CATEGORIES)
    suited = {field: value for field, value in shared.items() if field not in unsuited}
    if "labels" in suited:
        suited["labels"] = {name: label for name, label in suited["labels"].items() if name in feature.codes} or None
    if "reasons" in suited:
        sides = ("category", "missing") if feature.codes else ("high", "low", "missing")
        suited["reasons"] = {side: words for side, words in suited["reasons"].items() if side in sides} or None
    is_protected = own.protected if "protected" in own.model_fields_set else shared.get("protected")
    if "action" in shared and not is_protected:
        suited["action"] = _suited_action(shared["action"], feature)
    return suited


def _suited_action(action: dict[str, Any], feature: Feature) -> dict[str, Any] | None:
    """An action with `to` is for the categories that can go there, and any other is for numbers."""
    if feature.codes:
        targets = [name for name in action.get("to", []) if str(name) in feature.codes]
        return action | {"to": list(map(str, targets))} if targets else None
    if "to" in action:
        return None
    if feature.type == "integer" and action.get("step", 1) % 1:
        return action | {"step": None}
    return action


def _merge(name: str, defaults: dict[str, Any], own: FeatureSpec) -> FeatureSpec:
    given = own.model_dump(exclude_unset=True)
    merged = defaults | given
    for field in _MERGED:
        if defaults.get(field) and given.get(field):
            merged[field] = defaults[field] | given[field]
    try:
        return FeatureSpec.model_validate(merged)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InvalidSpec(f'{name}, with the defaults in features["*"]: {cause} Give it its own value.') from None
