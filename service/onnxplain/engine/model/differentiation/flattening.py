"""Write a circuit's output, link and all, as one network of continuous operators."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from onnxplain.engine.model.differentiation.derivatives import RULES
from onnxplain.engine.model.differentiation.hinges import as_hinges
from onnxplain.engine.model.form.algebra import Algebra, Unreadable
from onnxplain.engine.model.form.bodies import Network
from onnxplain.engine.model.form.circuit import AffineMap, Circuit, Step
from onnxplain.engine.model.form.link import Affine, Curve
from onnxplain.engine.model.form.operators import PIECEWISE_LINEAR, SLIGHT
from onnxplain.engine.model.form.reading import Express, layers_read, needed_curves, read_form, spell_out, weights_of

# Each has a pole or an edge to its domain, which a path may cross although its ends do not.
_PARTIAL = {"Div", "Log", "Pow", "Sqrt"}
_COMPARISONS = {"Greater": 1, "GreaterOrEqual": 1, "Less": -1, "LessOrEqual": -1}


class SumAndLink(NamedTuple):
    """A piecewise-linear network, and a continuous function of it: a network whose one column is that sum."""

    sum: Network
    link: Network


class _HingeAlgebra(Algebra):
    """Also knows a hinge that is spelt with a comparison: [a > 0] · a is Relu(a)."""

    def apply(self, name: str, *arguments: Affine) -> Affine:
        if name == "Mul":
            for condition, value in (arguments, arguments[::-1]):
                if hinge := self._hinge(condition, value):
                    return hinge
        return super().apply(name, *arguments)

    def _hinge(self, condition: Affine, value: Affine) -> Affine | None:
        if len(condition.terms) != 1 or not value.terms:
            return None
        variable, weight = condition.terms[0]
        curve = self.curves.get(variable)
        if curve is None or curve.name not in _COMPARISONS:
            return None
        gap = self.difference(*curve.arguments[:: _COMPARISONS[curve.name]])
        ratio = value.terms[0][1] / gap.terms[0][1] if gap.terms else 0
        rest = self.combine([(1, value), (-ratio, gap)])
        if rest.terms or abs(rest.offset) > SLIGHT * abs(value.offset):
            return None
        return self.combine([(weight * ratio, self.apply("Relu", gap)), (condition.offset, value)])


def flatten(circuit: Circuit, express: Express) -> Network:
    """Layers stay as they are. The rest is simplified, so that a logit is never the logarithm of a sigmoid."""
    units = _units(circuit)
    algebra = _HingeAlgebra(circuit.size, {})
    output = spell_out(algebra, circuit, express, units)
    curves = {variable: algebra.curves[variable] for variable in needed_curves(algebra.curves, output)}
    groups = _groups(curves)
    order = [variable for group in groups for variable in group]
    place = {variable: circuit.size + index for index, variable in enumerate(order)}
    size = circuit.size + len(order)

    layers = [unit._replace(arguments=[_widened(one, size) for one in unit.arguments]) for unit in units]
    for group in groups:
        first = curves[group[0]]
        arguments = zip(*(curves[variable].arguments for variable in group), strict=True)
        variables = range(place[group[0]], place[group[-1]] + 1)
        layers.append(Step(first.name, first.operator, [_as_map(one, place, size) for one in arguments], variables))
    output_map = _as_map([output], place, size)
    return _differentiable(Network(layers_read(layers, output_map.weights.toarray()[0]), output_map))


def _differentiable(network: Network) -> Network:
    for layer in network.layers:
        if layer.name not in RULES:
            raise Unreadable(layer.name)
    return network


def flatten_sum(circuit: Circuit, express: Express) -> Network:
    """Return the one sum that the output is a link of."""
    sums = read_form(circuit, express).sums
    if len(sums) > 1:
        raise Unreadable("A link of several sums")
    layers = layers_read(circuit.steps, weights_of(circuit, sums[0]))
    return _differentiable(Network(layers, _as_map(sums, {}, circuit.size)))


def blocks_read(affine: AffineMap, blocks: Sequence[range]) -> Iterator[tuple[range, csr_array]]:
    """Yield those of some blocks of variables, which are in order, that a map reads, each with its weights."""
    read = np.unique(affine.weights.indices).tolist()
    for place in dict.fromkeys(bisect_right(blocks, variable, key=attrgetter("start")) - 1 for variable in read):
        yield blocks[place], affine.weights[:, blocks[place].start : blocks[place].stop]


def straight_layers(network: Network, columns: int) -> list[Step]:
    """Return the piecewise-linear layers that read nothing but columns and such layers."""
    is_straight = np.arange(network.output.weights.shape[1]) < columns
    layers = []
    for layer in network.layers:
        if as_hinges(layer) and all(is_straight[one.weights.indices].all() for one in layer.arguments):
            is_straight[layer.variables] = True
            layers.append(layer)
    return layers


def as_sum_and_link(network: Network, columns: int) -> SumAndLink | None:
    """Split a network whose curved layers all read multiples of one piecewise-linear sum."""
    straight = straight_layers(network, columns)
    taken = {layer.variables for layer in straight}
    curved = [layer for layer in network.layers if layer.variables not in taken]
    if any(layer.name in _PARTIAL for layer in curved):
        return None
    is_curved = np.zeros(network.output.weights.shape[1], bool)
    for layer in curved:
        is_curved[layer.variables] = True
    maps = [*(one for layer in curved for one in layer.arguments), network.output]
    parts = csr_array(vstack([one.weights for one in maps]) * ~is_curved)
    shared = parts[[abs(parts).sum(axis=1).argmax()]]
    direction = shared.toarray()[0] / (shared.power(2).sum() or 1)
    multiples = csr_array((parts @ direction)[:, None])
    if multiples.nnz * shared.count_nonzero() != parts.count_nonzero():
        return None
    if (abs(parts - multiples @ shared) > SLIGHT * abs(parts)).nnz:
        return None

    def of_sum(affine: AffineMap) -> AffineMap:
        on_sum = csr_array((affine.weights @ direction)[:, None])
        return AffineMap(hstack([on_sum, affine.weights[:, is_curved]], format="csr"), affine.offsets)

    place = np.cumsum(is_curved).tolist()
    link = [
        layer._replace(
            arguments=list(map(of_sum, layer.arguments)),
            variables=range(place[layer.variables[0]], place[layer.variables[-1]] + 1),
        )
        for layer in curved
    ]
    return SumAndLink(Network(straight, AffineMap(shared, np.zeros(1))), Network(link, of_sum(network.output)))


def _units(circuit: Circuit) -> list[Step]:
    """Return the layers and hinges that need no spelling out."""
    is_unit = np.arange(circuit.size) < circuit.columns
    hidden = {step.variables for step in circuit.hidden}
    units = []
    for step in circuit.steps:
        is_layer = step.name in PIECEWISE_LINEAR or (step.name in RULES and step.variables in hidden)
        if is_layer and all(is_unit[one.weights.indices].all() for one in step.arguments):
            is_unit[step.variables] = True
            units.append(step)
        elif step.name == "LayerNormalization":
            raise Unreadable(step.name)
    return units


def _groups(curves: dict[int, Curve]) -> list[list[int]]:
    """Gather the curves of one operator at one depth, which can run as a layer."""
    depths: dict[int, int] = {}
    groups = defaultdict[tuple[int, str, int], list[int]](list)
    for variable, curve in curves.items():
        depths[variable] = 1 + max(depths.get(read, 0) for one in curve.arguments for read, _ in one.terms)
        groups[depths[variable], curve.name, len(curve.arguments)].append(variable)
    return [groups[key] for key in sorted(groups)]


def _as_map(rows: Sequence[Affine], place: dict[int, int], size: int) -> AffineMap:
    factors = np.array([factor for row in rows for _, factor in row.terms], float)
    variables = np.array([place.get(variable, variable) for row in rows for variable, _ in row.terms], int)
    starts = np.cumsum([0, *(len(row.terms) for row in rows)])
    weights = csr_array((factors, variables, starts), shape=(len(rows), size))
    return AffineMap(weights, np.array([row.offset for row in rows]))


def _widened(affine: AffineMap, size: int) -> AffineMap:
    weights = affine.weights.copy()
    weights.resize((len(affine.offsets), size))
    return AffineMap(weights, affine.offsets)
