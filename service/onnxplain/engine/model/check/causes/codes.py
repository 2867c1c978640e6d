"""Look for categories that the graph numbers otherwise than the files do."""

import json

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.check.causes.comparison import Cause, Comparison, Deadline

_SECONDS = 2
_SAMPLE_ROWS = 200
_MAX_LEVELS = 100

# For some features, by position: the code that the graph wants for each number that the rows hold.
Recoding = dict[int, dict[float, float]]


def wrong_codes(comparison: Comparison) -> Cause | None:
    recoding = _search(comparison)
    if not recoding or not comparison.confirms(_score(comparison, recoding)):
        return None
    features = comparison.model.features
    spec = {
        features[position].name: {
            "codes": {str(features[position].value(level)): int(code) for level, code in codes.items()}
        }
        for position, codes in sorted(recoding.items())
    }
    shifts = {code - level for codes in recoding.values() for level, code in codes.items()}
    how = "off by one" if shifts <= {-1, 1} else "numbered otherwise than in training"
    return Cause(
        f"A category is {how}.",
        f"Every row agrees once {comparison.names(sorted(recoding))} is recoded. A pandas category reaches the library "
        "as 0, 1, 2 and so on, whatever its levels. Write this in the spec, with any level that the files lack: "
        f'"features": {json.dumps(spec, ensure_ascii=False)}',
    )


def _search(comparison: Comparison) -> Recoding:
    """Recode one feature after another, each time the one that helps most; or undo one, if that costs nothing."""
    deadline = Deadline(_SECONDS)
    sample = comparison.sample(_SAMPLE_ROWS)
    options = [
        (position, codes) for position in range(comparison.rows.shape[1]) for codes in _options(comparison, position)
    ]
    recoding: Recoding = {}
    loss = sample.loss(sample.ours)
    while True:
        trials = [{kept: recoding[kept] for kept in recoding if kept != undone} for undone in recoding]
        trials += [recoding | {position: codes} for position, codes in options]
        losses = [sample.loss(_score(sample, trial)) + len(trial) for trial in trials if not deadline.passed]
        if not losses or min(losses) >= loss:
            return recoding
        loss = min(losses)
        recoding = trials[losses.index(loss)]


def _options(comparison: Comparison, position: int) -> list[dict[float, float]]:
    """Return the usual ways to number a feature's levels: one lower, one higher, or from 0 in sorted order."""
    feature = comparison.model.features[position]
    if feature.dtype.kind not in "fiu":
        return []
    seen = [comparison.rows[:, position], np.array([*feature.codes.values()], float)]
    if comparison.model.background is not None:
        seen.append(comparison.model.background[:, position])
    levels = np.unique(np.concatenate(seen))
    levels = levels[~np.isnan(levels)]
    if not 2 <= len(levels) <= _MAX_LEVELS or (levels % 1).any():
        return []
    by_name = np.argsort(np.argsort([str(feature.value(level)) for level in levels.tolist()]))
    numberings = [levels - 1, levels + 1, np.arange(len(levels)), by_name]
    distinct = dict.fromkeys(tuple(numbering.tolist()) for numbering in numberings if (numbering != levels).any())
    return [dict(zip(levels.tolist(), numbering, strict=True)) for numbering in distinct]


def _score(comparison: Comparison, recoding: Recoding) -> Floats:
    rows = comparison.rows.copy()
    for position, codes in recoding.items():
        for level, code in codes.items():
            rows[comparison.rows[:, position] == level, position] = code
    return comparison.score(rows)
