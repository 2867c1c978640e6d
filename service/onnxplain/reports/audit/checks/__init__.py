"""Each check, with its limit and the experiment that measures it. docs/audit.md gives each limit's reason."""

from onnxplain.reports.audit.checks import agreement, completeness, curves, randomisation, recourse, stability

# In the report's order. A stored job's chunks follow this order too, so add a new experiment at the end.
EXPERIMENTS = (
    randomisation.PARAMETERS,
    randomisation.LABELS,
    curves.CURVES,
    completeness.SUM,
    completeness.FIT,
    stability.STABILITY,
    agreement.BASELINES,
    agreement.RESAMPLES,
    agreement.SEEDS,
    agreement.METHODS,
    recourse.RECOURSE,
)
