"""Causes that lie in the output alone: `prediction` is some function of what the graph gives."""

import numpy as np

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.check.causes.comparison import MANUAL, Cause, Comparison
from onnxplain.engine.model.function import predict_or_nan

# Fewer distinct outputs than this would fit a line, or a rounding, by chance.
_MIN_DISTINCT = 5
_OWN_OUTPUT = "Give the library's output as it is, or put that step into the graph if it is part of the model."


def other_class(comparison: Comparison) -> Cause | None:
    head = comparison.model.head
    chosen = comparison.model.spec.output.class_
    fix = (
        f"The spec's output.class is {chosen!r}. Give that class's `prediction`, or change output.class. If both are "
        f"right, the export has its classes the wrong way round. {MANUAL}"
    )
    is_binary = head.kind != "score" and len(head.classes or []) <= 2
    if is_binary and comparison.confirms(1 - comparison.ours):
        return Cause("On every row, `prediction` is the other class's probability: 1 - graph.", fix)
    first = comparison.sample(8)
    for label in head.classes or []:
        readings = [head.own_output(label)]
        if head.kind == "logit":
            readings.append(head.reading("probability", label))
        for predict in map(comparison.model.engine.predictor, readings):
            is_likely = first.agrees(predict_or_nan(predict, first.rows)).all()
            if is_likely and comparison.confirms(predict_or_nan(predict, comparison.rows)):
                is_negated = comparison.confirms(-comparison.ours)
                advice = f"It is that of {label!r}{', with the opposite sign' if is_negated else ''}. {fix}"
                return Cause("On every row, `prediction` is the output for another class.", advice)
    return None


def known_function(comparison: Comparison) -> Cause | None:
    ours = comparison.ours
    guesses = [
        (
            -ours,
            "-graph: the sign is reversed",
            "Give `prediction` for the spec's class. If it is, the graph ranks backwards: negate its output.",
        ),
        (
            np.exp(ours),
            "exp(graph): the graph lacks a final exp",
            "Some exporters drop it from a Poisson model. Append an Exp node, as docs/exporting.md shows.",
        ),
        (np.expm1(ours), "exp(graph) - 1: the graph gives log1p of it", _OWN_OUTPUT),
        (np.log(ours), "log(graph): it is the raw score, before the graph's exp", "Give the library's final output."),
        (
            _sigmoid(ours),
            "sigmoid(graph): the graph lacks a final sigmoid",
            'Set "output": {"kind": "logit"} in the spec.',
        ),
        (
            _log_odds(comparison),
            "logit(graph): the graph has a sigmoid that `prediction` lacks",
            "Give the probability, and not the raw score. If you did, the graph applies its sigmoid twice: remove one.",
        ),
    ]
    for outputs, relation, advice in guesses:
        if comparison.confirms(outputs):
            return Cause(f"On every row, prediction = {relation}.", advice)
    return None


def labels(comparison: Comparison) -> Cause | None:
    head = comparison.model.head
    if head.kind != "probability" or len(comparison.rows) < _MIN_DISTINCT or (comparison.theirs % 1).any():
        return None
    if head.classes and len(head.classes) > 2:
        numbers = [label if isinstance(label, int) else np.nan for label in head.classes]
        likeliest = np.take(numbers, comparison.model.engine.table(head.tensors.output)(comparison.rows).argmax(axis=1))
    else:
        likeliest = comparison.ours.round()
    if np.ptp(comparison.theirs) == 0 or not comparison.confirms(likeliest):
        return None
    return Cause(
        "On every row, `prediction` is the predicted label, and not a probability.",
        "Give the probability of the spec's class: predict_proba, and not predict.",
    )


def rounding(comparison: Comparison) -> Cause | None:
    theirs = comparison.theirs
    if len(theirs) < _MIN_DISTINCT or np.ptp(theirs) == 0:
        return None
    leading = 10 ** np.floor(np.log10(np.abs(np.where(theirs == 0, comparison.tolerance, theirs))))
    steps = {f"multiples of {10.0**power:g}": 10.0**power for power in range(4, -9, -1)}
    steps |= {f"{digits} significant digits": leading / 10 ** (digits - 1) for digits in (2, 3, 4)}
    for words, step in steps.items():
        is_round = np.allclose(theirs, np.round(theirs / step) * step, rtol=2e-7, atol=0)
        if is_round and (comparison.gaps(comparison.ours) <= step / 2 + comparison.tolerance / 10).all():
            return Cause(
                "On every row, `prediction` is the graph's output, rounded.",
                f"It is rounded to {words}, which could hide a wrong export. Write it with all its digits.",
            )
    return None


def shuffled_rows(comparison: Comparison) -> Cause | None:
    ranks = np.argsort(np.argsort(comparison.theirs))
    if len(np.unique(comparison.theirs)) < _MIN_DISTINCT or not comparison.confirms(np.sort(comparison.ours)[ranks]):
        return None
    return Cause(
        "`prediction` holds the graph's outputs, but on other rows: the rows were shuffled.",
        "Predict on the very rows that are written, and do not sort or join one without the other.",
    )


def fitted_change(comparison: Comparison) -> Cause | None:
    """Look for a constant offset, a constant factor or both, in the output and then in its log-odds."""
    ours = comparison.ours
    theirs = comparison.theirs
    for slope, intercept in _lines(ours, theirs, 1 / comparison.tolerance):
        if comparison.confirms(slope * ours + intercept):
            return Cause(
                f"On every row, `prediction` differs by {_kind_of_line(slope, intercept)}.",
                f"That is, prediction = {_formula(slope, 'graph', intercept)}. {_OWN_OUTPUT} {MANUAL}",
            )
    is_probability = comparison.model.head.kind == "probability"
    log_odds = _log_odds(comparison) if is_probability else ours
    for slope, intercept in _lines(log_odds, _logit(theirs), theirs * (1 - theirs)):
        if comparison.confirms(_sigmoid(slope * log_odds + intercept)):
            line = _kind_of_line(slope, intercept)
            formula = _formula(slope, "logit(graph)" if is_probability else "graph", intercept)
            return Cause(
                f"On every row, the log-odds of `prediction` differ by {line}."
                if is_probability
                else f"On every row, `prediction` is a sigmoid of the graph's output, after {line}.",
                f"That is, logit(prediction) = {formula}. The export has lost a setting or a calibration. {MANUAL}",
            )
    return None


def _lines(x: Floats, y: Floats, weights: Floats) -> list[tuple[float, float]]:
    """Return the slope and intercept that fit best: with an offset alone, a factor alone, and both."""
    usable = np.isfinite(x) & np.isfinite(y)
    x = x[usable]
    y = y[usable]
    if min(len(np.unique(x)), len(np.unique(y))) < _MIN_DISTINCT:
        return []
    shares = weights[usable] ** 2 / (weights[usable] ** 2).sum()
    centred = x - shares @ x
    slope = (shares @ (centred * y)) / (shares @ centred**2)
    return [
        (1.0, float(shares @ (y - x))),
        (float((shares @ (x * y)) / (shares @ x**2)), 0.0),
        (float(slope), float(shares @ (y - slope * x))),
    ]


def _kind_of_line(slope: float, intercept: float) -> str:
    if slope == 1:
        return "a constant offset"
    return "a constant factor" if intercept == 0 else "a constant factor and offset"


def _formula(slope: float, term: str, intercept: float) -> str:
    scaled = term if slope == 1 else f"{slope:.5g} * {term}"
    return scaled if intercept == 0 else f"{scaled} {'-' if intercept < 0 else '+'} {abs(intercept):.5g}"


def _log_odds(comparison: Comparison) -> Floats:
    """Read the log-odds from the graph where it has them, since a float32 probability near 1 has lost them."""
    model = comparison.model
    if model.head.kind != "probability":
        return _logit(comparison.ours)
    reading = model.head.reading("logit", model.spec.output.class_)
    return predict_or_nan(model.engine.predictor(reading), comparison.rows)


def _sigmoid(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def _logit(probability: Floats) -> Floats:
    return np.asarray(np.log(probability / (1 - probability)))
