"""Shapley values of several games at once, from the worth of their coalitions alone. None of these is biased.

Each takes `worth`, from coalitions (games, coalitions, players) to values (games, coalitions), and each game's
worth when `empty` and `full`. Each returns the values and their variances, both (games, players).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.jit import kernel
from onnxplain.engine.trees.weights import order_shares

Worth = Callable[[Bools], Floats]

_COALITIONS_AT_ONCE = 1 << 13


def enumerate_all(worth: Worth, empty: Floats, full: Floats, players: int) -> tuple[Floats, Floats]:
    """Weigh every coalition: 2^players − 2 evaluations a game."""
    shares = order_shares(players)
    values = np.repeat((full - empty)[:, None] / players, players, axis=1)
    for start in range(1, 2**players - 1, _COALITIONS_AT_ONCE):
        numbers = np.arange(start, min(start + _COALITIONS_AT_ONCE, 2**players - 1))
        coalitions = (numbers[:, None] >> np.arange(players)) & 1 == 1
        sizes = coalitions.sum(axis=1, keepdims=True)
        weights = np.where(coalitions, shares[sizes, players - sizes], -shares[players - sizes, sizes])
        gains = worth(np.broadcast_to(coalitions, (len(empty), *coalitions.shape))) - empty[:, None]
        values += gains @ weights
    return values, np.zeros_like(values)


def sample_orders(
    worth: Worth, empty: Floats, full: Floats, players: int, pairs: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Add the players in random orders, each also reversed: 2 (players − 1) evaluations a pair.

    One pair gives no variance, so that is NaN.
    """
    games = len(empty)
    ranks = random.permuted(np.broadcast_to(np.arange(players, dtype=np.int16), (games, pairs, players)), axis=2)
    leading = ranks[:, :, None, :] < np.arange(1, players, dtype=np.int16)[:, None]
    leads = _leads(worth, leading.reshape(games, -1, players)).reshape(games, pairs, -1)
    ends = np.broadcast_to((full - empty)[:, None, None] / 2, (games, pairs, 1))
    gains = np.take_along_axis(np.diff(leads, axis=2, prepend=-ends, append=ends), ranks, axis=2)
    return gains.mean(axis=1), gains.var(axis=1, ddof=1) / pairs if pairs > 1 else np.full((games, players), np.nan)


def regress(
    worth: Worth, empty: Floats, full: Floats, players: int, pairs: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Fit a linear game to random coalitions of uniform size and their complements: 2 evaluations a pair.

    Kernel SHAP's fit is slightly biased, and a bias does not average away over baseline rows. So here the fit is
    only a control variate: each pair's residual under the fit to the *other* pairs corrects it, without bias.
    """
    games, total = len(empty), (full - empty)[:, None]
    sizes = random.integers(1, players, (games, pairs))
    coalitions = _draw(sizes, random.random((games, pairs, players), np.float32))
    fraction = sizes / players
    # Scaling each centred coalition to length 1 is the Shapley kernel's weight under uniform sizes.
    scale = 1 / np.sqrt(sizes * (1 - fraction))
    design = coalitions - fraction[..., None]
    design *= scale[..., None]
    target = (_leads(worth, coalitions) - (fraction - 0.5) * total) * scale
    # Adding a constant fills the direction that centring removed; the tiny ridge serves an unlucky draw.
    solved = design @ np.linalg.inv(design.mT @ design + 1 + 1e-9 * np.eye(players))
    fit = np.vecmat(target, solved)
    leverage = np.einsum("gcp,gcp->gc", solved, design)
    left_out = (target - np.matvec(design, fit)) / (1 - leverage).clip(min=1e-12)
    correction = (players - 1) * np.vecmat(left_out, design) / pairs
    values = total / players + fit + correction - np.vecmat(left_out, solved) / pairs
    squares = (players - 1) ** 2 * np.vecmat(left_out**2, np.square(design, out=design)) / pairs
    return values, (squares - correction**2).clip(min=0) / (pairs - 1)


def _leads(worth: Worth, coalitions: Bools) -> Floats:
    """Return half of each coalition's lead over its complement, which is all that Shapley values depend on."""
    both = worth(np.concatenate([coalitions, ~coalitions], axis=1))
    return (both[:, : coalitions.shape[1]] - both[:, coalitions.shape[1] :]) / 2


@kernel
def _draw(sizes: Ints, uniform: NDArray[np.float32]) -> Bools:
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
