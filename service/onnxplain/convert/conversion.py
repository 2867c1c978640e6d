"""From a fitted model and its training frame to the four parts of an upload."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import polars as pl
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from onnxplain.contract.base import Label
from onnxplain.contract.models import find_class
from onnxplain.contract.spec import Spec
from onnxplain.convert import assembly, catalogue
from onnxplain.convert.agreement import Agreement
from onnxplain.convert.builder import Builder, Data, listed
from onnxplain.convert.converter import NotConvertible
from onnxplain.convert.description import class_labels, describe, features_in_spec, takes_unseen
from onnxplain.convert.frames import Feature, Floats, TrainingFrame, read_frame
from onnxplain.convert.graph import Column
from onnxplain.convert.probes import find_probes
from onnxplain.errors import InvalidSpec, OnnxplainError, clipped, listing

_BACKGROUND_ROWS = 10_000
_CHECK_ROWS = 2_000
_SAMPLE_ROWS = 3
# Of scikit-learn, CatBoost, XGBoost's Booster and LightGBM's.
_NAME_ATTRIBUTES = ("feature_names_in_", "feature_names_", "feature_names", "feature_name")


class Converted(NamedTuple):
    model: onnx.ModelProto
    spec: Spec
    background: pl.DataFrame
    check: pl.DataFrame


def convert(fitted: Any, training: Any, spec: Spec) -> Converted:
    """Convert a fitted model, or raise `NotConvertible` with the cause."""
    names = [name for columns in spec.inputs.values() for name in columns] if spec.inputs else None
    frame = read_frame(training, _trained_on(fitted), names)
    with warnings.catch_warnings(action="ignore"):  # Libraries warn of the odd values that they are asked about.
        return _convert(fitted, frame, spec)


def _convert(fitted: Any, frame: TrainingFrame, spec: Spec) -> Converted:
    name = type(fitted).__name__
    shuffled = np.random.default_rng(0).permutation(len(frame))[:_BACKGROUND_ROWS]
    chosen = np.sort(shuffled)
    rows = frame.rows(chosen)
    predictions = _training_predictions(fitted, frame.records(chosen))

    graph = Builder(catalogue.ESTIMATORS, catalogue.TRANSFORMERS)
    try:
        scores = graph.estimator(fitted, Data(_columns(graph, frame.features), frame.records(chosen[:_SAMPLE_ROWS])))
    except OnnxplainError, ModuleNotFoundError:
        raise
    except Exception as error:  # A model can hold options, and callers' own classes, that no converter foresaw.
        raise NotConvertible(f"The {name} cannot be converted: {_cause(error)}") from error
    output = scores.output or scores.margin
    assert output
    read = assembly.columns_read(graph, output, len(frame.features))
    _check_kinds([frame.features[at] for at in read])

    runner = assembly.Runner(graph, [output])
    width = runner(rows[:2])[0].shape[1]
    agreement = Agreement(
        name=name,
        frame=frame,
        converted=lambda rows: runner(_as_fed(rows, frame.features, graph))[0],
        fitted=partial(_predict, fitted),
        rows=rows,
        predictions=predictions,
        is_score=scores.classes is None or scores.output is None,
    )
    agreement.check_training_rows()
    features = [replace(one, refused=agreement.refused_categories(at)) for at, one in enumerate(frame.features)]
    for probe in find_probes(graph, features, rows, read, takes_unseen(spec, features)):
        agreement.check(probe)

    labels = class_labels(scores.classes) if scores.classes is not None and width > 1 else None
    classes: list[Label] = [*(labels or range(width))]
    spec = describe(spec, graph, scores, features, read, classes)
    kept = sorted({*read, *features_in_spec(spec, frame.features)})
    background = pl.DataFrame([_series(frame.features[at], rows[:, at]) for at in kept])
    check = background.with_columns(prediction=_of_class(predictions, spec.output.class_, classes))
    model = assembly.finish(graph, output, width, labels, read, len(frame.features))
    return Converted(model, spec, background, check[np.sort(np.searchsorted(chosen, shuffled[:_CHECK_ROWS]))])


def _of_class(predictions: Floats, label: Label | None, classes: list[Label]) -> Floats:
    """Of two classes, `predictions` may have the second's probability alone."""
    if len(classes) == 1:
        return predictions[:, 0]
    if predictions.shape[1] == 1:
        predictions = np.hstack([1 - predictions, predictions])
    known = find_class(label, classes) if label is not None else None
    if known is None:
        raise InvalidSpec(f"The model has no class {label!r}. Set output.class to one of {listing(classes)}.")
    return predictions[:, classes.index(known)]


def _trained_on(fitted: Any) -> list[str] | None:
    """Return the names of the columns that the model was trained on, if it was told them."""
    recorded = (getattr(fitted, attribute, None) for attribute in _NAME_ATTRIBUTES)
    names = next((names for names in recorded if names is not None), None)
    names = [] if names is None else [str(name) for name in (names() if callable(names) else names)]
    # What LightGBM, CatBoost and InterpretML call the columns of an array.
    made_up = [[pattern.format(at) for at in range(len(names))] for pattern in ("Column_{}", "{}", "feature_{:04}")]
    return None if names in made_up else names


def _predict(fitted: Any, records: Any) -> Floats:
    predictions = listed(catalogue.PREDICTORS, fitted)(fitted, records)
    return np.asarray(predictions, np.float64).reshape(len(records), -1)


def _training_predictions(fitted: Any, records: Any) -> Floats:
    name = type(fitted).__name__
    try:
        return _predict(fitted, records)
    except OnnxplainError:
        raise
    except NotFittedError:
        raise NotConvertible(f"The {name} is not fitted. Fit it first.") from None
    except Exception as error:
        raise NotConvertible(
            f"The {name} itself cannot score X: {_cause(error)} Give a fitted model and the frame that it was "
            "trained on, with the same types."
        ) from error


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {clipped(str(error), 400).rstrip('. ')}."


def _columns(graph: Builder, features: Sequence[Feature]) -> list[Column]:
    """A record's number is rounded as the training frame would hold it."""
    columns = [
        Column(
            feature.name,
            assembly.INPUT,
            at,
            feature.dtype,
            feature.categories,
            feature.blank,
            feature.name,
            feature.distinct,
        )
        for at, feature in enumerate(features)
    ]
    if singles := [column for column in columns if column.dtype == np.float32]:
        rounded = graph.rounded(graph.matrix(singles), np.float32)
        for index, column in enumerate(singles):
            columns[column.index] = replace(column, tensor=rounded, index=index)
    return columns


def _check_kinds(features: Sequence[Feature]) -> None:
    if not features:
        raise NotConvertible("The model reads none of the columns of X, so there is nothing to explain.")
    if others := [feature.name for feature in features if feature.kind == "other"]:
        raise NotConvertible(
            f"The model reads {listing(others)}, which must be numbers or categories. Write a date as a number of days."
        )
    if any(feature.name.casefold() == "prediction" for feature in features):
        raise NotConvertible("A feature is named 'prediction', as the check file's own column is. Rename it.")


def _as_fed(rows: Floats, features: Sequence[Feature], graph: Builder) -> Floats:
    """The engine gives an unseen category a code of its own only if the graph looks the feature up."""
    rows = rows.copy()
    for at, feature in enumerate(features):
        if feature.categories is not None and feature.name not in graph.enumerated:
            rows[rows[:, at] == len(feature.categories), at] = np.nan
    return rows


def _series(feature: Feature, numbers: NDArray[np.float64]) -> pl.Series:
    """Return a column as records hold it, with categories by name."""
    series = pl.Series(feature.name, numbers, nan_to_null=True)
    if codes := feature.codes:
        return pl.Series(feature.name, list(codes)).gather(series.cast(pl.Int64))
    if feature.dtype == np.float32:
        return series.cast(pl.Float32)
    return series.cast(pl.Int64) if feature.kind == "integer" else series
