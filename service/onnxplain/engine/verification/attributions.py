"""Check attributions of another version: exact values to the tolerance, and estimates within their errors."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from onnxplain.contract.attributions import LEADING_PLAYERS
from onnxplain.engine.attribution.task import Attributions
from onnxplain.engine.verification.findings import TOLERANCE, Findings, Json, agree, attribution_tolerance, join

# Of the difference of two estimates. A result may hold hundreds, and each error is itself an estimate.
_STANDARD_ERRORS = 5
# A stated error counts up to this many times today's, so that inflating it excuses nothing.
_ERROR_RATIO = 3


@dataclass(frozen=True)
class AttributionCheck:
    findings: Findings
    batch: Attributions  # of the one record

    def run(self, path: str, claimed: Json, today: Json) -> None:
        findings = self.findings
        players = _by_feature(today["attributions"])
        stated = _by_feature(claimed["attributions"])
        is_repeated = all(_is_same_value(stated.get(name), player) for name, player in players.items())
        is_resampled = not today["exact"] and (self._has_unread or not is_repeated)
        apart = {"attributions", "baseline", "completeness_residual", "interactions", "comparisons"}
        if is_resampled:
            apart.add("diagnostics")
            findings.not_checked.append("The diagnostics and details of estimates, which depend on the sample.")
        findings.compare(path, claimed, today, apart)
        self._check_baseline(path, claimed, today)
        self._check_players(join(path, "attributions"), claimed["attributions"], players, is_resampled)
        self._check_residual(path, claimed, claimed["output"]["value"])
        self._check_interactions(join(path, "interactions"), claimed.get("interactions"), today["interactions"])
        self._check_comparisons(join(path, "comparisons"), claimed, today)
        findings.checked.append("The baseline, and every attribution: exact ones, and estimates within their errors.")

    @property
    def _has_unread(self) -> bool:
        return bool(self.batch.model.encoder.ignored)

    def _is_unread(self, player: str) -> bool:
        """An input that the output never reads was once a feature."""
        model = self.batch.model
        return player not in self.batch.players and (player in model.encoder.ignored or player in model.spec.groups)

    def _check_baseline(self, path: str, claimed: Json, today: Json) -> None:
        if self._has_unread:
            self.findings.not_checked.append("The baseline's hash, which may have covered an unread input.")
        apart = ["hash"] if self._has_unread else []
        self.findings.compare(join(path, "baseline"), claimed.get("baseline"), today["baseline"], apart)

    def _check_listing(self, path: str, claimed: list[Json], names: Collection[str]) -> None:
        """Every player is listed once, largest magnitude first."""
        listed = [player["feature"] for player in claimed if not self._is_unread(player["feature"])]
        if sorted(listed) != sorted(names):
            self.findings.differ(path, listed, list(names))
        _check_order(self.findings, path, [player["attribution"] for player in claimed])

    def _check_players(self, path: str, claimed: list[Json], players: dict[str, Json], is_resampled: bool) -> None:
        self._check_listing(path, claimed, players)
        largest_error = _ERROR_RATIO * max(map(_error, players.values()))
        for index, stated in enumerate(claimed):
            place = f"{path}[{index}]"
            if _error(stated) > largest_error + TOLERANCE.absolute:
                self.findings.differ(f"{place}.std_error", _error(stated), f"At most {largest_error:.6g}.")
            if player := players.get(stated["feature"]):
                apart = ["attribution", "std_error", "details"] if is_resampled else ["attribution"]
                self.findings.compare(place, stated, player, apart)
                error = math.hypot(min(_error(stated), _ERROR_RATIO * _error(player) or math.inf), _error(player))
                allowed = attribution_tolerance(player) + _STANDARD_ERRORS * error
                self.findings.expect(f"{place}.attribution", stated["attribution"], player["attribution"], allowed)
            else:
                allowed = TOLERANCE.absolute + _STANDARD_ERRORS * _error(stated)
                self.findings.expect(f"{place}.attribution", stated["attribution"] or 0, 0.0, allowed)

    def _check_residual(self, path: str, claimed: Json, output: float) -> None:
        """The residual follows from the claim's own numbers, so it also shows a small change to one estimate."""
        residual = None
        if baseline := claimed.get("baseline"):
            total = math.fsum(player["attribution"] or 0 for player in claimed["attributions"])
            residual = total - (output - baseline["value"])
        allowed = 2 * TOLERANCE.absolute
        self.findings.expect(join(path, "completeness_residual"), claimed["completeness_residual"], residual, allowed)

    def _check_interactions(self, path: str, claimed: list[Json] | None, today: list[Json] | None) -> None:
        if claimed is None or today is None:
            self.findings.expect(path, claimed, today)
            return
        unseen = {frozenset(pair["features"]): pair["value"] for pair in today}
        for index, pair in enumerate(claimed):
            others = [name for name in pair["features"] if name not in self.batch.players]
            is_unread = bool(others) and all(map(self._is_unread, others))
            value = 0.0 if is_unread else unseen.pop(frozenset(pair["features"]), None)
            self.findings.expect(f"{path}[{index}].value", pair["value"], value)
        if unseen:
            self.findings.differ(path, None, [sorted(pair) for pair in unseen])
        _check_order(self.findings, path, [pair["value"] for pair in claimed])

    def _check_comparisons(self, path: str, claimed: Json, today: Json) -> None:
        stated = claimed.get("comparisons") or []
        recomputed = today["comparisons"] or []
        if len(stated) != len(recomputed):
            self.findings.differ(path, claimed.get("comparisons"), today["comparisons"])
            return
        for index, (comparison, truth) in enumerate(zip(stated, recomputed, strict=True)):
            place = f"{path}[{index}]"
            self.findings.expect(f"{place}.exact", comparison["exact"], truth["exact"])
            self._check_baseline(place, comparison, truth)
            self._check_shifts(f"{place}.attributions", comparison["attributions"], index)
            self._check_residual(place, comparison, claimed["output"]["value"])
            _check_moves(self.findings, place, comparison, claimed["attributions"])

    def _check_shifts(self, path: str, claimed: list[Json], comparison: int) -> None:
        """A comparison states no errors, so today's stand for both."""
        estimate = self.batch.comparisons[comparison].estimate
        values = dict(zip(self.batch.players, estimate.values[0].tolist(), strict=True))
        error = 0 if estimate.std_errors is None else estimate.std_errors[0].max().item()
        allowed = TOLERANCE.absolute + _STANDARD_ERRORS * math.hypot(error, error)
        self._check_listing(path, claimed, values)
        for index, shift in enumerate(claimed):
            value = values.get(shift["feature"], 0.0)
            self.findings.expect(f"{path}[{index}].attribution", shift["attribution"], value, allowed)


def _by_feature(players: list[Json]) -> dict[str, Json]:
    return {player["feature"]: player for player in players}


def _is_same_value(stated: Json | None, player: Json) -> bool:
    return stated is not None and agree(stated["attribution"], player["attribution"], attribution_tolerance(player))


def _error(player: Json) -> float:
    details = player.get("details") or {}
    return math.hypot(player.get("std_error") or 0, details.get("numerical_error") or 0)


def _check_order(findings: Findings, path: str, values: list[float | None]) -> None:
    sizes = [abs(value or 0) for value in values]
    if any(later > earlier + TOLERANCE.absolute for earlier, later in pairwise(sizes)):
        findings.differ(path, values, "Largest magnitude first.")


def _check_moves(findings: Findings, path: str, comparison: Json, main: list[Json]) -> None:
    """Work out a comparison's changes and ranks from the claim's own values."""
    ranks = {player["feature"]: rank for rank, player in enumerate(main, 1)}
    values = {player["feature"]: player["attribution"] or 0 for player in main}
    shifts = [
        {
            "feature": shift["feature"],
            "attribution": shift["attribution"],
            "change": float(shift["attribution"] - values.get(shift["feature"], 0)),
            "rank": rank,
            "rank_change": rank - ranks.get(shift["feature"], 0),
        }
        for rank, shift in enumerate(comparison["attributions"], 1)
    ]
    leaders = [ranks.get(shift["feature"], 0) <= LEADING_PLAYERS for shift in shifts[:LEADING_PLAYERS]]
    moves = {
        "attributions": shifts,
        "largest_change": max((abs(shift["change"]) for shift in shifts), default=0.0),
        "largest_rank_change": max((abs(shift["rank_change"]) for shift in shifts), default=0),
        "leaders_kept": sum(leaders) / max(len(leaders), 1),
    }
    findings.compare(path, comparison, comparison | moves)
