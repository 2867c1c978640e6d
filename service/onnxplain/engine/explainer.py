"""The one Python entry point, used by workers, the command line and notebooks."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, Never, Self, cast

import numpy as np
import onnx
import polars as pl
from numpy.typing import ArrayLike

from onnxplain.contract.attributions import AttributionOptions, BaselineChoice
from onnxplain.contract.base import Label, Locale, Scale, Value, parse
from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.methods import Method, Shapley
from onnxplain.contract.offers import OfferOptions
from onnxplain.contract.options import Options
from onnxplain.contract.predictions import PredictionOptions
from onnxplain.contract.spec import Cutoff, Spec
from onnxplain.engine import python_inputs
from onnxplain.engine.arrays import Rows
from onnxplain.engine.attribution.task import Attributions, attribute
from onnxplain.engine.background.baselines import sound_baseline_rows
from onnxplain.engine.counterfactual.task import Counterfactuals, find_counterfactuals
from onnxplain.engine.decision.task import Decisions, decide
from onnxplain.engine.decision.wording import unworded_sides
from onnxplain.engine.model.features.columns import settled
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.features.encoder import Encoded, Encoder
from onnxplain.engine.model.load import load_model
from onnxplain.engine.model.model import Model
from onnxplain.engine.offers.task import Offers, find_offers
from onnxplain.engine.prediction import Predictions, predict
from onnxplain.engine.task import Batch
from onnxplain.errors import Fault, InvalidRecords, InvalidRequest
from onnxplain.tables import DecimalMark, Source, few_records, read_table

File = str | os.PathLike[str] | bytes | IO[Any]
# One record, a list of them, an array of rows, or a table: a data frame, a path or a file's bytes.
Records = Mapping[str, Any] | Iterable[Any] | pl.LazyFrame | Source

_SHAPLEY = Shapley()

# Each task is a function of a model, the task's resolved options, valid rows and their context.
_TASKS: dict[str, Callable[[Model, Any, Rows, Context], Batch[Any, Any]]] = {
    PredictionOptions.task: predict,
    AttributionOptions.task: attribute,
    CounterfactualOptions.task: find_counterfactuals,
    DecisionOptions.task: decide,
    OfferOptions.task: find_offers,
}


class Explainer:
    """An ONNX model with its background and spec. Loading runs every check that an upload gets.

    It keeps what it has worked out between calls, so give each thread its own.

    Parameters
    ----------
    model : path, bytes, open file or onnx.ModelProto
        The graph to explain.
    background : table of shape (n_rows, n_features), optional
        Rows like those that the model is used on. Baselines, costs and "outside the data" come from it.
    spec : path, bytes, JSON text or dict, optional
        What the graph does not say: labels, the threshold, and what an applicant can change.
    weights : dict of bytes, optional
        External data files by name. For a model given as a path, they are read from beside it.
    check : table of shape (n_rows, n_features + 1), optional
        Records with the training library's own `prediction`, which the graph must reproduce.

    Attributes
    ----------
    info : ModelInfo
        The model's features, classes, scales, methods and warnings.

    Examples
    --------
    >>> from onnxplain import Explainer, demo
    >>> explainer = Explainer(*demo.build())
    >>> explainer.info.structure
    'trees'
    """

    def __init__(
        self,
        model: File | onnx.ModelProto,
        background: Records | None = None,
        spec: File | Mapping[str, Any] | Spec | None = None,
        *,
        weights: Mapping[str, bytes] | None = None,
        check: Records | None = None,
    ) -> None:
        file, weights = python_inputs.model_files(model, weights)
        parsed = python_inputs.as_spec(spec)
        background_table = python_inputs.as_background(background, file, weights, parsed)
        check_table = None if check is None else python_inputs.as_named_table(check, "check file")
        self.model = load_model(file, weights, parsed, background_table, check_table)
        self.model.info.warnings += unworded_sides(self.model)
        self.info = self.model.info

    @classmethod
    def of(cls, model: Model) -> Self:
        """Wrap a model that is loaded already."""
        explainer = cls.__new__(cls)
        explainer.model = model
        explainer.info = model.info
        return explainer

    def predict(
        self,
        records: Records,
        *,
        scale: Scale | None = None,
        class_: Label | None = None,
        locale: Locale = "en",
        decimal_mark: DecimalMark | None = None,
        **unknown: Never,
    ) -> Predictions:
        """Return the model's output for each record, and its outcome where the spec has a threshold.

        Parameters
        ----------
        records : record, list of records, table, or array of shape (n_records, n_features)
            A table is a data frame, or a file's path or bytes.
        scale : {"probability", "logit", "score", "raw"}, optional
            One of `info.scales`. By default the probability, or the score of a model that has none.
        class_ : bool, int or str, optional
            The class whose output is given. By default the spec's.
        locale : str
            The language of labels, units and alt text: "en", "zh", "es" or a tag that the spec uses.
        decimal_mark : {".", ","}, optional
            Needed only where a file's numbers, such as 1.234, can be read both ways.

        Returns
        -------
        Predictions
            A sequence of one result for each record. `outputs` and `approved` have shape (n_records,), and
            `approved` is None without a threshold.

        Examples
        --------
        >>> from onnxplain import Explainer, demo
        >>> explainer = Explainer(*demo.build())
        >>> explainer.predict(demo.APPLICANT)[0].decision
        'decline'
        """
        keywords = {
            "scale": scale,
            "class_": class_,
            "locale": locale,
        }
        options = self._parse(PredictionOptions, keywords, unknown)
        return cast(Predictions, self.run(options, records, decimal_mark))

    def attribute(
        self,
        records: Records,
        *,
        method: Method | Mapping[str, Any] = _SHAPLEY,
        scale: Scale | None = None,
        class_: Label | None = None,
        labels: ArrayLike | None = None,
        baseline: BaselineChoice | Records = "background",
        compare_baselines: Sequence[BaselineChoice | Records] = (),
        grouped: bool = False,
        seed: int = 0,
        locale: Locale = "en",
        decimal_mark: DecimalMark | None = None,
        **unknown: Never,
    ) -> Attributions:
        """Attribute each record's output to its features.

        By default the values are interventional Shapley values. They are exact on the scales in
        `info.exact_scales`. Elsewhere they are exact if the budget allows, and otherwise have standard errors.

        Parameters
        ----------
        records : record, list of records, table, or array of shape (n_records, n_features)
            A table is a data frame, or a file's path or bytes.
        method : dict
            A name from `info.methods` with that method's options, such as {"name": "occlusion"}.
        scale : {"logit", "probability", "score", "raw", "loss"}, optional
            The output to explain. By default the first of `info.scales`.
        class_ : bool, int or str, optional
            The class whose output is explained. By default the spec's.
        labels : array-like of shape (n_records,), optional
            Each record's true class or value. It goes with the scale "loss".
        baseline : {"background", "approved", "near_cutoff", "median"} or table
            The rows that a record is compared with.
        compare_baselines : list
            Further baselines, whose values are set beside those from `baseline`.
        grouped : bool
            Make each of the spec's groups one player. Otherwise each feature is a player.
        seed : int
            For values that are sampled. The same seed gives the same result.
        locale : str
            The language of labels, units and alt text: "en", "zh", "es" or a tag that the spec uses.
        decimal_mark : {".", ","}, optional
            Needed only where a file's numbers, such as 1.234, can be read both ways.

        Returns
        -------
        Attributions
            A sequence of one result for each record. `values` and `std_errors` have shape (n_records, n_players),
            in the order of `players`. `outputs`, `baseline_values`, `residuals` and `exact` have shape (n_records,).

        References
        ----------
        docs/algorithms.md gives each method's formula, a worked example and its sources.

        Examples
        --------
        >>> from onnxplain import Explainer, demo
        >>> explainer = Explainer(*demo.build())
        >>> batch = explainer.attribute(demo.APPLICANT)
        >>> batch.values.shape
        (1, 11)
        >>> batch[0].exact
        True
        """
        keywords = {
            "method": method,
            "scale": scale,
            "class_": class_,
            "labels": labels,
            "baseline": baseline,
            "compare_baselines": compare_baselines,
            "grouped": grouped,
            "seed": seed,
            "locale": locale,
        }
        options = self._parse(AttributionOptions, keywords, unknown)
        return cast(Attributions, self.run(options, records, decimal_mark))

    def counterfactuals(
        self,
        records: Records,
        *,
        count: int = 3,
        max_changes: int = 3,
        target: Cutoff | Mapping[str, Any] | None = None,
        frozen: Sequence[str] = (),
        only: Sequence[str] | None = None,
        robust: bool = False,
        within_support: bool = False,
        class_: Label | None = None,
        locale: Locale = "en",
        decimal_mark: DecimalMark | None = None,
        **unknown: Never,
    ) -> Counterfactuals:
        """Find the cheapest changes, among those that the spec allows, that bring each record to a target.

        Parameters
        ----------
        records : record, list of records, table, or array of shape (n_records, n_features)
            A table is a data frame, or a file's path or bytes.
        count : int
            The most options to give for one record.
        max_changes : int
            The most features that one option changes.
        target : dict, optional
            The rule to meet, such as {"approve_if": "<", "threshold": 0.3}. By default the spec's `decision`.
        frozen : list of str
            Features that these applicants cannot change.
        only : list of str, optional
            The features that may change. By default, all that have an action.
        robust : bool
            Give only options that still pass if the applicant goes further the same way.
        within_support : bool
            Rule out options that are outside the data, and further out than the record.
        class_ : bool, int or str, optional
            The class whose probability `target` is about. By default the spec's.
        locale : str
            The language of labels, units and alt text: "en", "zh", "es" or a tag that the spec uses.
        decimal_mark : {".", ","}, optional
            Needed only where a file's numbers, such as 1.234, can be read both ways.

        Returns
        -------
        Counterfactuals
            A sequence of one result for each record. `outputs`, `statuses` and `costs` have n_records entries.
            A cost is the first option's, or NaN. Only the status "optimal" says that it is proved cheapest.

        References
        ----------
        docs/algorithms.md gives the searches, and why their bounds hold.

        Examples
        --------
        >>> from onnxplain import Explainer, demo
        >>> explainer = Explainer(*demo.build())
        >>> explainer.counterfactuals(demo.APPLICANT, count=1).statuses
        ['optimal']
        """
        keywords = {
            "count": count,
            "max_changes": max_changes,
            "target": target,
            "frozen": frozen,
            "only": only,
            "robust": robust,
            "within_support": within_support,
            "class_": class_,
            "locale": locale,
        }
        options = self._parse(CounterfactualOptions, keywords, unknown)
        return cast(Counterfactuals, self.run(options, records, decimal_mark))

    def decide(
        self,
        records: Records,
        *,
        baseline: BaselineChoice | Records = "near_cutoff",
        count: int = 3,
        max_changes: int = 3,
        target: Cutoff | Mapping[str, Any] | None = None,
        frozen: Sequence[str] = (),
        only: Sequence[str] | None = None,
        robust: bool = True,
        within_support: bool = True,
        scores: ArrayLike | None = None,
        seed: int = 0,
        locale: Locale = "en",
        decimal_mark: DecimalMark | None = None,
        **unknown: Never,
    ) -> Decisions:
        """Return each record's outcome and, for a decline, its principal reasons and the ways forward.

        The reasons are the features, or the spec's groups, with the most adverse Shapley values.

        Parameters
        ----------
        records : record, list of records, table, or array of shape (n_records, n_features)
            A table is a data frame, or a file's path or bytes.
        baseline : {"near_cutoff", "approved", "background", "median"} or table
            Whom the reasons compare an applicant with.
        count : int
            The most ways forward. 0 gives reasons alone.
        max_changes : int
            The most features that one option changes.
        target : dict, optional
            The rule to meet, such as {"approve_if": "<", "threshold": 0.3}. By default the spec's `decision`.
        frozen : list of str
            Features that these applicants cannot change.
        only : list of str, optional
            The features that may change. By default, all that have an action.
        robust : bool
            Give only options that still pass if the applicant goes further the same way.
        within_support : bool
            Rule out options that are outside the data, and further out than the record.
        scores : array-like of shape (n_records,), optional
            The probability or score that each record was decided on. The call fails if the model disagrees.
        seed : int
            For values that are sampled. The same seed gives the same result.
        locale : str
            The language of labels, units and alt text: "en", "zh", "es" or a tag that the spec uses.
        decimal_mark : {".", ","}, optional
            Needed only where a file's numbers, such as 1.234, can be read both ways.

        Returns
        -------
        Decisions
            A sequence of one result for each record. `outputs`, `approved` and `needs_review` have shape
            (n_records,).

        References
        ----------
        docs/decisions.md, and docs/algorithms.md on adverse action reasons.

        Examples
        --------
        >>> from onnxplain import Explainer, demo
        >>> explainer = Explainer(*demo.build())
        >>> decision = explainer.decide(demo.APPLICANT, count=0)[0]
        >>> decision.reasons[0].text
        'Credit card balances are high for their limits'
        """
        keywords = {
            "baseline": baseline,
            "count": count,
            "max_changes": max_changes,
            "target": target,
            "frozen": frozen,
            "only": only,
            "robust": robust,
            "within_support": within_support,
            "scores": scores,
            "seed": seed,
            "locale": locale,
        }
        options = self._parse(DecisionOptions, keywords, unknown)
        return cast(Decisions, self.run(options, records, decimal_mark))

    def offers(
        self,
        records: Records,
        *,
        maximise: str,
        over: Mapping[str, Sequence[Value] | ArrayLike] | None = None,
        locale: Locale = "en",
        decimal_mark: DecimalMark | None = None,
        **unknown: Never,
    ) -> Offers:
        """Find the largest value of one feature that would be approved, for declined and approved records alike.

        It is the largest multiple of the feature's step, between its `min` and `max`, that meets the threshold,
        makes no knock-out true and breaks no rule.

        Parameters
        ----------
        records : record, list of records, table, or array of shape (n_records, n_features)
            A table is a data frame, or a file's path or bytes.
        maximise : str
            A feature whose action has a step, such as the loan's amount.
        over : dict of lists, optional
            Values to try, by feature or context field, such as {"term": [36, 60]}. Each combination gets an offer.
        locale : {"en", "zh", "es"}
            The language of labels, units and alt text.
        decimal_mark : {".", ","}, optional
            Needed only where a file's numbers, such as 1.234, can be read both ways.

        Returns
        -------
        Offers
            A sequence of one result for each record. `values`, `offer_outputs`, `tiers`, `holds_below` and
            `needs_review` have shape (n_records, n_combinations), in the order of `combinations`. A value is NaN
            where there is no offer. `outputs` has shape (n_records,), for the records as they were sent.

        References
        ----------
        docs/offers.md gives the search and its limits.

        Examples
        --------
        >>> from onnxplain import Explainer, demo
        >>> explainer = Explainer(*demo.build())
        >>> batch = explainer.offers(demo.APPLICANT, maximise="loan_amount", over={"guarantor": ["no", "yes"]})
        >>> batch.values.shape
        (1, 2)
        """
        keywords = {
            "maximise": maximise,
            "over": {} if over is None else over,
            "locale": locale,
        }
        options = self._parse(OfferOptions, keywords, unknown)
        return cast(Offers, self.run(options, records, decimal_mark))

    def run(self, options: Options, records: Records, decimal_mark: DecimalMark | None = None) -> Batch[Any, Any]:
        """Do the task that `options` belongs to."""
        options = options.localise(self.info).resolve(self.info)
        encoded = self.read(records, decimal_mark)
        if encoded.faults:
            raise InvalidRecords(encoded.faults)
        return self.run_rows(options, encoded.rows, encoded.context)

    def run_rows(self, options: Options, rows: Rows, context: Context | None = None) -> Batch[Any, Any]:
        """Do a task on rows that `read` gave without a fault. `options` are resolved.

        Without `context`, each context field is missing.
        """
        context = context or Context.missing(len(rows), len(self.model.spec.context))
        for name in options.per_record:
            given = getattr(options, name)
            if given is not None and len(given) != len(rows):
                raise InvalidRequest(f"`{name}` needs one entry for each of the {len(rows)} records, not {len(given)}.")
        return _TASKS[options.task](self.model, options, rows, context)

    def encode(self, records: Records, decimal_mark: DecimalMark | None = None) -> tuple[Rows, list[Fault]]:
        """Return a row for every record, and the faults of those whose rows must not be used."""
        encoded = self.read(records, decimal_mark)
        return encoded.rows, encoded.faults

    def read(self, records: Records, decimal_mark: DecimalMark | None = None) -> Encoded:
        """Return what `encode` does, with each record's context."""
        return self._read(self.model.encoder, records, decimal_mark)

    def _read(self, encoder: Encoder, records: Records, decimal_mark: DecimalMark | None) -> Encoded:
        table = python_inputs.as_table(records, "table")
        if isinstance(table, np.ndarray):
            if python_inputs.holds_numbers(table):
                return encoder.from_array(table)
            records_by_name = python_inputs.named(table, encoder.fields.names)
            if table.dtype.kind == "O":
                return encoder.from_records(records_by_name)
            table = records_by_name  # numpy has turned its numbers into text, which a table reads back
        elif isinstance(table, list):
            return encoder.from_records(table)
        if few := few_records(table):  # a short cut, for a frame whose names and types are exactly right
            encoded = encoder.from_records(few)
            if not encoded.faults:
                return encoded
        table = read_table(table, expected=encoder.required)
        return encoder.from_table(settled(table, encoder.fields, self.model.background, decimal_mark))

    def _parse(self, kind: type[Options], keywords: dict[str, Any], unknown: Mapping[str, Any]) -> Options:
        """Validate a call's keywords. Unknown ones come here too, so that the error can offer the nearest name."""
        given = keywords | dict(unknown)
        if "class" in given and given.get("class_") is None:  # JSON's spelling, from an unpacked dictionary
            given.pop("class_", None)
        return parse(kind, python_inputs.as_options(given, self._baseline_records))

    def _baseline_records(self, baseline: Records) -> list[dict[str, Any]]:
        encoder = self.model.encoder.without_context
        encoded = self._read(encoder, baseline, None)
        rows = sound_baseline_rows(encoded)
        return [encoder.record(rows, encoded.context, index) for index in range(len(rows))]
