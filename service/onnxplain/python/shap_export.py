"""Attributions as a `shap.Explanation`, for shap's plots."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onnxplain.contract.models import ModelInfo

if TYPE_CHECKING:
    import shap

Floats = NDArray[np.float64]

_MISSING = "missing"


def to_shap(
    info: ModelInfo,
    players: list[str],
    held: Mapping[str, NDArray[Any]],
    *,
    grouped: bool,
    values: Floats,
    base_values: Floats,
    std_errors: Floats,
) -> shap.Explanation:
    """`held` has each feature's values: floats for a number, and names for a category."""
    import shap

    groups = info.spec.groups if grouped else {}
    members = [groups[name].features if name in groups else [name] for name in players]
    data = np.empty(values.shape, object)
    shown = np.empty(values.shape, object)
    for at, names in enumerate(members):
        columns = [held[name] for name in names if name in held]
        if len(columns) == 1 and columns[0].dtype.kind == "f":
            data[:, at] = columns[0]
            shown[:, at] = columns[0]
        else:
            data[:, at] = [", ".join(map(_text, cells)) for cells in zip(*columns, strict=True)]
            shown[:, at] = [_literal(text) for text in data[:, at]]
    is_numeric = all(len(names) == 1 and held[names[0]].dtype.kind == "f" for names in members)
    return shap.Explanation(
        values=values.copy(),
        base_values=base_values.copy(),
        data=data.astype(float) if is_numeric else data,
        display_data=None if is_numeric else shown,
        feature_names=[_literal(name) if name.count("$") > 1 else name for name in players],
        error_std=std_errors.copy() if std_errors.any() else None,
    )


def _text(value: Any) -> str:
    if value is None or value != value:
        return _MISSING
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _literal(text: str) -> str:
    """matplotlib sets what lies between two dollar signs as mathematics."""
    return text.replace("$", r"\$")
