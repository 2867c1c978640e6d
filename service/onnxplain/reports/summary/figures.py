"""Summarise a flat table of results. Its columns' names say what there is to summarise, whatever the task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from onnxplain.contract.summaries import Distribution, FeatureSummary, Figures, Quantiles, ReasonCount, Recourse, Share
from onnxplain.engine.arrays import Floats, Ints
from onnxplain.reports.statistics import mean_interval, share_interval

QUESTION = (
    "These figures describe the model's results on these rows. They do not say how well the model performs, "
    "or what a feature does in the world. Intervals are 95%, and take the rows as a random sample."
)
_PERCENTILES = (5, 25, 50, 75, 95)


def summarise(results: pl.LazyFrame, parts: Sequence[Ints], players: Sequence[Mapping[str, Any]]) -> list[Figures]:
    """Return the figures of each part of the rows, holding few columns in memory at a time.

    `players` are one result's attributions, for their labels and units.
    """
    names = results.collect_schema().names()
    figures = [Figures(rows=len(rows), features=[] if players else None) for rows in parts]

    def split(*columns: str) -> list[tuple[Figures, pl.DataFrame]]:
        frame = results.select(columns).collect()
        return [(part, frame[rows]) for part, rows in zip(figures, parts, strict=True)]

    if "output" in names:
        for part, frame in split("output"):
            part.output = _distribution(_known(frame["output"]))
    for player in players:
        for part, frame in split(f"attribution.{player['feature']}"):
            if len(values := _known(frame.to_series())):
                part.features = [*(part.features or ()), _feature(player, values)]
                part.features.sort(key=lambda feature: (-feature.mean_absolute, feature.feature))
    for outcome in {"outcome", "decision"}.intersection(names):
        for part, frame in split(outcome):
            part.outcomes = {name: _share(count, part.rows) for name, count in _counts(frame[outcome]).items()}
    if reasons := [name for name in names if name.startswith("reason.") and name.endswith((".code", ".text"))]:
        for part, frame in split("outcome", *reasons):
            part.reasons = _reasons(frame.filter(outcome="decline"))
    if "status" in names:
        for part, frame in split("status", "cost"):
            part.recourse = _recourse(frame)
    return figures


def _known(column: pl.Series) -> Floats:
    return column.cast(pl.Float64).drop_nulls().drop_nans().to_numpy()


def _counts(column: pl.Series) -> dict[str, int]:
    return dict(sorted(column.drop_nulls().value_counts().iter_rows()))


def _share(count: int, rows: int) -> Share:
    return Share(count=count, share=count / max(rows, 1), interval=share_interval(count, rows))


def _distribution(values: Floats) -> Distribution | None:
    if not len(values):
        return None
    quantiles = Quantiles(**dict(zip(Quantiles.model_fields, np.percentile(values, _PERCENTILES), strict=True)))
    return Distribution(mean=values.mean(), interval=mean_interval(values), quantiles=quantiles)


def _feature(player: Mapping[str, Any], values: Floats) -> FeatureSummary:
    return FeatureSummary(
        **{name: player[name] for name in ("feature", "label", "unit")},
        **dict(_distribution(values) or {}),
        mean_absolute=np.abs(values).mean(),
        absolute_interval=mean_interval(np.abs(values)),
    )


def _reasons(declined: pl.DataFrame) -> list[ReasonCount]:
    ranks = range(1, declined.width // 2 + 1)
    given = pl.concat(
        declined.with_row_index().select(
            "index",
            *(pl.col(f"reason.{rank}.{part}").cast(pl.String).alias(part) for part in ("code", "text")),
            rank=rank,
        )
        for rank in ranks
    ).drop_nulls("text")
    counts = given.group_by("code", "text").agg(count=pl.col("index").n_unique(), first=(pl.col("rank") == 1).sum())
    return [
        ReasonCount(code=code, text=text, first=first, **dict(_share(count, declined.height)))
        for code, text, count, first in counts.sort("count", "text", descending=[True, False]).iter_rows()
    ]


def _recourse(frame: pl.DataFrame) -> Recourse:
    needed = frame.filter(pl.col("status").cast(pl.String) != "already_met")
    costs = _known(needed["cost"])
    return Recourse(
        needed=needed.height,
        way_forward=_share(len(costs), needed.height),
        statuses=_counts(frame["status"]),
        cost=_distribution(costs),
    )
