"""Shapley values of g(start + Σ gains of the players present), where g is a sum of waves.

By Owen's formula, a player's value is the integral over t, from 0 to 1, of its mean marginal contribution when each
other player is present with probability t. Under a wave exp(iωs), that mean is a product over the players. With
θ = ω × gain / 2 and τ = 2t − 1, player j's value is

    exp(iω × the sum halfway along) × 2i sin θⱼ × ∫ Π over the others of (cos θ + iτ sin θ) dt

The products at τ and −τ are conjugates, so the integral is real and half of its nodes are enough.
"""

from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy.special import gammaln

from onnxplain.engine.arrays import Floats
from onnxplain.engine.jit import inline_kernel, kernel

type Complexes = NDArray[np.complex128]

_WEIGHT_ERROR = 1e-5
_BLOCK = 20  # games that are worked out together, as the lanes of vectors
# One player in a block. With everything at a fixed offset, the compiler can see that no two rows overlap.
_WORK = np.dtype(
    [
        (name, np.float64, _BLOCK)
        for name in (
            *("first_cosine", "first_sine"),  # of θ in the first wave
            *("cosine", "sine"),  # in the present wave
            *("before_real", "before_imaginary"),  # the product over the earlier players
            *("after_real", "after_imaginary"),  # that over this player and the later ones
            "value",
        )
    ]
)


class Rule(NamedTuple):
    """The positive half of a Gauss–Legendre rule in τ."""

    nodes: Floats
    weights: Floats
    error: float  # in a value, at most, as a share of the player's largest marginal contribution


@cache
def rule_for(players: int) -> Rule:
    """Shapley's value weighs all sizes of coalition alike. Return the shortest rule that nearly does."""
    sizes = np.arange(players)
    log_choices = gammaln(players) - gammaln(sizes + 1) - gammaln(players - sizes)
    for pairs in count(1):
        nodes, weights = legendre.leggauss(2 * pairs)
        t = (nodes[:, None] + 1) / 2
        by_size = weights / 2 @ np.exp(log_choices + sizes * np.log(t) + sizes[::-1] * np.log1p(-t))
        error = float(np.abs(by_size - 1 / players).sum())
        if error <= _WEIGHT_ERROR:
            break
    return Rule(nodes[pairs:].copy(), weights[pairs:].copy(), error)


@kernel
def add_wave_values(amplitudes: Complexes, turns: Complexes, phases: Complexes, rule: Rule, values: Floats) -> None:
    """Add the values of g(s) = Re Σ amplitudes[k − 1] exp(ikωs) to `values`, (players, games).

    `turns` is exp(iω × gain / 2), (players, games), and `phases` is exp(iω × the sum halfway along), by game.
    """
    players = len(turns)
    work = np.zeros(players + 1, _WORK)
    factors = np.zeros(_BLOCK)
    for start in range(0, len(phases), _BLOCK):
        games = min(_BLOCK, len(phases) - start)
        for player in range(players):
            own = work[player]
            for game in range(games):
                own.first_cosine[game] = own.cosine[game] = turns[player, start + game].real
                own.first_sine[game] = own.sine[game] = turns[player, start + game].imag
                own.value[game] = 0
        powers = np.ones(games, np.complex128)
        for amplitude in amplitudes:
            for game in range(games):
                powers[game] *= phases[start + game]
                factors[game] = -2 * (amplitude * powers[game]).imag
            for node in range(len(rule.nodes)):
                _add_node(work, rule.nodes[node], rule.weights[node], factors)
            for player in range(players):
                _turn_to_next_wave(work[player])
        for player in range(players):
            for game in range(games):
                values[player, start + game] += work[player].value[game]


@inline_kernel
def _add_node(work: NDArray[Any], tau: float, weight: float, factors: Floats) -> None:
    """The product over a player's others is that over those before it, times that over those after it."""
    players = len(work) - 1
    for game in range(_BLOCK):
        work[0].before_real[game] = weight * factors[game]
        work[0].before_imaginary[game] = 0
        work[players].after_real[game] = 1
        work[players].after_imaginary[game] = 0
    for player in range(players - 1):
        own = work[player]
        following = work[player + 1]
        for game in range(_BLOCK):
            cosine = own.cosine[game]
            sine = tau * own.sine[game]
            real = own.before_real[game]
            imaginary = own.before_imaginary[game]
            following.before_real[game] = real * cosine - imaginary * sine
            following.before_imaginary[game] = real * sine + imaginary * cosine
    for from_end in range(players):
        own = work[np.uint64(players - from_end - 1)]
        following = work[np.uint64(players - from_end)]
        for game in range(_BLOCK):
            cosine = own.cosine[game]
            sine = tau * own.sine[game]
            real = following.after_real[game]
            imaginary = following.after_imaginary[game]
            own.value[game] += own.sine[game] * (real * own.before_real[game] - imaginary * own.before_imaginary[game])
            own.after_real[game] = real * cosine - imaginary * sine
            own.after_imaginary[game] = real * sine + imaginary * cosine


@inline_kernel
def _turn_to_next_wave(own: Any) -> None:
    for game in range(_BLOCK):
        cosine = own.cosine[game]
        sine = own.sine[game]
        own.cosine[game] = cosine * own.first_cosine[game] - sine * own.first_sine[game]
        own.sine[game] = cosine * own.first_sine[game] + sine * own.first_cosine[game]
