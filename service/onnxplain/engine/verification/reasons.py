"""Check the reasons of a decision of another version, against its own attributions once those have been checked."""

import math
from dataclasses import dataclass
from itertools import pairwise

from onnxplain.contract.spec import Cutoff, Group, Spec
from onnxplain.engine.verification.findings import TOLERANCE, Findings, Json
from onnxplain.engine.verification.former import plain_code


@dataclass(frozen=True)
class ReasonCheck:
    findings: Findings
    spec: Spec
    claimed: Json  # the decision
    today: Json
    predates_policy: bool

    def run(self) -> None:
        reasons = self.claimed["reasons"]
        knockouts = [reason for reason in self.today["reasons"] if reason["attribution"] is None]
        self.findings.compare("reasons", reasons[: len(knockouts)], knockouts)
        for index in range(len(knockouts), len(reasons)):
            self._check_reason(f"reasons[{index}]", reasons[index])
        self._check_list(reasons[len(knockouts) :])
        self._check_review()
        self.findings.checked.append("Each reason's code and value, that it is adverse, and that none is left out.")
        self.findings.not_checked.append("Which reasons would be chosen today, and `near_tie` and `in_doubt`.")

    @property
    def _pushes(self) -> dict[str, float]:
        """Each player's attribution, signed toward decline."""
        sign = -Cutoff(**self.today["cutoff"]).sign
        players = self.claimed["attribution"]["attributions"]
        return {player["feature"]: sign * float(player["attribution"] or 0) for player in players}

    def _features_of(self, player: str) -> set[str]:
        group = self.spec.groups.get(player)
        return set(group.features if group else [player])

    def _players_in(self, reason: Json) -> list[str]:
        return [player for player in self._pushes if self._features_of(player) <= set(reason["features"])]

    def _check_reason(self, path: str, reason: Json) -> None:
        players = self._players_in(reason)
        features = sorted(name for player in players for name in self._features_of(player))
        if not players or features != sorted(reason["features"]):
            self.findings.differ(f"{path}.features", reason["features"], "Whole groups, or features in no group.")
            return
        push = math.fsum(self._pushes[player] for player in players)
        if push <= 0 or self.today["outcome"] == "approve":
            self.findings.differ(path, push, "A reason is adverse, and an approval has none.")
        protected = any(self.spec.features[name].protected for name in features if name in self.spec.features)
        truth = reason | {"attribution": push, "protected": protected}
        if "kind" in reason:
            truth["kind"] = "model"
        self.findings.compare(path, reason, truth)
        self._check_code(path, reason, players)

    def _check_code(self, path: str, reason: Json, players: list[str]) -> None:
        if self.predates_policy:
            self.findings.expect(f"{path}.code", reason["code"], plain_code(self.spec, players[0]))
            self.findings.expect(f"{path}.side", reason.get("side"), None)
            return
        for given in self.today["reasons"]:
            if given["attribution"] is not None and set(given["features"]) == set(reason["features"]):
                self.findings.expect(f"{path}.code", reason["code"], given["code"])
                self.findings.expect(f"{path}.side", reason.get("side"), given["side"])
                return
        self.findings.not_checked.append("The side of a reason that would not be given today.")
        codes = set.intersection(*map(self._codes_of, players))
        if reason["code"] not in codes:
            self.findings.differ(f"{path}.code", reason["code"], sorted(codes))

    def _codes_of(self, player: str) -> set[str]:
        """Return every code that the spec gives a player, on any side."""
        parts = [self.spec.groups.get(player), *map(self.spec.features.get, self._features_of(player))]
        codes: set[str | None] = {player}
        for part in filter(None, parts):
            codes.add(part.code)
            codes.update(words.code for _, words in part.reasons or [] if words)
            if not isinstance(part, Group):
                codes.update(special.code for special in part.special_values.values())
        return set(filter(None, codes))

    def _check_list(self, reasons: list[Json]) -> None:
        """Reasons are distinct and strongest first, and none that was due has been passed over."""
        listed = [player for reason in reasons for player in self._players_in(reason)]
        values = [reason["attribution"] or 0 for reason in reasons]
        policy = self.spec.policy
        is_unordered = any(later > earlier + TOLERANCE.absolute for earlier, later in pairwise(values))
        is_too_long = len(reasons) > policy.max_reasons + len(policy.always_if_adverse)
        if is_unordered or is_too_long or len(set(listed)) < len(listed):
            self.findings.differ("reasons", listed, "Distinct reasons, strongest first, up to the policy's number.")
        due = self._due()
        weakest = min(values) if len(reasons) >= len(due) and values else 0
        for players in due:
            push = math.fsum(self._pushes[player] for player in players)
            if set(listed).isdisjoint(players) and push > weakest + TOLERANCE.absolute:
                self.findings.differ("reasons", listed, f"{', '.join(players)} is adverse by {push:.6g}.")

    def _due(self) -> list[list[str]]:
        """Return the players of each reason that the decision should give."""
        if self.predates_policy and self.today["outcome"] != "approve":
            adverse = [player for player, push in self._pushes.items() if push > self._rounding]
            return [[player] for player in adverse[: self.spec.policy.max_reasons]]
        return [self._players_in(reason) for reason in self.today["reasons"] if reason["attribution"] is not None]

    @property
    def _rounding(self) -> float:
        """A push that is this small may be float32 rounding, and so no reason."""
        attribution = self.claimed["attribution"]
        numbers = [attribution["output"]["value"], attribution["baseline"]["value"], *self._pushes.values()]
        return TOLERANCE.absolute + TOLERANCE.relative * math.fsum(map(abs, numbers))

    def _check_review(self) -> None:
        needs_review = self.today["needs_review"]
        if self.predates_policy:
            reasons = self.claimed["reasons"]
            is_unexplained = self.today["outcome"] != "approve" and not reasons
            needs_review = is_unexplained or any(reason["protected"] for reason in reasons)
        elif "review" not in self.claimed:
            self.findings.differ("review", None, self.today["review"])
        self.findings.expect("needs_review", self.claimed["needs_review"], needs_review)
