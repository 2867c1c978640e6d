import numpy as np

from onnxplain import Explainer
from onnxplain.engine.model.features.sql import Parser
from onnxplain.engine.offers.formula_bounds import Bounds, formula_bounds
from tests import graphs

SHAPES = [
    *(f"({{}} {sign} {{}})" for sign in ["+", "-", "*", "/", "%", "<", "<=", ">", ">=", "=", "!=", "AND", "OR"]),
    *(f"{name}({{}})" for name in ["-", "ABS", "SQRT", "EXP", "LN", "FLOOR", "CEIL", "ROUND", "ROUND_EVEN"]),
    *(f"{name}({{}}, {{}})" for name in ["LEAST", "GREATEST", "POWER", "ROUND", "COALESCE", "NULLIF", "IF"]),
    "(NOT {})",
    "({} IS NULL)",
    "({} IN ({}, {}))",
    "({} BETWEEN {} AND {})",
    "(CASE WHEN {} THEN {} WHEN {} THEN {} ELSE {} END)",
    "(CASE {} WHEN {} THEN {} ELSE {} END)",
]
LEAVES = ["x1", "x1", "x1", "x2", "original.x1", "0", "1", "2.5", "NULL"]


def random_expression(random, depth):
    if depth == 0 or random.random() < 0.2:
        return str(random.choice(LEAVES))
    shape = str(random.choice(SHAPES))
    return shape.format(*(f"({random_expression(random, depth - 1)})" for _ in range(shape.count("{}"))))


def test_every_value_of_a_random_formula_lies_within_its_bounds():
    features = Explainer(graphs.linear([1, 1]), spec=graphs.spec(2)).model.features
    random = np.random.default_rng(0)
    original = np.array([[1.5, 0]])
    shares = np.linspace(0, 1, 17)[:, None, None]
    proved = 0
    for _ in range(2_000):
        formula = Parser(random_expression(random, 3), features).formula()
        low = random.integers(-12, 12, (40, 2)) / 4
        low[:5, 1] = np.nan
        high = low + random.choice([0, 0.25, 1, 4], (40, 2))
        weights = np.concatenate([shares, random.permutation(shares)], axis=2)
        values = formula((low + weights * (high - low)).reshape(-1, 2), original).reshape(17, 40)
        bounds = formula_bounds(formula, Bounds(low, high), original)
        is_within = np.where(bounds.is_null, np.isnan(values), (bounds.low <= values) & (values <= bounds.high))
        assert (is_within | bounds.is_unknown).all(), formula.text
        assert (bounds.high[bounds.is_unknown] == np.inf).all(), formula.text
        proved += np.count_nonzero(~bounds.is_unknown)
    assert proved > 0.7 * 2_000 * 40
