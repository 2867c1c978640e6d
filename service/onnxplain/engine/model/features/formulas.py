"""The spec's `derived` features, `rules` and knock-outs, worked out on rows."""

from copy import copy
from graphlib import CycleError, TopologicalSorter

import numpy as np

from onnxplain.contract.spec import Spec
from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.features.context import context_field
from onnxplain.engine.model.features.features import Features
from onnxplain.engine.model.features.formula import Formula
from onnxplain.errors import Fault, InvalidSpec, listing


class Formulas:
    def __init__(self, spec: Spec, features: Features, *, is_stored: bool = False) -> None:
        """A stored model was accepted once, so it must load even if an upload of it would now be refused."""
        self._is_stored = is_stored
        self._trusts_given_values = False
        self.context = [context_field(name, field) for name, field in spec.context.items()]
        fields = Features([*features, *self.context], features.ports)
        self.rules = _read_rules(spec, fields, is_stored)
        self.knockouts = _read_knockouts(spec, fields, is_stored)
        self.derived = _read_derived(spec, fields, is_stored)
        self._names = features.names

    def for_background(self) -> Formulas:
        """A stored background keeps its derived values, even where another version worked them out otherwise."""
        formulas = copy(self)
        formulas._trusts_given_values = self._is_stored
        return formulas

    def without_context(self) -> Formulas:
        """Return the formulas for rows that have no context. A feature that is derived from it is taken as given."""
        formulas = copy(self)
        formulas.context = []
        formulas.rules = [rule for rule in self.rules if not rule.reads_context]
        formulas.knockouts = []
        formulas.derived = {index: formula for index, formula in self.derived.items() if not formula.reads_context}
        return formulas

    def derive(self, rows: Rows, original: Rows) -> None:
        """Recompute, in place, the derived features of rows that were changed from `original`."""
        for index, formula in self.derived.items():
            rows[:, index] = formula(rows, original)

    def complete(self, rows: Rows) -> list[Fault]:
        """Fill in, in place, the derived features that records left out, and report those that they contradict.

        `rows` holds the context too.
        """
        faults = []
        for index, formula in self.derived.items():
            name = self._names[index]
            given = rows[:, index]
            computed = formula(rows, rows)
            agrees = np.isnan(given) | np.isnan(computed) | np.isclose(given, computed, rtol=1e-5, atol=1e-6)
            for row in np.flatnonzero(~(agrees | self._trusts_given_values)).tolist():
                cause = f"{name} is {given[row]:.10g}, but {formula.text} gives {computed[row]:.10g}."
                faults.append(Fault(f"{cause} {_remedy(given[row], computed[row])}", row, name))
            is_undefined = np.isnan(given) & np.isnan(computed) & ~formula.lacks_a_value(rows)
            for row in np.flatnonzero(is_undefined & (not formula.handles_missing)).tolist():
                cause = f"{name} cannot be derived: {formula.text} has no value here, as when it divides by zero."
                faults.append(Fault(f"{cause} Give its value, or provide for that with NULLIF or CASE.", row, name))
            rows[:, index] = np.where(np.isnan(given), computed, given)
        return faults


def _read_rules(spec: Spec, features: Features, is_stored: bool) -> list[Formula]:
    rules = [_parse(text, features, is_stored) for text in spec.rules]
    if vague := [rule.text for rule in rules if not rule.is_condition]:
        raise InvalidSpec(f"A rule must be a condition, such as 'debt <= 10 * income': see {listing(vague)}.")
    return rules


def _read_knockouts(spec: Spec, features: Features, is_stored: bool) -> list[Formula]:
    knockouts = [_parse(knockout.when, features, is_stored) for knockout in spec.policy.knockouts]
    if vague := [knockout.text for knockout in knockouts if not knockout.is_condition]:
        raise InvalidSpec(
            f"A knock-out's `when` must be a condition, such as 'age < 18' or 'bankrupt = 1': see {listing(vague)}."
        )
    return knockouts


def _read_derived(spec: Spec, features: Features, is_stored: bool) -> dict[int, Formula]:
    """Return the formulas by feature, each after the ones that it reads."""
    derived = {features.position[name]: _parse(text, features, is_stored) for name, text in spec.derived.items()}
    if texts := [features.names[index] for index in derived if features[index].is_text]:
        raise InvalidSpec(f"{listing(texts)} is text, and an expression can only give a number.")
    if unclear := [features.names[index] for index in derived if features[index].has_ambiguous_codes]:
        raise InvalidSpec(f"{listing(unclear)} cannot be derived: a number could be a category's name or its code.")
    try:
        order = TopologicalSorter({index: formula.reads for index, formula in derived.items()}).static_order()
        return {index: derived[index] for index in order if index in derived}
    except CycleError as error:
        names = listing(dict.fromkeys(features.names[index] for index in error.args[1]))
        raise InvalidSpec(f"{names} cannot be derived from itself. Write original.NAME for its old value.") from None


def _remedy(given: float, computed: float) -> str:
    """A rounded value is refused, since advice worked out on the unrounded one could fail once it is rounded."""
    for decimals in range(7):
        if abs(given - computed) <= 0.50001 * 10.0**-decimals and given and np.isclose(given, round(given, decimals)):
            return (
                f"If the model takes it rounded, say so in the spec: ROUND(..., {decimals}), or ROUND_EVEN(..., "
                f"{decimals}) for pandas' and numpy's rounding. Otherwise correct it, or leave it out."
            )
    return "Correct it, or leave it out."


def _parse(text: str, features: Features, is_stored: bool) -> Formula:
    from onnxplain.engine.model.features.sql import Parser

    return Parser(text, features).formula(allow_chains=is_stored)
