"""Play a record's games: sample the players' marginal contributions, to each sum and to the link of them."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.attribution.shapley.linked.look_ups import look_up
from onnxplain.engine.attribution.shapley.linked.schedule import Block
from onnxplain.engine.attribution.shapley.linked.sums import Position, PreparedSums
from onnxplain.engine.model.form.link import Affine, Curve, Link
from onnxplain.engine.model.form.operators import Polyline, Staircase
from onnxplain.engine.trees.mixtures import Mixtures, Singles


class Played(NamedTuple):
    rows: Ints  # each game's baseline row
    exact: Floats  # (sums, games, players): each sum's Shapley values
    of_sums: Floats  # (sums, replicates, games, players): the mean marginal contributions to each sum
    of_link: Floats  # (replicates, games, players): those to the output
    outputs: Singles | Floats  # (games, coalitions)


def play(sums: PreparedSums, link: Link, record: list[Position], blocks: list[Block]) -> Played:
    rows, *tables = zip(*(_play_block(sums, link, record, block) for block in blocks), strict=True)
    return Played(np.concatenate(rows), *(np.concatenate(parts, axis=-2) for parts in tables))


def _play_block(sums: PreparedSums, link: Link, record: list[Position], block: Block) -> Played:
    games, players = block.present.shape
    as_bytes = block.present[..., None].view(np.uint8)
    is_present = np.unpackbits(as_bytes, axis=2, count=block.coalitions, bitorder="little").astype(np.float32)
    exact = np.zeros((len(sums), games, players))
    samples = np.zeros((len(sums), games, players + 1, block.coalitions), np.float32)
    for index, one in enumerate(sums):
        one.play(record[index], block, is_present, Mixtures(exact[index], samples[index]))
    marginals = samples[:, :, :-1]
    of_sums = _replicate_means(marginals, block.replicates)

    # From here on, a player's row holds each coalition's sums once that player has joined it, or left it.
    joins = 1 - 2 * is_present
    marginals *= joins
    marginals += samples[:, :, -1:]
    outputs = _apply_in_float32(link, samples)
    if not np.isfinite(outputs).all():
        outputs = link.value(samples.astype(np.float64))
    with np.errstate(invalid="ignore"):
        of_link = _replicate_means((outputs[:, :-1] - outputs[:, -1:]) * joins, block.replicates)
        return Played(block.rows, exact, of_sums, of_link, outputs[:, -1].copy())


def _replicate_means(samples: Singles | Floats, replicates: int) -> Floats:
    """Turn (..., games, players, coalitions) into (..., replicates, games, players)."""
    by_replicate = samples.reshape(*samples.shape[:-1], replicates, -1)
    totals = np.einsum("...gprc->...rgp", by_replicate)
    return np.asarray(np.divide(totals, by_replicate.shape[-1], dtype=np.float64, order="C"))


def _apply_in_float32(link: Link, sums: Singles) -> Singles | Floats:
    """Do what `Link.value` does, several times faster, and in the precision that graphs have."""
    variables = list(sums)

    def value(affine: Affine) -> Singles:
        parts: list[Any] = [variables[at] if factor == 1 else factor * variables[at] for at, factor in affine.terms]
        if affine.offset or not parts:
            parts.append(np.float32(affine.offset))
        return cast(Singles, reduce(np.add, parts))

    with np.errstate(all="ignore"):
        for curve in link.curves:
            variables.append(_quick_version(curve)(*map(value, curve.arguments)))
        return value(link.output)


def _quick_version(curve: Curve) -> Callable[..., Any]:
    operate = curve.operator.value
    if isinstance(operate, Staircase | Polyline):
        return partial(look_up, operate)
    return _sigmoid if curve.name == "Sigmoid" else operate


def _sigmoid(values: Singles) -> Singles:
    """numpy's exp is vector code in float32, and scipy's expit is not."""
    result: Singles = np.negative(values)
    np.exp(result, out=result)
    result += 1
    np.reciprocal(result, out=result)
    return result
