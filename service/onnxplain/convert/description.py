"""Fill in what the spec can learn from the fitted model and its training frame."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.contract.base import Label
from onnxplain.contract.spec import EVERY_FEATURE, FeatureSpec, OutputSpec, Spec, Special
from onnxplain.convert import assembly
from onnxplain.convert.builder import Builder
from onnxplain.convert.frames import Feature
from onnxplain.convert.graph import Scores
from onnxplain.errors import InvalidSpec, listing


def describe(
    spec: Spec,
    graph: Builder,
    scores: Scores,
    features: Sequence[Feature],
    read: Sequence[int],
    labels: Sequence[Label],
) -> Spec:
    """`read` lists the features that the graph reads, and `labels` names the output's columns."""
    for name in takes_unseen(spec, features):
        if unlisted := graph.unlisted.get(name):
            raise InvalidSpec(
                f"{name} has `unknown`, but X lacks {listing(sorted(unlisted))}, which the model knows and which would "
                "be scored as unseen. Give the whole training frame."
            )
    entries = dict(spec.features)
    for feature in (features[at] for at in sorted({*read, *features_in_spec(spec, features)})):
        if feature.name not in spec.context:
            entries[feature.name] = _entry(spec, feature, graph)
    inputs = {assembly.INPUT: [features[at].name for at in read]}
    inputs |= {assembly.unread_input(at): [feature.name] for at, feature in enumerate(features) if at not in read}
    return spec.replace(inputs=inputs, features=entries, output=_output(spec, scores, labels))


def features_in_spec(spec: Spec, features: Sequence[Feature]) -> list[int]:
    """Return the features that the spec names or that its formulas read. It may need one that the model does not."""
    named = {*spec.features, *spec.context, *spec.derived}
    named.update(name for group in spec.groups.values() for name in group.features)
    formulas = " ".join([*spec.rules, *spec.derived.values(), *(knockout.when for knockout in spec.policy.knockouts)])
    return [
        at
        for at, feature in enumerate(features)
        if feature.kind != "other"
        and (feature.name in named or re.search(rf"(?<!\w){re.escape(feature.name)}(?!\w)", formulas))
    ]


def takes_unseen(spec: Spec, features: Sequence[Feature]) -> set[str]:
    """Return the features that the spec may let hold a category that the frame does not have."""
    lenient = {name for name, entry in spec.features.items() if entry.unknown == "missing"}
    return {feature.name for feature in features} if EVERY_FEATURE in lenient else lenient


def class_labels(classes: NDArray[Any]) -> list[int | str]:
    """ONNX has whole numbers and text as labels, so False and True become 0 and 1."""
    labels = np.asarray(classes).tolist()
    if all(isinstance(label, int | float) and label == int(label) for label in labels):
        return [int(label) for label in labels]
    return [str(label) for label in labels]


def _entry(spec: Spec, feature: Feature, graph: Builder) -> FeatureSpec:
    entry = spec.features.get(feature.name, FeatureSpec())
    if codes := feature.codes:
        if entry.categories or entry.codes not in (None, codes) or entry.type not in (None, "category"):
            raise InvalidSpec(
                f"{feature.name} has the categories of the training frame: {listing(codes)}. Take its `type`, "
                "`codes` and `categories` out of the spec. `labels` gives them other names."
            )
        return entry.replace(codes={name: code for name, code in codes.items() if code not in feature.refused})
    # Where the graph looks a number up, the engine reads the categories from there.
    if entry.codes or entry.type == "category" or (feature.name in graph.enumerated and not entry.type):
        return entry
    if feature.kind == "integer" and not entry.type:
        entry = entry.replace(type="integer")
    shared = None if feature.name in spec.derived else spec.features.get(EVERY_FEATURE)
    return _with_special(entry, shared or FeatureSpec(), graph.special.get(feature.name, set()))


def _with_special(entry: FeatureSpec, shared: FeatureSpec, numbers: set[float]) -> FeatureSpec:
    """Add the model's special values to those that the spec has, unless it says that there are none."""
    declared = shared.special if entry.special is None else entry.special
    if declared == {}:
        return entry
    undeclared = numbers - entry.special_values.keys() - shared.special_values.keys()
    held = [number for number in sorted(undeclared) if entry.type != "integer" or number.is_integer()]
    if not held:
        return entry
    return entry.replace(special=(entry.special or {}) | {f"{number:.15g}": Special() for number in held})


def _output(spec: Spec, scores: Scores, labels: Sequence[Label]) -> OutputSpec:
    output = spec.output.replace(name=assembly.OUTPUT)
    if scores.classes is not None and output.kind is None:
        output = output.replace(kind="probability" if scores.output else "score")
    if output.class_ is None and len(labels) > 1:
        if spec.decision is not None and list(labels) != [0, 1]:
            raise InvalidSpec(
                f"Say which of the classes {listing(labels)} the threshold is on, as in "
                f'"output": {{"class": {labels[-1]!r}}}.'
            )
        output = output.replace(class_=labels[-1])
    return output
