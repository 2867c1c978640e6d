"""Counterfactuals beside OCEAN (oceanpy) and DiCE (dice-ml). It takes about five minutes."""

import contextlib
import io
import warnings
from collections import Counter

import dice_ml
import numpy as np
import ocean
import pandas as pd
from ortools.sat.python import cp_model
from raiutils.exceptions import UserConfigValidationException

from benchmarks import harness
from benchmarks.harness import Page, duration, timed, verdict

TREE_MODELS, SPECS = ("taiwan_xgb", "taiwan_lgbm"), ("spec.json", "spec-wide.json")
MAX_CHANGES = 3
OCEAN_APPLICANTS, OCEAN_SECONDS = 3, 10
DICE_APPLICANTS, DICE_REACH = 40, 5


class Case:
    """A model and a spec, with our answer and time for each declined applicant."""

    def __init__(self, name, spec):
        self.title, self.is_wide = f"{name}, {spec}", "wide" in spec
        self.explainer = explainer = harness.explainer(name, spec=spec)
        self.rows = explainer.encode(harness.zoo() / name / "declined.csv")[0]
        self.names, self.features = explainer.model.features.names, list(explainer.info.spec.features.values())
        self.rates = np.array([feature.action.cost if feature.action else 1 for feature in self.features])

        def advise(row):
            return explainer.counterfactuals(row[None], count=1)[0]

        advise(self.rows[-1])  # loads the compiled kernels
        seconds, self.results = zip(*(timed(advise, row) for row in self.rows), strict=True)
        self.seconds = np.array(seconds)
        self.costs = np.array([result.options[0].cost if result.options else np.nan for result in self.results])

    def ranges(self, row, reach=np.inf):
        """Return the least and greatest value of each feature: what the spec allows, for at most the cost `reach`."""
        ranges = []
        for feature, value in zip(self.features, row, strict=True):
            action, low, high = feature.action, value, value
            if action:
                distance = min(action.max_change or np.inf, reach / action.cost)
                low = value if action.direction == "increase" else min(value, max(feature.min, value - distance))
                high = value if action.direction == "decrease" else max(value, min(feature.max, value + distance))
            ranges.append((low, high))
        return np.array(ranges)


def ocean_model(case):
    """Give OCEAN the same trees, with each feature in units of cost, so that its L1 distance is the spec's cost."""
    ensemble = case.explainer.model.function("logit", 1).body
    trees, ends = ensemble.trees, np.outer([-1e6, 0, 1e7], case.rates)
    mapper = ocean.feature.parse_features(pd.DataFrame(ends, columns=case.names), scale=False)[1]

    def node(at, root):
        if trees.right[at] < 0:
            return ocean.tree.Node(int(at - root), value=np.array([[0, trees.value[at]]]))
        name, threshold = (
            case.names[trees.column[at]],
            (np.floor(trees.threshold[at]) + 0.5) * case.rates[trees.column[at]],
        )
        mapper[name].add(threshold)
        split = ocean.tree.Node(int(at - root), feature=name, threshold=threshold)
        split.left, split.right = node(at + 1, root), node(trees.right[at], root)
        return split

    parsed = [ocean.tree.Tree(root=node(root, root)) for root in trees.roots]
    for tree in parsed:
        tree.xgboost, tree.logit = True, np.array([ensemble.offset])
    model = ocean.cp.Model(parsed, mapper=mapper)
    model.build()
    return model


def by_ocean(case, row):
    """Return the seconds of one solve, its status and its cost. OCEAN is held to all the constraints but steps."""
    model, moves = ocean_model(case), []
    for name, value, ends in zip(case.names, row * case.rates, case.ranges(row) * case.rates[:, None], strict=True):
        interval = model.mapper[name].xget()
        own, low, high = (model.mapper[name].levels.searchsorted([value, *ends]) - 1).tolist()
        model.add_linear_constraint(interval, low, high)
        moves.append(model.new_bool_var(name))
        model.add(interval == own).only_enforce_if(~moves[-1])
    model.add(sum(moves) <= MAX_CHANGES)
    model.add_objective(row * case.rates, norm=1)
    model.set_majority_class(y=0)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers, solver.parameters.max_time_in_seconds = 1, OCEAN_SECONDS
    seconds, status = timed(solver.solve, model)
    has_answer = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return seconds, solver.status_name(status).lower(), solver.objective_value / 1e8 if has_answer else np.nan


def by_dice(case, rows):
    """Return the seconds that DiCE takes to give one option, and the least cost among ten, for each applicant."""
    predict = case.explainer.model.decision_outputs

    class Classifier:
        def predict_proba(self, frame):
            default = predict(frame.to_numpy(float))
            return np.column_stack([1 - default, default])

    background = pd.DataFrame(case.explainer.model.background.astype(int), columns=case.names)
    data = dice_ml.Data(dataframe=background.assign(default=0), continuous_features=case.names, outcome_name="default")
    dice = dice_ml.Dice(data, dice_ml.Model(model=Classifier(), backend="sklearn"), method="random")

    def least_cost(row, count):
        ranges = zip(case.names, case.ranges(row, DICE_REACH).astype(int).tolist(), strict=True)
        free = {name: ends for name, ends in ranges if ends[0] < ends[1]}
        query = pd.DataFrame(row[None].astype(int), columns=case.names)
        options = {"permitted_range": free, "features_to_vary": list(free), "posthoc_sparsity_param": None}
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                answer = dice.generate_counterfactuals(query, count, desired_class=0, random_seed=0, **options)
        except UserConfigValidationException:  # it found none
            return np.nan
        found = answer.cf_examples_list[0].final_cfs_df[case.names].to_numpy(float)
        return (np.abs(found - row) @ case.rates)[predict(found) < 0.5].min()

    return np.array([timed(least_cost, row, 1)[0] for row in rows]), np.array([least_cost(row, 10) for row in rows])


def tally(statuses):
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).most_common())


def proofs(page, cases):
    table = []
    for case in cases:
        statuses, median = [result.status for result in case.results], np.median(case.seconds)
        is_met = statuses.count("optimal") >= 0.95 * len(statuses) and median <= 0.1
        times = map(duration, np.quantile(case.seconds, [0.5, 0.95, 1]))
        table.append([case.title, tally(statuses), *times, verdict(is_met) if "mlp" not in case.title else "none"])
    page.text("## Proofs")
    page.text("The target for trees is 95% proved optimal, at a median of 100 ms or less. `infeasible` is a proof too.")
    page.table(["Case", "Statuses", "Median", "p95", "Slowest", "Target"], table)


def against_ocean(page, cases):
    table = []
    for case in cases:
        seconds, statuses, costs = zip(*(by_ocean(case, row) for row in case.rows[:OCEAN_APPLICANTS]), strict=True)
        ours = case.seconds[:OCEAN_APPLICANTS].mean()
        ratio, more = np.mean(seconds) / ours, "" if set(statuses) <= {"optimal", "infeasible"} else "over "
        listed = [", ".join(f"{cost:.2f}" for cost in own[:OCEAN_APPLICANTS]) for own in (case.costs, costs)]
        times = [duration(ours), duration(np.mean(seconds))]
        table.append([case.title, *times, tally(statuses), *listed, f"{more}{ratio:,.0f}×, {verdict(ratio >= 50)}"])
    page.text("## OCEAN")
    page.text(
        f"The first {OCEAN_APPLICANTS} applicants, with CP-SAT on one worker and at most {OCEAN_SECONDS} s each. It "
        "gets the same trees, costs, bounds and limit on changes, and its time leaves out building the program. It "
        "has no steps, so its optimum can be cheaper than ours."
    )
    page.table(["Case", "Ours, mean", "OCEAN, mean", "Its statuses", "Our costs", "Its costs", "Target 50×"], table)


def against_dice(page, cases):
    table = []
    for case in cases:
        seconds, costs = by_dice(case, case.rows[:DICE_APPLICANTS])
        ours, both = case.costs[:DICE_APPLICANTS], ~np.isnan(costs + case.costs[:DICE_APPLICANTS])
        found = [np.count_nonzero(~np.isnan(own)) for own in (ours, costs)]
        medians = [np.median(own[both]) for own in (ours, costs)]
        times = [np.median(case.seconds[:DICE_APPLICANTS]), np.median(seconds)]
        cheaper = f", {verdict(medians[0] <= medians[1] / 2)}" if case.is_wide else ""
        table.append(
            [
                case.title,
                f"{found[0]} / {found[1]}, {verdict(found[0] >= found[1])}",
                f"{medians[0]:.2f} / {medians[1]:.2f}{cheaper}",
                f"{duration(times[0])} / {duration(times[1])}, {verdict(times[0] <= times[1] / 2)}",
            ]
        )
    page.text("## DiCE")
    page.text(
        f"The first {DICE_APPLICANTS} applicants; each cell is ours / DiCE's. Its random method runs the same graph, "
        f"within the spec's bounds and a cost of {DICE_REACH} for each feature, with no steps and no limit on changes. "
        "Its cost is the best of 10 options, and its time is for one. Costs are over the applicants whom both serve. "
        "The targets are at least its coverage, half its cost on the wide spec, and half its time."
    )
    page.table(["Case", "Applicants with an option", "Median cost", "Median time"], table)


def main():
    warnings.simplefilter("ignore")
    page = Page("counterfactuals", "Counterfactuals", ["highspy", "oceanpy", "dice-ml"])
    page.text("One option for each applicant in `declined.csv`, from `Explainer` with its text, on one core.")
    with harness.one_core():
        cases = [Case(name, spec) for name in (*TREE_MODELS, "taiwan_mlp") for spec in SPECS]
        proofs(page, cases)
        against_ocean(page, cases[: len(TREE_MODELS) * len(SPECS)])
        against_dice(page, cases)
    page.save()


if __name__ == "__main__":
    main()
