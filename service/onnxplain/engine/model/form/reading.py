"""Turn a circuit into sums and a link."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from onnxplain.engine.arrays import Floats
from onnxplain.engine.model.form.algebra import Algebra, Unreadable
from onnxplain.engine.model.form.bodies import (
    Additive,
    Body,
    Ensemble,
    Network,
    TreesAndTerms,
)
from onnxplain.engine.model.form.circuit import AffineMap, Circuit, Step
from onnxplain.engine.model.form.link import IDENTITY, Affine, Curve, Link, single
from onnxplain.engine.model.form.operators import CALIBRATORS, PIECEWISE_LINEAR, SLIGHT, Range
from onnxplain.engine.trees.ensemble import Trees, join

type Express = Callable[[Algebra, Sequence[Affine]], Affine]


class Form(NamedTuple):
    """A link of sums of the circuit's atoms: its columns, its trees' targets and its hidden units."""

    sums: list[Affine]
    link: Link


def read_form(circuit: Circuit, express: Express) -> Form:
    """`express` picks one scale of one class from the circuit's output.

    Hinges such as Relu and Abs are a link where they bend one sum, and otherwise a network's units.
    """
    hinges = _hinges(circuit)
    if len(hinges) == len(circuit.hidden):
        return _form(circuit, express, circuit.hidden)
    with suppress(Unreadable):
        form = _form(circuit, express, circuit.hidden)
        if len(form.sums) == 1:
            return form
    return _form(circuit, express, hinges)


def _hinges(circuit: Circuit) -> list[Step]:
    """Return the hidden steps, and the piecewise-linear ones that read nothing but columns and such steps."""
    is_unit = np.arange(circuit.size) < circuit.columns
    hidden = {step.variables for step in circuit.hidden}
    units = []
    for step in circuit.steps:
        reads_units = all(is_unit[argument.weights.indices].all() for argument in step.arguments)
        if step.variables in hidden or (step.name in PIECEWISE_LINEAR - {"Clip"} and reads_units):
            is_unit[step.variables] = True
            units.append(step)
    return units


def _form(circuit: Circuit, express: Express, units: Collection[Step]) -> Form:
    algebra = Algebra(circuit.size, _target_ranges(circuit))
    output = spell_out(algebra, circuit, express, units)
    if all(variable < circuit.size for variable, _ in output.terms):
        return Form([output], IDENTITY)
    return _oriented(_factored(algebra.curves, output))


def spell_out(algebra: Algebra, circuit: Circuit, express: Express, units: Collection[Step]) -> Affine:
    """Return the output as an expression, in which every step but the units is spelt out in the algebra's curves."""
    atoms = {step.variables for step in units}
    values: dict[int, Affine] = {}
    for step in circuit.steps:
        if step.variables not in atoms:
            arguments = [_expressions(algebra, argument, values) for argument in step.arguments]
            values |= dict(zip(step.variables, _step_values(algebra, step, arguments), strict=True))
    return express(algebra, _expressions(algebra, circuit.output, values))


def _expressions(algebra: Algebra, affine_map: AffineMap, values: dict[int, Affine]) -> list[Affine]:
    """Return each row of a map, with `values` in place of their variables."""
    weights = affine_map.weights
    expressions = []
    for (start, stop), offset in zip(pairwise(weights.indptr), affine_map.offsets.tolist(), strict=True):
        terms = zip(weights.data[start:stop].tolist(), weights.indices[start:stop].tolist(), strict=True)
        parts = [(weight, values.get(variable) or single(variable)) for weight, variable in terms if weight]
        expressions.append(algebra.combine(parts, offset))
    return expressions


def _step_values(algebra: Algebra, step: Step, arguments: list[list[Affine]]) -> list[Affine]:
    """`arguments` holds each argument's expression for each of the step's outputs."""
    if step.name == "Softmax":
        return algebra.softmax(arguments[0])
    if step.name == "Normalizer":
        total = algebra.combine((1, algebra.apply("Abs", score)) for score in arguments[0])
        return [algebra.apply("Div", score, total) for score in arguments[0]]
    if step.name in CALIBRATORS and step.operator:
        return [algebra.curve(step.name, step.operator, own) for own in zip(*arguments, strict=True)]
    return [algebra.apply(step.name, *own) for own in zip(*arguments, strict=True)]


def _target_ranges(circuit: Circuit) -> dict[int, Range]:
    ranges: dict[int, Range] = {}
    for source, targets in zip(circuit.sources, circuit.targets(), strict=True):
        trees = source.trees
        leaves = np.where(trees.right[:, None] < 0, trees.value, np.nan)
        lows = np.fmin.reduceat(leaves, trees.roots).sum(axis=0).tolist()
        highs = np.fmax.reduceat(leaves, trees.roots).sum(axis=0).tolist()
        ranges |= dict(zip(targets, map(Range, lows, highs, strict=True), strict=True))
    return ranges


def _factored(curves: dict[int, Curve], output: Affine) -> Form:
    """Give the atoms' part of each argument a variable of its own. Parts that are multiples of each other share one."""
    needed = needed_curves(curves, output)
    sums: list[Affine] = []
    uses: dict[Affine, Affine] = {}
    for affine in [*(argument for variable in needed for argument in curves[variable].arguments), output]:
        atoms = Affine(tuple(term for term in affine.terms if term[0] not in curves), affine.offset)
        uses[affine] = _as_multiple(atoms, sums) if atoms.terms else atoms
    place = {variable: len(sums) + index for index, variable in enumerate(needed)}

    def rewritten(affine: Affine) -> Affine:
        later = tuple((place[variable], factor) for variable, factor in affine.terms if variable in curves)
        return Affine(uses[affine].terms + later, uses[affine].offset)

    kept = (curves[one]._replace(arguments=tuple(map(rewritten, curves[one].arguments))) for one in needed)
    return Form(sums, Link(tuple(kept), rewritten(output)))


def needed_curves(curves: dict[int, Curve], output: Affine) -> list[int]:
    needed = {variable for variable, _ in output.terms}
    for variable in reversed(curves):
        if variable in needed:
            needed.update(read for argument in curves[variable].arguments for read, _ in argument.terms)
    return sorted(needed & curves.keys())


def _as_multiple(atoms: Affine, sums: list[Affine]) -> Affine:
    """Write atoms in terms of one of `sums`, which gains them if it has no multiple of them."""
    for index, known in enumerate(sums):
        ratio = atoms.terms[0][1] / known.terms[0][1]
        if len(known.terms) == len(atoms.terms) and all(
            variable == other and math.isclose(factor, ratio * other_factor, rel_tol=SLIGHT)
            for (variable, factor), (other, other_factor) in zip(atoms.terms, known.terms, strict=True)
        ):
            return Affine(((index, ratio),), atoms.offset - ratio * known.offset)
    sums.append(atoms)
    return single(len(sums) - 1)


def _oriented(form: Form) -> Form:
    """Negate the sums that the output falls with. Refuse a link that may move both ways."""
    signs = _directions(form)

    def flipped(affine: Affine) -> Affine:
        return Affine(tuple((one, factor * signs.get(one, 1)) for one, factor in affine.terms), affine.offset)

    curves = (curve._replace(arguments=tuple(map(flipped, curve.arguments))) for curve in form.link.curves)
    sums = [
        Affine(tuple((one, signs[index] * factor) for one, factor in own.terms), signs[index] * own.offset)
        for index, own in enumerate(form.sums)
    ]
    return Form(sums, Link(tuple(curves), flipped(form.link.output)))


def _directions(form: Form) -> dict[int, int]:
    """Return which way the output moves with each sum, by the chain rule on signs."""
    ways = [{index: 1} for index in range(len(form.sums))]

    def merged(name: str, arguments: Sequence[Affine], directions: Sequence[int | None]) -> dict[int, int]:
        found: dict[int, int] = {}
        for argument, direction in zip(arguments, directions, strict=True):
            for variable, factor in argument.terms:
                for index, way in ways[variable].items():
                    sign = way * (1 if factor > 0 else -1) * (direction or 0)
                    if not sign or found.setdefault(index, sign) != sign:
                        raise Unreadable(f"{name}, whose result may rise or fall with a sum,")
        return found

    for curve in form.link.curves:
        ways.append(merged(curve.name, curve.arguments, curve.directions))
    return merged(form.link.curves[-1].name, [form.link.output], [1])


def weights_of(circuit: Circuit, atoms: Affine) -> Floats:
    """Return a sum's weight for each of the circuit's variables."""
    weights = np.zeros(circuit.size)
    for variable, factor in atoms.terms:
        weights[variable] = factor
    return weights


def body_of(circuit: Circuit, atoms: Affine) -> Body:
    weights = weights_of(circuit, atoms)
    parts = [
        source.trees._replace(value=source.trees.value @ weights[targets, None])
        for source, targets in zip(circuit.sources, circuit.targets(), strict=True)
        if weights[targets].any()
    ]
    if layers := layers_read(circuit.steps, weights):
        if parts:
            raise Unreadable("A sum of trees and a network")
        return Network(layers, AffineMap(csr_array(weights[None]), np.array([atoms.offset])))
    own = weights[: circuit.columns]
    if not parts and (own.any() or not circuit.sources):
        return Additive(own, atoms.offset)
    if not parts:  # The output is constant.
        parts = [circuit.sources[0].trees._replace(value=np.zeros((len(circuit.sources[0].trees.value), 1)))]
    trees = join(parts)
    ensemble = _without_constant_trees(trees._replace(value=trees.value[:, 0]), atoms.offset)
    return TreesAndTerms(ensemble, Additive(own, 0.0)) if own.any() else ensemble


def layers_read(steps: Sequence[Step], weights: Floats) -> list[Step]:
    is_read = weights != 0
    layers = []
    for step in reversed(steps):
        if is_read[step.variables].any():
            if step.operator is None:
                raise Unreadable(f"{step.name} inside a network")
            layers.append(step)
            for argument in step.arguments:
                is_read[argument.weights.indices] = True
    return layers[::-1]


def _without_constant_trees(trees: Trees, offset: float) -> Ensemble:
    """Drop single leaves, and the trees of other classes."""
    constant = trees.leaf_ranges() == 0
    last_nodes = np.append(trees.roots[1:], len(trees.depth)) - 1
    return Ensemble(trees.keep(~constant), offset + float(trees.value[last_nodes[constant]].sum()))
