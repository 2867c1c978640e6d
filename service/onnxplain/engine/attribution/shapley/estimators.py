"""Shapley values of several games at once, from their value functions alone. None of these estimators is biased.

Each takes a value function, from coalitions (games, coalitions, players) to values (games, coalitions), and each
game's value when `empty` and when `full`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.jit import kernel
from onnxplain.engine.trees.weights import shapley_weights

ValueFunction = Callable[[Bools], Floats]

_CHUNK_COALITIONS = 1 << 13
_ROUNDING = 1e-13  # of float64 sums, as a share of the largest gain


class Values(NamedTuple):
    """Shapley values and their variances. The last axis of each is the players."""

    values: Floats
    variances: Floats


def enumerate_all(value_function: ValueFunction, empty: Floats, full: Floats, players: int) -> Values:
    """Weigh every coalition: 2^players − 2 evaluations a game."""
    by_size = shapley_weights(players)
    values = np.repeat((full - empty)[:, None] / players, players, axis=1)
    largest_gain = np.abs(full - empty)
    for start in range(1, 2**players - 1, _CHUNK_COALITIONS):
        numbers = np.arange(start, min(start + _CHUNK_COALITIONS, 2**players - 1))
        coalitions = (numbers[:, None] >> np.arange(players)) & 1 == 1
        sizes = coalitions.sum(axis=1, keepdims=True)
        weights = np.where(coalitions, by_size[sizes, players - sizes], -by_size[players - sizes, sizes])
        gains = value_function(np.broadcast_to(coalitions, (len(empty), *coalitions.shape))) - empty[:, None]
        values += gains @ weights
        largest_gain = np.maximum(largest_gain, np.abs(gains).max(axis=1))
    values[np.abs(values) < _ROUNDING * largest_gain[:, None]] = 0  # A null player's gains cancel only so far.
    return Values(values, np.zeros_like(values))


def sample_orders(
    value_function: ValueFunction, empty: Floats, full: Floats, players: int, pairs: int, random: np.random.Generator
) -> Values:
    """Sample permutations, each with its reverse (antithetic sampling): 2 (players − 1) evaluations a pair.

    One pair gives no variance, so that is NaN.
    """
    games = len(empty)
    ranks = random.permuted(np.broadcast_to(np.arange(players, dtype=np.int16), (games, pairs, players)), axis=2)
    leading = ranks[:, :, None, :] < np.arange(1, players, dtype=np.int16)[:, None]
    leads = _leads(value_function, leading.reshape(games, -1, players)).reshape(games, pairs, -1)
    ends = np.broadcast_to((full - empty)[:, None, None] / 2, (games, pairs, 1))
    gains = np.take_along_axis(np.diff(leads, axis=2, prepend=-ends, append=ends), ranks, axis=2)
    variances = gains.var(axis=1, ddof=1) / pairs if pairs > 1 else np.full((games, players), np.nan)
    return Values(gains.mean(axis=1), variances)


def regress(
    value_function: ValueFunction, empty: Floats, full: Floats, players: int, pairs: int, random: np.random.Generator
) -> Values:
    """Fit a linear game to random coalitions of uniform size and their complements: 2 evaluations a pair.

    Kernel SHAP's fit is slightly biased, and a bias does not average away over baseline rows. So here the fit is
    only a control variate: each pair's residual under the fit to the *other* pairs corrects it, without bias.
    """
    games = len(empty)
    total = (full - empty)[:, None]
    sizes = random.integers(1, players, (games, pairs))
    coalitions = draw_coalitions(sizes, random.random((games, pairs, players), np.float32))
    fraction = sizes / players
    # Scaling each centred coalition to length 1 is the Shapley kernel's weight under uniform sizes.
    scale = 1 / np.sqrt(sizes * (1 - fraction))
    design = coalitions - fraction[..., None]
    design *= scale[..., None]
    target = (_leads(value_function, coalitions) - (fraction - 0.5) * total) * scale
    # Adding a constant fills the direction that centring removed; the tiny ridge serves an unlucky draw.
    solved = design @ np.linalg.inv(design.mT @ design + 1 + 1e-9 * np.eye(players))
    fit = np.vecmat(target, solved)
    leverage = np.einsum("gcp,gcp->gc", solved, design)
    left_out = (target - np.matvec(design, fit)) / (1 - leverage).clip(min=1e-12)
    correction = (players - 1) * np.vecmat(left_out, design) / pairs
    values = total / players + fit + correction - np.vecmat(left_out, solved) / pairs
    squares = (players - 1) ** 2 * np.vecmat(left_out**2, np.square(design, out=design)) / pairs
    return Values(values, (squares - correction**2).clip(min=0) / (pairs - 1))


def _leads(value_function: ValueFunction, coalitions: Bools) -> Floats:
    """Return half of each coalition's lead over its complement, which is all that Shapley values depend on."""
    both = value_function(np.concatenate([coalitions, ~coalitions], axis=1))
    return (both[:, : coalitions.shape[1]] - both[:, coalitions.shape[1] :]) / 2


@kernel
def draw_coalitions(sizes: Ints, uniform: NDArray[np.float32]) -> Bools:
    """Draw coalitions of the given sizes: each player joins with the chance of places left over players left."""
    games, count, players = uniform.shape
    coalitions = np.empty(uniform.shape, np.bool_)
    for game in range(games):
        for index in range(count):
            places = sizes[game, index]
            for player in range(players):
                joins = uniform[game, index, player] * (players - player) < places
                coalitions[game, index, player] = joins
                places -= joins
    return coalitions
