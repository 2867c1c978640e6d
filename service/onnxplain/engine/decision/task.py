"""Decisions for a batch of records, as arrays, as a flat table and as results."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from onnxplain.contract.attributions import AttributionOptions
from onnxplain.contract.base import Locale, Scale
from onnxplain.contract.columns import ATTRIBUTION, OUTCOME, OUTPUT, REASON_CODE, REASON_TEXT, reason_column
from onnxplain.contract.counterfactuals import AdviceOptions, CounterfactualOptions, has_actions
from onnxplain.contract.decisions import ComparedWith, Decision, DecisionOptions, Reason
from onnxplain.contract.results import Notice, Quantity
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.attribution.task import Attributions, attribute
from onnxplain.engine.background.baselines import Baseline
from onnxplain.engine.counterfactual.task import Counterfactuals, find_counterfactuals
from onnxplain.engine.decision.ranking import Ranking, rank_reasons
from onnxplain.engine.decision.wording import Wording, word_reason
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model
from onnxplain.engine.task import Batch, merge_codes
from onnxplain.errors import Conflict, Fault

# Room for another runtime's float32 sums, and for a score stored to four decimals. Relative, above 1.
_SCORE_TOLERANCE = 1e-4
# A push under this share of the numbers that it was worked out from is float32 rounding, and no reason.
_ROUNDING = 1e-6


@dataclass(eq=False, repr=False, kw_only=True)
class Decisions(Batch[DecisionOptions, Decision]):
    """`outputs`, `approved` and `needs_review` have an entry for each record, and `attributions` a result for each.

    `counterfactuals` holds the declined records alone, in order, or is None where no advice is given.
    """

    cutoff: Cutoff
    scale: Scale
    outputs: Floats
    approved: Bools
    needs_review: Bools
    attributions: Attributions
    counterfactuals: Counterfactuals | None
    wordings: list[Wording]  # for each player
    ranking: Ranking

    @cached_property
    def _among_declined(self) -> Ints:
        return np.cumsum(~self.approved) - 1

    def reasons(self, index: int) -> list[Reason]:
        ranking = self.ranking
        reasons = []
        for place in np.flatnonzero(ranking.given[index]).tolist():
            wording = self.wordings[ranking.players[index, place]]
            reason = Reason(
                **wording._asdict(),
                attribution=ranking.pushes[index, place].item(),
                near_tie=ranking.near_tie[index, place].item(),
                in_doubt=ranking.in_doubt[index, place].item(),
            )
            reasons.append(reason)
        return reasons

    def result(self, index: int) -> Decision:
        attribution = self.attributions[index]
        advice = None
        if self.counterfactuals is not None and not self.approved[index]:
            advice = self.counterfactuals[self._among_declined[index]]
        model_rows = 1 + attribution.provenance.model_rows + (advice.provenance.model_rows if advice else 0)
        unit = self.unit(self.scale, self.model.spec.output.class_)
        return Decision(
            outcome="approve" if self.approved[index] else "decline",
            output=Quantity(value=self.outputs[index], scale=self.scale, unit=unit),
            cutoff=self.cutoff,
            reasons=self.reasons(index),
            needs_review=self.needs_review[index],
            baseline=self._compared_with,
            attribution=attribution,
            counterfactual=advice,
            warnings=attribution.warnings + self._notices(index),
            provenance=self.provenance(index, model_rows=model_rows, seed=self.options.seed),
        )

    def columns(self) -> dict[str, Any]:
        outcomes = pl.Series(["decline", "approve"]).gather(self.approved.astype(int))
        columns: dict[str, Any] = {OUTPUT: self.outputs, OUTCOME: outcomes, "needs_review": self.needs_review}
        for place in range(self.ranking.players.shape[1]):
            columns |= self._reason_columns(place)
        if self.counterfactuals is not None:
            places = pl.Series(self._among_declined).set(pl.Series(self.approved), None)
            columns |= {name: part.gather(places) for name, part in self.counterfactuals.advice_columns().items()}
        attributed = self.attributions.columns()
        codes = attributed["warnings"]
        for index in np.flatnonzero(~self.approved).tolist():
            codes[index] = merge_codes(codes[index], self._notices(index))
        values = {name: column for name, column in attributed.items() if name.startswith(f"{ATTRIBUTION}.")}
        return columns | {"warnings": codes} | values

    def _reason_columns(self, place: int) -> dict[str, pl.Series]:
        players = self.ranking.players[:, place]
        is_given = pl.Series(self.ranking.given[:, place])
        parts = {
            REASON_CODE: pl.Series([wording.code for wording in self.wordings]).gather(players),
            REASON_TEXT: pl.Series([wording.text for wording in self.wordings]).gather(players),
            "attribution": pl.Series(self.ranking.pushes[:, place]),
            "near_tie": pl.Series(self.ranking.near_tie[:, place]),
        }
        return {reason_column(place + 1, name): part.set(~is_given, None) for name, part in parts.items()}

    def _notices(self, index: int) -> list[Notice]:
        notices = []
        for player in self.ranking.players[index][self.ranking.given[index]].tolist():
            if self.wordings[player].is_vague:
                name = self.attributions.players[player]
                message = f"The spec has no words for {name}, so its text says nothing specific. Give it a `reason`."
                notices.append(Notice(code="reason_not_worded", message=message, feature=name))
        if self.counterfactuals is not None and not self.approved[index]:
            notices += self.counterfactuals.notices(self._among_declined[index])
        return notices

    @cached_property
    def _compared_with(self) -> ComparedWith:
        baseline = self.attributions.baseline
        assert baseline
        return self.model.cached(_describe_baseline, baseline)


def _describe_baseline(model: Model, baseline: Baseline) -> ComparedWith:
    outputs = model.decision_outputs(baseline.rows)
    return ComparedWith(kind=baseline.kind, rows=len(outputs), output_range=(outputs.min(), outputs.max()))


def _word_reasons(model: Model, players: tuple[str, ...], locale: Locale) -> list[Wording]:
    return [word_reason(model.spec, player, locale) for player in players]


def decide(model: Model, options: DecisionOptions, rows: Rows, context: Context) -> Decisions:
    cutoff = model.spec.decision
    assert cutoff
    outputs = model.decision_outputs(rows)
    approved = cutoff.approves(outputs)
    _check_scores(model, options, cutoff, outputs)
    found = attribute(model, _attribution_options(model, options), rows, context)
    wordings = model.cached(_word_reasons, tuple(found.players), options.locale)
    sizes = np.abs(found.outputs) + np.abs(found.baseline_values) + np.abs(found.values).sum(axis=1)
    floors = np.where(approved, np.inf, _ROUNDING * sizes)
    ranking = rank_reasons(-cutoff.sign * found.values, found.std_errors, floors)
    protected = np.array([wording.protected for wording in wordings])[ranking.players] & ranking.given
    counterfactuals = None
    if options.count and has_actions(model.info):
        asked = CounterfactualOptions(**{name: getattr(options, name) for name in AdviceOptions.model_fields})
        counterfactuals = find_counterfactuals(model, asked.resolve(model.info), rows[~approved], context[~approved])
    return Decisions(
        model=model,
        options=options,
        rows=rows,
        context=context,
        cutoff=cutoff,
        scale=model.decision_scale,
        outputs=outputs,
        approved=approved,
        needs_review=protected.any(axis=1) | ~(approved | ranking.given[:, 0]),
        attributions=found,
        counterfactuals=counterfactuals,
        wordings=wordings,
        ranking=ranking,
    )


def _check_scores(model: Model, options: DecisionOptions, cutoff: Cutoff, outputs: Floats) -> None:
    if options.scores is None:
        return
    scores = np.array(options.scores)
    is_far = np.abs(scores - outputs) > _SCORE_TOLERANCE * np.abs(outputs).clip(min=1)
    faults = [
        Fault(
            f"The score sent is {scores[index]:.8g}, but this model's {model.decision_scale} is {outputs[index]:.8g}"
            + ("." if is_far[index] else ", on the other side of the threshold."),
            index,
        )
        for index in np.flatnonzero(is_far | (cutoff.approves(scores) != cutoff.approves(outputs))).tolist()
    ]
    if faults:
        detail = "This model disagrees with the scores sent, so its reasons would not be those of your decision."
        raise Conflict(f"{detail} Check the model's version and the record.", faults, code="score_mismatch")


def _attribution_options(model: Model, options: DecisionOptions) -> AttributionOptions:
    info = model.info
    # A class's raw score can rise while its probability falls, so it would not say what is adverse.
    scale: Scale = "logit" if model.decision_scale == "probability" and info.scales[0] == "score" else info.scales[0]
    return AttributionOptions(
        locale=options.locale, scale=scale, baseline=options.baseline, grouped=True, seed=options.seed
    ).resolve(info)
