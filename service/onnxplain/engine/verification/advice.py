"""Check advice of another version: each option on its own merits, and each proof against today's search."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from onnxplain.contract.spec import Cutoff, as_written
from onnxplain.engine.arrays import Rows
from onnxplain.engine.background.support import support_of
from onnxplain.engine.counterfactual.problem import SAME_COST
from onnxplain.engine.model.function import predict_or_nan
from onnxplain.engine.model.model import Model
from onnxplain.engine.verification.findings import Findings, Json, agree, join


@dataclass(frozen=True)
class AdviceCheck:
    findings: Findings
    model: Model
    original: Rows  # the one record, and then its context fields
    today: Json  # the answer to the same request
    predates_policy: bool

    def run(self, path: str, claimed: Json) -> None:
        self.findings.compare(path, claimed, self.today, apart=["status", "lower_bound", "options", "closest"])
        for index, option in enumerate(claimed["options"]):
            self._check_option(join(path, f"options[{index}]"), option, must_pass=True)
        if closest := claimed.get("closest"):
            self._check_option(join(path, "closest"), closest, must_pass=False)
        self._check_list(path, claimed)
        self._check_status(path, claimed)
        self.findings.checked.append("Each option: that it is allowed and meets the target, its output and its cost.")
        self.findings.checked.append("The status and the lower bound, against a new search under the same request.")

    @property
    def _request(self) -> Json:
        return dict(self.today["provenance"]["request"])

    @property
    def _record(self) -> Json:
        return dict(self._request["records"][0])

    def _check_option(self, path: str, option: Json, *, must_pass: bool) -> None:
        rows = self._changed_rows(f"{path}.changes", option["changes"])
        if rows is None:
            return
        model = self.model
        chosen = [change for change in option["changes"] if not change["derived"]]
        if not 1 <= len(chosen) <= self._request["max_changes"]:
            self.findings.differ(f"{path}.changes", len(chosen), "From one change to `max_changes`.")
        self._check_formulas(f"{path}.changes", rows)
        output = predict_or_nan(model.function(model.decision_scale, self._request["class"]).predict, rows).item()
        truth = option | {
            "cost": math.fsum(map(self._cost, chosen)),
            "output": self.today["output"] | {"value": output if math.isfinite(output) else None},
            "in_support": self._check_support(path, rows),
            "holds_if_exceeded": self._holds_if_exceeded(option),
        }
        self.findings.compare(path, option, truth)
        target = Cutoff(**self.today["target"])
        if target.replace(threshold=target.aim).approves(output) != must_pass:
            self.findings.differ(path, output, "An option meets the target and its margin, and `closest` does not.")

    def _changed_rows(self, path: str, changes: list[Json]) -> Rows | None:
        """Return the record with the changes made, or None if one of them is not allowed."""
        features = self.model.features
        rows = self.original[:, : len(features)].copy()
        seen = set()
        for index, change in enumerate(changes):
            name = change["feature"]
            place = f"{path}[{index}]"
            if fault := "It is changed twice." if name in seen else self._fault_in(change):
                self.findings.differ(place, change, fault)
                return None
            seen.add(name)
            truth = {"from": self._record[name], "derived": name in self.model.spec.derived}
            self.findings.compare(place, change, change | truth)
            feature = features[features.position[name]]
            rows[0, features.position[name]] = feature.codes[str(change["to"])] if feature.codes else change["to"]
        return rows

    def _fault_in(self, change: Json) -> str | None:
        name = change["feature"]
        features = self.model.features
        if name not in features.position or name in self._request["frozen"]:
            return "This feature may not change."
        codes = features[features.position[name]].codes
        is_value = str(change["to"]) in codes if codes else type(change["to"]) in (int, float)
        if not is_value or change["to"] == self._record[name]:
            return "This is no new value of the feature."
        if name in self.model.spec.derived:
            return None
        action = self.model.spec.features[name].action
        only = self._request.get("only")
        if action is None or self._record[name] is None or (only is not None and name not in only):
            return "This feature may not change."
        is_allowed = str(change["to"]) in (action.to or []) if codes else self._may_move(name, change["to"])
        return None if is_allowed else "The feature's action does not allow this value."

    def _may_move(self, name: str, value: float) -> bool:
        spec = self.model.spec.features[name]
        action = spec.action
        assert action
        own = self._record[name]
        distance = as_written(value) - as_written(own)
        return (
            action.direction != ("decrease" if distance > 0 else "increase")
            and as_written(value) % as_written(action.step or 1) == 0
            and (action.max_change is None or abs(distance) <= as_written(action.max_change))
            and (spec.min is None or value >= spec.min)
            and (spec.max is None or value <= spec.max)
            and not spec.special_values.keys() & {own, value}
        )

    def _cost(self, change: Json) -> float:
        action = self.model.spec.features[change["feature"]].action
        if action is None:
            return 0
        distance = 1 if action.to else abs(change["to"] - self._record[change["feature"]])
        return (action.cost or 0) * distance + action.fixed_cost

    def _check_formulas(self, path: str, rows: Rows) -> None:
        """Derived features follow from the changes, the rules are kept, and the knock-outs are cleared."""
        formulas = self.model.formulas
        record = self.original[0, : rows.shape[1]]
        is_changed = (rows[0] != record) & ~np.isnan(rows[0])
        for index, formula in formulas.derived.items():
            value = formula(rows, self.original).item() if is_changed[formula.reads].any() else record[index].item()
            # A record may hold its own derived value with fewer digits.
            digits = 1e-9 if is_changed[index] else 1e-5
            if math.isfinite(value) and not math.isclose(rows[0, index], value, rel_tol=digits, abs_tol=digits):
                self.findings.differ(path, None, f"{self.model.features.names[index]} becomes {value:.12g}.")
        for rule in formulas.rules:
            if rule(rows, self.original)[0] == 0:
                self.findings.differ(path, None, f"They break the rule {rule.text!r}.")
        for knockout in formulas.knockouts:
            if knockout(rows, self.original)[0] == 1:
                self.findings.differ(path, None, f"They leave the knock-out {knockout.text!r} true.")

    def _check_support(self, path: str, rows: Rows) -> bool | None:
        """Return whether the changed record lies within the background."""
        support = support_of(self.model)
        if support is None:
            return None
        own_distance = support.relative_distance(self.original[:, : rows.shape[1]])[0]
        if self._request["within_support"] and support.relative_distance(rows)[0] > own_distance:
            self.findings.differ(path, None, "`within_support` rules this option out.")
        return not support.outside(rows)[0]

    def _holds_if_exceeded(self, option: Json) -> bool:
        """Return what is known of it, or else what is claimed."""
        for found in self.today["options"]:
            # At first it was judged on a sample of the further steps, which could miss one that fails.
            if _moves(found) == _moves(option) and (found["holds_if_exceeded"] or not self.predates_policy):
                return bool(found["holds_if_exceeded"])
        self.findings.not_checked.append("`holds_if_exceeded`, where today's search does not confirm it.")
        return bool(option["holds_if_exceeded"])

    def _check_list(self, path: str, claimed: Json) -> None:
        """Options are distinct and cheapest first, and none that the same search gives has been taken out."""
        options = claimed["options"]
        costs = [option["cost"] for option in options]
        moves = {_moves(option) for option in options}
        is_unordered = any(_is_cheaper(later, earlier) for earlier, later in pairwise(costs))
        if is_unordered or len(moves) < len(options) or len(options) > self._request["count"]:
            self.findings.differ(join(path, "options"), costs, "At most `count` distinct options, cheapest first.")
        if moves < set(map(_moves, self.today["options"])) and claimed["status"] != "not_found":
            self.findings.differ(join(path, "options"), options, self.today["options"])
        closest = claimed.get("closest")
        if (closest and options) or (self.today["closest"] and not (closest or options)):
            self.findings.differ(join(path, "closest"), closest, self.today["closest"])

    def _check_status(self, path: str, claimed: Json) -> None:
        status = claimed["status"]
        bound = claimed["lower_bound"]
        cost = claimed["options"][0]["cost"] if claimed["options"] else None
        if self.today["status"] == "already_met":
            fitting = "already_met"
            self.findings.expect(join(path, "lower_bound"), bound, 0.0)
        elif cost is not None:
            fitting = "optimal" if bound is not None and not _is_cheaper(bound, cost) else "feasible"
        else:
            fitting = "infeasible" if status == "infeasible" and bound is None else "not_found"
        self.findings.expect(join(path, "status"), status, fitting)
        cheapest = min((option["cost"] for option in claimed["options"] + self.today["options"]), default=None)
        if status == "infeasible" and cheapest is not None:
            self.findings.differ(join(path, "status"), status, self.today["status"])
        if bound is not None and cheapest is not None and cheapest < bound and not agree(bound, float(cheapest)):
            self.findings.differ(join(path, "lower_bound"), bound, f"An option costs {cheapest:.12g}.")
        if status != self.today["status"] or status in ("feasible", "not_found"):
            self.findings.not_checked.append("The proof of the status: today's search can refute it, not confirm it.")


def _moves(option: Json) -> frozenset[tuple[str, object]]:
    return frozenset((change["feature"], change["to"]) for change in option["changes"] if not change["derived"])


def _is_cheaper(cost: float, other: float) -> bool:
    return cost < other * (1 - SAME_COST)
