"""The reasons that the background's own declined rows get. They show what a spec's plain `reason` means."""

from dataclasses import dataclass

import numpy as np

from onnxplain.contract.attributions import BaselineChoice
from onnxplain.contract.decisions import reason_options
from onnxplain.engine.arrays import Bools, Floats, Ints, Rows
from onnxplain.engine.attribution.from_baseline import attribute_from_baseline
from onnxplain.engine.decision.pushes import Pushes, always_given, players_of
from onnxplain.engine.decision.sides import SideCode
from onnxplain.engine.model.model import Model
from onnxplain.errors import InvalidRecords, NotApplicable

_MAX_ROWS = 2_000
_MAX_BLACK_BOX_ROWS = 100
_BLACK_BOX_BUDGET_PER_FEATURE = 128  # twice the least that gives a trustworthy standard error
_BASELINES: tuple[BaselineChoice, ...] = ("near_cutoff", "background")


@dataclass(frozen=True, eq=False, kw_only=True)
class Survey:
    rows: Rows  # declined
    pushes: Floats  # (rows, players)
    # An entry for each reason that was given:
    players: Ints
    features: Ints
    sides: Ints
    values: Floats

    def usual_side(self, among: Bools) -> SideCode | None:
        """Return the side of nine in ten of the chosen reasons, if there is one and it is high or low."""
        side = nine_in_ten(self.sides[among])
        return SideCode(int(side)) if side in (SideCode.HIGH, SideCode.LOW) else None


def nine_in_ten(items: Floats | Ints) -> float | None:
    """Return the number that at least nine in ten of the items are."""
    values, counts = np.unique(items, return_counts=True)
    return float(values[counts.argmax()]) if len(items) and 10 * counts.max() >= 9 * len(items) else None


def survey_of(model: Model) -> Survey:
    return model.cached(_survey)


def _survey(model: Model) -> Survey:
    """Use the default baseline where the model has it. With none that works, nothing is known."""
    for baseline in _BASELINES:
        try:
            return _survey_against(model, baseline)
        except NotApplicable, InvalidRecords:
            continue
    return _empty_survey(model)


def _empty_survey(model: Model) -> Survey:
    none = np.zeros(0, int)
    pushes = np.zeros((0, len(players_of(model))))
    return Survey(rows=model.probes[:0], pushes=pushes, players=none, features=none, sides=none, values=np.zeros(0))


def _survey_against(model: Model, baseline: BaselineChoice) -> Survey:
    cutoff = model.spec.decision
    if cutoff is None or model.background is None:
        return _empty_survey(model)
    rows = model.background[~cutoff.approves(model.decision_outputs(model.background))]
    if not len(rows):
        return _empty_survey(model)
    options = reason_options(model.info, baseline)
    most = _MAX_ROWS
    if options.scale not in model.info.exact_scales:
        most = _MAX_BLACK_BOX_ROWS
        budget = _BLACK_BOX_BUDGET_PER_FEATURE * len(model.features)
        options = options.replace(method=options.method.replace(budget=budget))
    rows = np.random.default_rng(0).permutation(rows)[:most]
    found = attribute_from_baseline(model, options, rows, baseline)
    pushes = Pushes(model, options, rows, found, unseen=np.zeros(rows.shape, bool))
    leaders = pushes.order[:, : model.spec.policy.max_reasons]
    is_given = np.zeros(pushes.values.shape, bool)
    np.put_along_axis(is_given, leaders, True, axis=1)
    records, players = np.nonzero(is_given & pushes.is_substantial | pushes.is_adverse & always_given(model))
    causes = pushes.causes(records, players)
    values = rows[records, causes.features]
    return Survey(
        rows=rows,
        pushes=pushes.values,
        players=players,
        features=causes.features,
        sides=causes.sides,
        values=values,
    )
