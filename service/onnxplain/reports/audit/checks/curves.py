"""Delete players from a record, or insert them into a baseline row, in attribution order and at random."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxplain.engine.arrays import Floats, Ints, Rows
from onnxplain.engine.background.support import support_of
from onnxplain.errors import NotApplicable
from onnxplain.reports.audit.context import AuditContext
from onnxplain.reports.audit.experiment import Applicability, Criterion, Experiment, Measurement, not_applicable

_DONORS = 16
_CANDIDATES = 32
_MIXTURES = 2  # of each candidate with the record, to rank it by
_MAX_STEPS = 12
_ROUNDING = 1e-6  # of float32 sums, relative to the output


def steps(players: int) -> Ints:
    """Return how many players have changed at each point of a curve. The steps are the same read backwards."""
    half = np.linspace(0, players // 2, min(players // 2, _MAX_STEPS // 2) + 1).round().astype(int)
    return np.union1d(half, players - half)


def _applicability(context: AuditContext) -> Applicability:
    if len(context.players) < 2:
        return not_applicable("One player has only one order.")
    return Applicability(note=f"Each record's replacements are the values of {_DONORS} real baseline rows.")


def _measure(context: AuditContext, _: int, block: range) -> Measurement:
    rows = context.rows[block]
    players = len(context.players)
    random = context.random(3, block.start)
    donors, outside = _plausible_donors(context, block, random)
    counts = steps(players)
    own = context.predict(rows)
    none = context.predict(donors).mean(axis=1)

    def deleting(turns: Ints) -> Floats:
        """`turns` is (records, donors, players). Inserting in one order is deleting in its reverse, read backwards."""
        between = context.mixed_outputs(rows, donors, turns[:, :, None] < counts[1:-1, None])
        return np.column_stack([own, between, none])

    def in_order_of(values: Floats) -> Floats:
        """Return the curves of deletion and insertion. Ties fall at random, or columns' order would pass for skill."""
        turns = np.lexsort((random.random(values.shape), -np.nan_to_num(values))).argsort()[:, None]
        return np.array([deleting(turns), deleting(players - 1 - turns)[:, ::-1]])

    # Each random order is also run backwards, which takes all the noise of an additive model out of the area.
    drawn = random.random((*donors.shape[:2], players)).argsort()
    at_random = (deleting(drawn) + deleting(players - 1 - drawn)) / 2
    chance = np.array([at_random, at_random[:, ::-1]])
    ours = in_order_of(context.own(block).values)
    informed = in_order_of(context.responses(rows, donors))
    if not np.isfinite([chance, ours, informed]).all():
        raise NotApplicable("The model gives no finite output for some mixtures of a record and a baseline row.")
    # Deleting should make the output fall sooner than chance does, and inserting should make it rise sooner.
    gains, possible = ((curve - chance).sum(axis=2) * [[-1], [1]] for curve in (ours, informed))
    whole = np.maximum(np.abs(gains), possible)
    floor = _ROUNDING * len(counts) * np.abs(at_random).max(axis=1)
    figures = gains / np.where(whole > floor, whole, np.nan)
    sums = np.stack([ours, chance], axis=1).sum(axis=2)
    return Measurement(
        {"deletion": figures[0], "insertion": figures[1]},
        {"deletion": sums[0], "insertion": sums[1], "rows": len(rows), "outside": outside},
    )


def _plausible_donors(context: AuditContext, block: range, random: np.random.Generator) -> tuple[Rows, float]:
    """Prefer baseline rows whose mixtures with the record stay within the data; sum the shares that do not."""
    candidates = context.donors(block, _CANDIDATES)
    support = support_of(context.model)
    if support is None:
        return candidates[:, :_DONORS], np.nan

    def relative_distance(donors: Rows) -> Floats:
        taken = random.random((*donors.shape[:2], _MIXTURES, len(context.players))) < 0.5
        mixed = np.where(taken[..., context.players.of_feature], donors[:, :, None], context.rows[block, None, None])
        return support.relative_distance(mixed.reshape(-1, mixed.shape[-1])).reshape(mixed.shape[:-1])

    nearest = relative_distance(candidates).max(axis=2).argsort(kind="stable")[:, :_DONORS]
    donors = np.take_along_axis(candidates, nearest[..., None], axis=1)
    return donors, float((relative_distance(donors) > 1).mean() * len(block))


def _remark(totals: Mapping[str, Any]) -> str:
    share = totals["outside"] / totals["rows"]
    return "" if np.isnan(share) else f"Halfway along, {share:.0%} of the rows made are outside the data."


_MEASURE = (
    "The area gained over random order by {} players in attribution order, as a share of what the order of the "
    "model's own responses gains."
)
CURVES = Experiment(
    criteria=[
        Criterion(
            name="deletion",
            measure=_MEASURE.format("deleting"),
            passes_if=">=",
            limit=0.5,
        ),
        Criterion(
            name="insertion",
            measure=_MEASURE.format("inserting"),
            passes_if=">=",
            limit=0.5,
        ),
    ],
    applicability=_applicability,
    measure=_measure,
    remark=_remark,
)
