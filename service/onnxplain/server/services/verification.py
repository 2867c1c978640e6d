"""Find the call that gave a result, and name how the result differs from a recomputed one."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from onnxplain.contract.base import parse
from onnxplain.contract.calls import CALLS, Call
from onnxplain.contract.results import PER_CALL_FIELDS
from onnxplain.contract.verification import Claim, Difference, Tolerance, Verification
from onnxplain.errors import InvalidRequest, listing

_TOLERANCE = Tolerance()
_MAX_DIFFERENCES = 100
_NOT_COMPUTED = {*PER_CALL_FIELDS, "row", "columns"}  # A job adds the last two.


def original_call(claim: Claim) -> Call:
    if claim.provenance.task not in CALLS:
        raise InvalidRequest(f"provenance.task must be one of {listing(CALLS)}. Send a result as it was returned.")
    call = parse(CALLS[claim.provenance.task], claim.provenance.request)
    if len(call.records) != 1:
        raise InvalidRequest("provenance.request must hold one record. Send a result as it was returned.")
    return call


def compare(claim: Claim, recomputed: dict[str, Any]) -> Verification:
    claimed = claim.model_dump(exclude=_NOT_COMPUTED)
    changed = list(islice(differences(_pop_versions(claimed), _pop_versions(recomputed)), _MAX_DIFFERENCES))
    found = list(islice(differences(claimed, recomputed), _MAX_DIFFERENCES))
    return Verification(matches=not found, tolerance=_TOLERANCE, differences=found, changed_versions=changed)


def _pop_versions(result: Any) -> dict[str, Any]:
    """Take the versions out of a result and out of those within it, as a decision has. Return its own."""
    if not isinstance(result, dict) or not isinstance(result.get("provenance"), dict):
        return {}
    for part in result.values():
        _pop_versions(part)
    return {name: result["provenance"].pop(name, None) for name in ("version", "libraries")}


def differences(
    claimed: Any, recomputed: Any, path: str = "", absolute: float = _TOLERANCE.absolute
) -> Iterator[Difference]:
    """Compare two JSON values. An absent field is a null one."""
    if isinstance(claimed, dict) and isinstance(recomputed, dict):
        for name in recomputed | claimed:
            tolerance = _attribution_tolerance(recomputed) if name == "attribution" else absolute
            field_path = f"{path}.{name}".removeprefix(".")
            yield from differences(claimed.get(name), recomputed.get(name), field_path, tolerance)
    elif isinstance(claimed, list) and isinstance(recomputed, list):
        for index, (one, other) in enumerate(zip_longest(claimed, recomputed)):
            yield from differences(one, other, f"{path}[{index}]")
    elif not _agree(claimed, recomputed, absolute):
        yield Difference(path=path, claimed=claimed, recomputed=recomputed)


def _attribution_tolerance(player: dict[str, Any]) -> float:
    """A gradient per dollar may be smaller than the absolute tolerance, so it is held to its own error."""
    details = player.get("details") or {}
    if details.get("step") is None:
        return _TOLERANCE.absolute
    return float(min(_TOLERANCE.absolute, 2 * (details["numerical_error"] or player["std_error"] or 0)))


def _agree(claimed: Any, recomputed: Any, absolute: float) -> bool:
    if type(claimed) in (int, float) and type(recomputed) is float:
        allowed = absolute + _TOLERANCE.relative * abs(recomputed)
        return bool(recomputed - allowed <= claimed <= recomputed + allowed)
    return bool(claimed == recomputed) and isinstance(claimed, bool) == isinstance(recomputed, bool)
