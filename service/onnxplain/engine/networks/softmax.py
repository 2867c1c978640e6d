"""A softmax over a network's outputs, as a sigmoid of one larger network.

A class's log-odds are its score less the LogSumExp of the other scores. And LogSumExp(a, b) = a + Softplus(b − a), so
one Softplus unit for each further class makes the log-odds a network's output.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from onnxplain.contract.base import Label
from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.form.bodies import Network
from onnxplain.engine.model.form.circuit import AffineMap, Step
from onnxplain.engine.model.form.link import SIGMOID, Affine, Link
from onnxplain.engine.model.form.operators import OPERATORS
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model


def body_and_link(model: Model, label: Label | None) -> tuple[Function, Link]:
    """Return what `Model.body_and_link` does, but with one body for a softmax over a network."""
    function, link = model.body_and_link(label)
    if function.linked is None or not isinstance(function.linked.sums[0], Network) or "logit" not in model.head.scales:
        return function, link
    log_odds = model.function("logit", label)
    if log_odds.linked is None or any(curve.name != "LogSumExp" for curve in log_odds.linked.link.curves):
        return function, link
    networks = [body for body in log_odds.linked.sums if isinstance(body, Network)]
    if len(networks) < len(log_odds.linked.sums):
        return function, link
    network = _merged(networks, log_odds.linked.link)
    merged = replace(
        log_odds,
        predict=lambda rows: network.predict(log_odds.preprocess(rows)),
        predict_preprocessed=network.predict,
        body=network,
        linked=None,
    )
    return merged, SIGMOID


def _merged(networks: list[Network], link: Link) -> Network:
    """The networks number their variables alike. An expression here is a weight for each, and then an offset."""
    known = networks[0].output.weights.shape[1]
    size = known + sum(len(curve.arguments) - 1 for curve in link.curves)

    def widened(affine_map: AffineMap) -> AffineMap:
        weights = affine_map.weights.copy()
        weights.resize((len(affine_map.offsets), size))
        return AffineMap(weights, affine_map.offsets)

    def expression(affine: Affine) -> Floats:
        constant = np.append(np.zeros(size), affine.offset)
        return sum((factor * values[variable] for variable, factor in affine.terms), constant)

    def as_map(weights: Floats) -> AffineMap:
        return AffineMap(csr_array(weights[None, :-1]), weights[-1:])

    by_start = {layer.variables.start: layer for network in networks for layer in network.layers}
    layers = [layer._replace(arguments=list(map(widened, layer.arguments))) for _, layer in sorted(by_start.items())]
    values = [np.append(widened(network.output).weights.toarray(), network.output.offsets) for network in networks]
    unit = known
    for curve in link.curves:
        total, *terms = map(expression, curve.arguments)
        for term in terms:
            layers.append(Step("Softplus", OPERATORS["Softplus"], [as_map(term - total)], range(unit, unit + 1)))
            total[unit] = 1
            unit += 1
        values.append(total)
    return Network(layers, as_map(expression(link.output)))
