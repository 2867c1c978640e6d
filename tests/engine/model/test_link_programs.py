"""A link's compiled bound is its bound in numpy, and neither turns round outside an operator's domain."""

import numpy as np
import pytest

from onnxplain.engine.model.form.link import Affine, Curve, Link, single
from onnxplain.engine.model.form.link_program import compile_link, run_link
from onnxplain.engine.model.form.operators import OPERATORS, Polyline, Range, interpolation, nearest

CONSTANTS = {"Clip": [-0.5, 1], "Elu": [1.3], "LeakyRelu": [0.1], "Pow": [2], "Selu": [1.6, 1.1]}
OF_TWO = {"Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "LogSumExp", "Max", "Min", "Mul"}
TABLE = np.arange(-2.0, 3), np.array([0, 0.1, 0.1, 0.5, 1])
EVERY = OPERATORS | {"Nearest": nearest(*TABLE), "Interpolation": interpolation(Polyline(*TABLE, is_single=True))}


def link_of(name):
    """Return a link that rises with each sum, or None if the operator cannot be part of one."""
    count = 2 if name in OF_TWO else 1
    constants = CONSTANTS.get(name, [])
    directions = EVERY[name].directions([Range(0, 9)] * count + [Range(one, one) for one in constants])
    if None in directions:
        return None
    arguments = [Affine(((place, float(directions[place])),)) for place in range(count)]
    curve = Curve(name, EVERY[name], (*arguments, *(Affine(offset=one) for one in constants)), directions)
    return Link((curve,), Affine(((count, 0.7),), 0.2))


@pytest.mark.parametrize("name", [name for name in EVERY if link_of(name)])
@pytest.mark.parametrize("end", [-1, 1])
def test_the_program_gives_the_bound(name, end):
    link = link_of(name)
    count = 2 if name in OF_TWO else 1
    sums = np.random.default_rng(0).integers(-12, 13, (count, 200)) / 4
    program = compile_link(link, count, end)
    found = [run_link(program, np.append(own, np.zeros(len(program.curves)))) for own in sums.T]
    np.testing.assert_allclose(found, link.bounds(sums, sums)[end > 0], rtol=1e-12, atol=1e-15)


def test_a_square_of_a_sum_that_is_never_negative_is_crossed_once():
    link = Link((Curve("Pow", OPERATORS["Pow"], (single(0), Affine(offset=2)), (1, 0)),), single(1))
    assert [link.surely_below(0.25), link.surely_above(0.25)] == pytest.approx([0.5, 0.5], abs=1e-5)
