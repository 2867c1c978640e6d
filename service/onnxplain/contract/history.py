"""What results and requests of earlier versions held, and what they meant."""

from typing import Any

from onnxplain.contract.methods import SMOOTH_METHODS

# The fields that each part had from the start, by the name of what holds them: a field, or a kind of result.
# A result of another version may lack any other, so a new field is never listed here.
_RESULT = "row columns id cached reference retained_id alt_text warnings provenance output"
_ATTRIBUTION = f"{_RESULT} baseline attributions exact completeness_residual diagnostics interactions comparisons"
_ADVICE = f"{_RESULT} status lower_bound target options closest"
_OPTION = "changes cost output in_support holds_if_exceeded"
_CUTOFF = "approve_if threshold margin"
_ORIGINAL_FIELDS = {
    "attribution": _ATTRIBUTION,
    "attributions": "feature label features value value_unit attribution unit std_error details "
    "change rank rank_change",
    "baseline": "value kind rows hash source output_range",
    "changes": "feature label from to unit takes derived",
    "closest": _OPTION,
    "comparisons": "baseline attributions exact completeness_residual largest_change largest_rank_change leaders_kept",
    "counterfactual": _ADVICE,
    "cutoff": _CUTOFF,
    "decision": f"{_RESULT} outcome cutoff reasons needs_review baseline attribution counterfactual",
    "details": "numerical_error step probe noise outside_share",
    "diagnostics": "steps tolerance converged samples conditional_model neighbourhood fit_error fit_r2 outside_share",
    "interactions": "features value",
    "method": "name budget algorithm replacement interactions steps tolerance probe noise samples width",
    "offer": f"{_RESULT} feature label unit offers",
    "offers": "with with_text value value_text output tier holds_below needs_review review",
    "options": _OPTION,
    "output": "value scale unit",
    "prediction": f"{_RESULT} decision cutoff",
    "probe": "change actual linear",
    "provenance": "task model_id model_hash method algorithm seed model_rows version libraries request",
    "reasons": "code text features attribution near_tie in_doubt protected",
    "request": "records locale scale class method labels baseline compare_baselines grouped seed "
    "count max_changes target frozen within_support scores maximise over",
    "target": _CUTOFF,
}

# By task, what a request meant before an option existed, where that is not the option's default.
_FORMER_MEANINGS: dict[str, dict[str, Any]] = {"decisions": {"robust": False}}


def kind_of(task: str) -> str:
    """Name what a task gives: "decisions" gives a "decision"."""
    return task.removesuffix("s")


def came_later(holder: str, field: str) -> bool:
    """Say whether a field was added to a part of a result after that part's first release."""
    return holder in _ORIGINAL_FIELDS and field not in _ORIGINAL_FIELDS[holder].split()


def as_made(task: str, request: dict[str, Any]) -> dict[str, Any]:
    """Fill in the options that a resolved request lacks because they came later."""
    method = request.get("method")
    if isinstance(method, dict) and any(method.get("name") == name for name in SMOOTH_METHODS):
        request = request | {"method": {"differentiation": "finite_differences"} | method}
    return _FORMER_MEANINGS.get(task, {}) | request


def predates_policy(task: str, request: dict[str, Any]) -> bool:
    """Say whether a resolved request for advice or a decision was made before specs had a policy.

    Then a rule that the record broke was waived, no number was suspected of being a code, and each adverse
    player was a reason of its own, with no side.
    """
    return task in ("counterfactuals", "decisions") and "robust" not in request
