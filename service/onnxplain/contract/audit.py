"""The audit: whether a method's explanations of a model can be trusted on a data set."""

from typing import ClassVar, Literal, Self

from pydantic import Field

from onnxplain.contract import limits
from onnxplain.contract.attributions import AttributionOptions, BaselineChoice
from onnxplain.contract.base import Label, Output, Scale, Text
from onnxplain.contract.counterfactuals import CounterfactualOptions
from onnxplain.contract.methods import Method, Shapley
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.reports import ReportOptions, ReportResult
from onnxplain.contract.results import Notice, Provenance
from onnxplain.errors import NotApplicable

CheckName = Literal[
    "parameter_randomisation",
    "label_randomisation",
    "deletion",
    "insertion",
    "completeness",
    "surrogate_fit",
    "stability",
    "baseline_agreement",
    "background_agreement",
    "seed_agreement",
    "method_agreement",
    "counterfactual_validity",
    "counterfactual_coverage",
]
Status = Literal["pass", "fail", "not_run"]
Verdict = Literal["pass", "fail", "incomplete"]
Cause = Literal["scale", "baseline", "correlation", "numerical_error", "interaction", "unexplained"]


class AuditOptions(ReportOptions):
    task = "audit"
    title: ClassVar[Text] = {"en": "Faithfulness audit", "zh": "忠实度审计"}
    about: ClassVar[Text] = {
        "en": "Whether the explanations can be trusted on these rows: a report to print and sign.",
        "zh": "解释在这些行上是否可信：可打印并签字的报告。",
    }
    other_models = ("shuffled_label_model",)

    rows: int = Field(500, ge=2, le=limits.BACKGROUND_ROWS, description="A longer file is sampled down to this.")
    method: Method = Shapley()
    scale: Scale | None = None
    class_: Label | None = Field(None, alias="class")
    baseline: BaselineChoice = "background"
    grouped: bool = False
    counterfactuals: CounterfactualOptions = Field(CounterfactualOptions(), description="The advice to audit.")
    shuffled_label_model: str | None = Field(None, description="The id or name of a twin trained on shuffled labels.")
    skip: list[CheckName] = Field([], max_length=100, description="Checks to waive. They are reported as `not_run`.")
    limits: dict[CheckName, float] = Field({}, description="Limits to use in place of the defaults.")

    @property
    def attribution(self) -> AttributionOptions:
        """The request whose answers are audited."""
        shared = AttributionOptions.model_fields.keys() & AuditOptions.model_fields.keys()
        return AttributionOptions(**{name: getattr(self, name) for name in shared})

    def resolve(self, model: ModelInfo) -> Self:
        if self.scale == "loss":
            raise NotApplicable("An audit tests explanations of the model's output. Leave `scale` out.")
        resolved = self.attribution.resolve(model)
        by = self.by or None
        if by is None and self.label:
            by = "error_type"
        elif by is None and "probability" in model.scales:
            by = "predicted_class"
        return self.replace(scale=resolved.scale, class_=resolved.class_, by=by)


class WorstRecord(Output):
    row: int = Field(description="In the file, from 0.")
    figure: float


class Finding(Output):
    name: str
    status: Status
    rows: int = Field(description="The rows that the figure is taken over.")
    figure: float | None
    worst: list[WorstRecord] = Field(description="The worst first.")


class Check(Finding):
    name: CheckName
    measure: str = Field(description="What the figure is.")
    passes_if: Literal["<=", ">="]
    limit: float
    default_limit: float
    applies: bool = Field(description="False where this model or method gives the check nothing to test.")
    waived: bool
    note: str | None = Field(description="Why it was not run, or what it compared.")
    cause: Cause | None = Field(None, description="For a disagreement: what accounts for most of it.")
    evidence: dict[Cause, float] = Field({}, description="Each cause's share of the disagreement in the worst rows.")
    slices: list[Finding] = []


class Curves(Output):
    """The mean output as players are deleted from the records, or inserted into their replacements."""

    name: Literal["deletion", "insertion"]
    unit: str
    shares: list[float] = Field(description="Of the players, from 0 to 1.")
    by_attribution: list[float] = Field(description="The most positive attribution first.")
    at_random: list[float]


class AuditReport(ReportResult):
    task: Literal["audit"] = "audit"
    verdict: Verdict = Field(description="From each check's status over all the rows, whatever its slices show.")
    checks: list[Check]
    curves: list[Curves] = []
    rows: int
    rows_hash: str = Field(description="Of the audited rows' values.")
    baseline_hash: str | None
    shuffled_label_model_hash: str | None
    by: str | None = None
    caveat: str = Field(description="What a pass does not show.")
    warnings: list[Notice] = []
    provenance: Provenance
