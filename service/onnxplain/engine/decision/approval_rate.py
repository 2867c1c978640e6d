"""What a model's threshold and policy decide for its own background."""

import numpy as np

from onnxplain.contract.drafts import BackgroundOutcomes
from onnxplain.engine.decision.policy import judge
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.model import Model


def background_outcomes(model: Model) -> BackgroundOutcomes | None:
    """Rows in which every feature is missing get no decision, so they are not counted."""
    spec = model.spec
    if spec.decision is None or model.background is None:
        return None
    is_given = model.encoder.is_required[: len(model.features)]
    rows = model.background[~np.isnan(model.background[:, is_given]).all(axis=1)]
    if not len(rows):
        return None
    untested = [bool(knockout.reads_context) for knockout in model.formulas.knockouts]
    context = Context.missing(len(rows), len(spec.context))
    verdicts = judge(model, rows, context, model.decision_outputs(rows), skipped_knockouts=untested)
    approved = int(verdicts.approved.sum())
    referred = int(verdicts.referred.sum())
    return BackgroundOutcomes(
        rows=len(rows),
        outcomes={"approve": approved, "refer": referred, "decline": len(rows) - approved - referred},
        tiers={tier.name: verdicts.tiers.count(tier.name) for tier in spec.policy.tiers},
        knocked_out=int(verdicts.knocked_out.any(axis=1).sum()),
        untested_knockouts=[rule.code for rule, skip in zip(spec.policy.knockouts, untested, strict=True) if skip],
    )
