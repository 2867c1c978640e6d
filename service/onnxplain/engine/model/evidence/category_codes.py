"""Find a category that is sent by its levels where the graph takes its codes.

LightGBM and XGBoost train a pandas category on the codes 0, 1, 2..., whatever its levels are, and test those in sets.
"""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnxplain.contract.results import Notice
from onnxplain.engine.arrays import Bools, Floats, Rows
from onnxplain.engine.model.evidence.landmarks import Landmarks, find_landmarks
from onnxplain.engine.model.features.features import Feature, Features
from onnxplain.engine.model.model import Model
from onnxplain.engine.model.onnx.tree_operators import TREE_OPERATORS
from onnxplain.engine.model.subgraphs import SubgraphRunner
from onnxplain.errors import Fault, InvalidModel, listing

# A level that is this common in the background would be in some set, had the trees been trained on it.
_COMMON_SHARE = 0.05
_MIN_TESTS = 5
_MIN_GAPS = 3
_ABSENT_SHARE = 0.15  # of the tests: a rare code is seldom tested
# Among this many rows a tested code would have come up: with a common level that is never tested, and with a rare one.
_ROWS_IF_COMMON = 20
_ROWS_IF_RARE = 300


def _is_coded(landmarks: Landmarks) -> bool:
    """Do the trees treat a feature as a category's code: by sets of whole numbers, and in no other way?"""
    members = landmarks.members
    is_whole = bool(((members >= 0) & (members % 1 == 0)).all())
    return is_whole and len(members) > 0 and not len(landmarks.splits)


def with_whole_codes(features: Features, engine: SubgraphRunner, background: Rows | None) -> Features:
    """Mark the numbers that are codes, so that a record with a fraction is refused: it is in no set."""
    # LightGBM's and XGBoost's exporters write these. A TreeEnsemble's sets are its author's own, on any numbers.
    operators = [node for node in engine.lineage.nodes if node.op_type in TREE_OPERATORS - {"TreeEnsemble"}]
    if not any(len(engine.trees_of(operator).members) for operator in operators):
        return features
    transforms = engine.lineage.transforms()
    marked = []
    for index, (feature, own) in enumerate(zip(features, find_landmarks(engine, None), strict=True)):
        has_fractions = background is not None and bool((background[:, index] % 1 > 0).any())
        is_code = _is_coded(own) and len(own.members) >= _MIN_TESTS and not (transforms[index] or has_fractions)
        marked.append(replace(feature, is_code=is_code))
    return Features(marked, features.ports)


def miscoded_categories(model: Model, landmarks: list[Landmarks]) -> Iterator[InvalidModel]:
    faults = []
    for index, (feature, own) in enumerate(zip(model.features, landmarks, strict=True)):
        if _is_coded(own):
            cause = _listed_wrongly(feature, own.members) if feature.codes else _sent_wrongly(model, index, own.members)
            if cause:
                faults.append(Fault(f"{feature.name}: {cause}", feature=feature.name))
    if faults:
        yield InvalidModel(
            "Some categories hold values that the graph's category tests cannot have been trained on. A pandas "
            "category is trained on its codes 0, 1, 2..., in the order of its levels, so give each level's code in "
            "the spec's `codes`. If the values are the codes, list them all there, or show it with a `check` file.",
            faults,
            code="wrong_category_codes",
        )


def unconfirmed_codes(model: Model, landmarks: list[Landmarks]) -> Iterator[Notice]:
    """Warn of a category whose values are not 0, 1, 2..., where the tests fit both them and their ranks."""
    if model.background is None:
        return
    for feature, own, column in zip(model.features, landmarks, model.background.T, strict=True):
        levels = np.unique(column[~np.isnan(column)])
        if _is_coded(own) and not feature.codes and _could_be_levels(levels, own.members):
            message = (
                f"The graph treats {feature.name} as a category, and the background holds {_shown(levels)}. If it was "
                "a pandas category, the graph takes its codes 0, 1, 2... and the answers are wrong: give each level's "
                "code in the spec's `codes`. A `check` file settles it."
            )
            yield Notice(code="category_codes_unconfirmed", message=message, feature=feature.name)


def _could_be_levels(levels: Floats, members: Floats) -> bool:
    are_codes = np.array_equal(levels, np.arange(len(levels)))
    return bool(
        len(levels) > 1 and not are_codes and members.max() < len(levels) and _untested(levels, members).any().item()
    )


def _untested(values: Floats, members: Floats) -> Bools:
    """Mark the values that lie beyond every tested code."""
    return np.asarray((values < 0) | (values > members.max()))


def _listed_wrongly(feature: Feature, members: Floats) -> str | None:
    codes = np.unique(list(feature.codes.values()))
    if not _fit_by_rank(codes, members) or codes[-1] <= members.max():
        return None
    return f"the graph tests the codes {_shown(members)}, and `codes` lists {_shown(codes)}."


def _sent_wrongly(model: Model, index: int, members: Floats) -> str | None:
    if model.background is None:
        return None
    rows = model.background[~np.isnan(model.background[:, index])]
    levels = np.unique(rows[:, index])
    if len(levels) < 2:
        return None
    has_few_levels = len(levels) <= len(rows) / 10
    has_fractions = bool((levels % 1).any()) and _fit_by_rank(levels, members)
    # Such as terms of 36 and 60 months against the code 0. One test against 0 on an amount is not that.
    is_far_off = levels[0] > 2 * members.max() + len(levels)
    if not ((has_few_levels and (has_fractions or is_far_off)) or _is_shifted(model, rows, index, members)):
        return None
    codes = {f"{level:.15g}": code for code, level in enumerate(levels[:20].tolist())}
    return (
        f"the graph tests the codes {_shown(members)}, and the background holds {_shown(levels)}. "
        f'If those are all the levels, in their order, write "codes": {json.dumps(codes)}.'
    )


def _is_shifted(model: Model, rows: Rows, index: int, members: Floats) -> bool:
    """Is a tested code absent and a value never tested, in a way that neither chance nor selection accounts for?"""
    levels = np.unique(rows[:, index])
    untested_share = _untested(rows[:, index], members).mean()
    # Codes start at 0, and leave few gaps among those that are seen or tested.
    gaps = levels[-1] + 1 - len(np.union1d(levels[levels >= 0], members))
    look_like_codes = levels[0] == 0 and gaps < _MIN_GAPS
    if look_like_codes or not untested_share or not _fit_by_rank(levels, members):
        return False
    absent = members[~np.isin(members, levels)]
    is_well_tested = len(members) >= _MIN_TESTS and (levels[0] > 0 or len(absent) >= _ABSENT_SHARE * len(members))
    needed = _ROWS_IF_COMMON if is_well_tested and untested_share >= _COMMON_SHARE else _ROWS_IF_RARE
    return any(_rows_that_could_hold(model, rows, index, code) >= needed for code in np.unique(absent)[:_MIN_TESTS])


def _rows_that_could_hold(model: Model, rows: Rows, index: int, code: float) -> int:
    """A background of declined applicants lacks a code that gets anyone approved. Count the rows that it would not."""
    changed = rows.copy()
    changed[:, index] = code
    outputs = model.engine.table(model.head.tensors.output)
    before = outputs(rows)[:, -1]
    after = outputs(changed)[:, -1]
    return int(((after >= before.min()) & (after <= before.max())).sum())


def _fit_by_rank(levels: Floats, members: Floats) -> bool:
    """Is some tested code none of the levels, while the levels' ranks would account for them all?"""
    return bool(not np.isin(members, levels).all() and (len(levels) - 2) / 2 <= members.max() < len(levels))


def _shown(numbers: Floats) -> str:
    return listing((int(number) if number.is_integer() else number for number in np.unique(numbers).tolist()), 12)
