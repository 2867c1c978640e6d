"""The calls that explain records, which an `Explainer` and a client's model share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, cast

from numpy.typing import ArrayLike

from onnxplain.contract.attributions import AttributionOptions, BaselineChoice
from onnxplain.contract.base import Label, Locale, Scale, Value
from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.decisions import DecisionOptions
from onnxplain.contract.methods import Method, Shapley
from onnxplain.contract.offers import OfferOptions
from onnxplain.contract.options import Options
from onnxplain.contract.predictions import PredictionOptions
from onnxplain.contract.spec import Cutoff
from onnxplain.python.batches import Attributions, Batch, Counterfactuals, Decisions, Offers, Predictions
from onnxplain.python.inputs import Records
from onnxplain.tables import DecimalMark

_SHAPLEY = Shapley()


class Calls[More](ABC):
    """`More` is the type of any further keywords. Unknown ones come too, so that an error can offer the nearest."""

    @abstractmethod
    def _call(
        self, kind: type[Options], records: Records, decimal_mark: DecimalMark | None, keywords: dict[str, Any]
    ) -> Batch[Any, Any]:
        """Do the task whose options are of this kind."""

    def predict(
        self,
        records: Records,
        *,
        scale: Scale | None = None,
        class_: Label | None = None,
        locale: Locale = "en",
        decimal_mark: DecimalMark | None = None,
        **more: More,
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
        keywords: dict[str, Any] = {
            "scale": scale,
            "class_": class_,
            "locale": locale,
        }
        return cast(Predictions, self._call(PredictionOptions, records, decimal_mark, keywords | more))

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
        **more: More,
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
        keywords: dict[str, Any] = {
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
        return cast(Attributions, self._call(AttributionOptions, records, decimal_mark, keywords | more))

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
        **more: More,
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
        keywords: dict[str, Any] = {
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
        return cast(Counterfactuals, self._call(CounterfactualOptions, records, decimal_mark, keywords | more))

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
        **more: More,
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
        keywords: dict[str, Any] = {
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
        return cast(Decisions, self._call(DecisionOptions, records, decimal_mark, keywords | more))

    def offers(
        self,
        records: Records,
        *,
        maximise: str,
        over: Mapping[str, Sequence[Value] | ArrayLike] | None = None,
        locale: Locale = "en",
        decimal_mark: DecimalMark | None = None,
        **more: More,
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
        keywords: dict[str, Any] = {
            "maximise": maximise,
            "over": {} if over is None else over,
            "locale": locale,
        }
        return cast(Offers, self._call(OfferOptions, records, decimal_mark, keywords | more))
