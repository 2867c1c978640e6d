"""Counterfactuals for a batch of records, as arrays, as a flat table and as results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from onnxplain.contract.base import Scale, Text, in_locale
from onnxplain.contract.columns import COST, OUTPUT, STATUS
from onnxplain.contract.counterfactuals import Change, Counterfactual, CounterfactualOptions, Option, Status
from onnxplain.contract.results import Notice, Quantity
from onnxplain.contract.spec import Cutoff
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.counterfactual.advice import Advice, VerifiedCandidate, advise
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model
from onnxplain.engine.task import Batch, merge_codes

_OPTION_COLUMNS = {"cost": pl.Float64, "output": pl.Float64, "in_support": pl.Boolean, "holds_if_exceeded": pl.Boolean}


@dataclass(eq=False, repr=False, kw_only=True)
class Counterfactuals(Batch[CounterfactualOptions, Counterfactual]):
    """`outputs`, `statuses` and `costs` have an entry for each record. A cost is the first option's, or NaN."""

    target: Cutoff
    scale: Scale
    outputs: Floats
    advice: list[Advice]
    statuses: list[Status]
    costs: Floats

    def result(self, index: int) -> Counterfactual:
        advice = self.advice[index]
        return Counterfactual(
            status=advice.status,
            lower_bound=advice.lower_bound,
            output=self._quantity(self.outputs[index]),
            target=self.target,
            options=[self._option(index, candidate) for candidate in advice.options],
            closest=advice.closest and self._option(index, advice.closest),
            warnings=self.warnings(index) + self.notices(index),
            provenance=self.provenance(index, model_rows=advice.model_rows, algorithm=advice.algorithm),
        )

    def columns(self) -> dict[str, Any]:
        warnings = [merge_codes(codes, self.notices(index)) for index, codes in enumerate(self.warning_codes())]
        return {OUTPUT: self.outputs, **self.advice_columns(), "warnings": warnings}

    def advice_columns(self) -> dict[str, pl.Series]:
        columns = {
            STATUS: pl.Series(self.statuses, dtype=pl.String),
            COST: pl.Series(self.costs, nan_to_null=True),
            "lower_bound": pl.Series([advice.lower_bound for advice in self.advice], dtype=pl.Float64),
        }
        for place in range(self.options.count):
            candidates = [advice.options[place] if place < len(advice.options) else None for advice in self.advice]
            columns |= self._option_columns(f"option.{place + 1}", candidates)
        return columns | self._option_columns("closest", [advice.closest for advice in self.advice])

    def notices(self, index: int) -> list[Notice]:
        """Return the warnings that come of the search."""
        advice = self.advice[index]
        notices = []
        if advice.closest and self.target.approves(advice.closest.output):
            message = "No option was found that reaches the margin, but `closest` passes the threshold itself."
            notices.append(Notice(code="margin_not_reached", message=message))
        if advice.solver_error:
            message = f"The solver stopped with an error ({advice.solver_error}), so the search ended without a proof."
            notices.append(Notice(code="solver_failed", message=message))
        return notices

    def _option_columns(self, name: str, candidates: list[VerifiedCandidate | None]) -> dict[str, pl.Series]:
        """`candidates` has an entry for each record."""
        changes = [each and self._shorthand(index, each) for index, each in enumerate(candidates)]
        columns = {f"{name}.changes": pl.Series(changes, dtype=pl.String)}
        for field, dtype in _OPTION_COLUMNS.items():
            columns[f"{name}.{field}"] = pl.Series([each and getattr(each, field) for each in candidates], dtype=dtype)
        return columns

    def _shorthand(self, index: int, candidate: VerifiedCandidate) -> str:
        return "; ".join(
            f"{change.feature}: {change.from_} -> {change.to}" + (" (derived)" if change.derived else "")
            for change in self._changes(index, candidate)
        )

    def _option(self, index: int, candidate: VerifiedCandidate) -> Option:
        return Option(
            changes=self._changes(index, candidate),
            cost=candidate.cost,
            output=self._quantity(candidate.output),
            in_support=candidate.in_support,
            holds_if_exceeded=candidate.holds_if_exceeded,
        )

    def _changes(self, index: int, candidate: VerifiedCandidate) -> list[Change]:
        """List what the applicant changes, and then what follows from it."""
        record = self.rows[index]
        changes = []
        for at in np.flatnonzero((candidate.row != record) & ~np.isnan(candidate.row)).tolist():
            feature = self.model.features[at]
            spec = self.model.spec.features[feature.name]
            changes.append(
                Change(
                    feature=feature.name,
                    label=self._localised(spec.label) or feature.name,
                    from_=self.context.written_in(index).get(feature.name, feature.value(record[at].item())),
                    to=feature.value(candidate.row[at].item()),
                    unit=self._localised(spec.unit),
                    takes=self._localised(spec.action.takes) if spec.action else None,
                    derived=spec.action is None,
                )
            )
        return sorted(changes, key=lambda change: change.derived)

    def _localised(self, text: Text | None) -> str | None:
        return in_locale(text, self.options.locale) if text else None

    def _quantity(self, output: float) -> Quantity:
        return Quantity(value=output, scale=self.scale, unit=self.unit(self.scale, self.options.class_))


def find_counterfactuals(model: Model, options: CounterfactualOptions, rows: Rows, context: Context) -> Counterfactuals:
    assert options.target
    outputs = model.function(model.decision_scale, options.class_).outputs(rows)
    advice = [
        advise(model, options, options.target, original, output)
        for original, output in zip(context.beside(rows), outputs, strict=True)
    ]
    return Counterfactuals(
        model=model,
        options=options,
        rows=rows,
        context=context,
        target=options.target,
        scale=model.decision_scale,
        outputs=outputs,
        advice=advice,
        statuses=[each.status for each in advice],
        costs=np.array([each.options[0].cost if each.options else np.nan for each in advice]),
    )
