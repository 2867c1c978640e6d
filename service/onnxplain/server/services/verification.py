"""Recompute a result from its provenance, and name what differs."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

import orjson

from onnxplain.contract.base import parse
from onnxplain.contract.calls import CALLS
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.results import PER_CALL_FIELDS
from onnxplain.contract.verification import Claim, Difference, Tolerance, Verification
from onnxplain.errors import InvalidRequest, listing
from onnxplain.server.services.explanations import Explanations

_TOLERANCE = Tolerance()
_NOT_COMPUTED = {*PER_CALL_FIELDS, "row", "columns"}  # A job adds the last two.


async def verify(explanations: Explanations, model: ModelInfo, claim: Claim) -> Verification:
    if claim.provenance.task not in CALLS:
        raise InvalidRequest(f"provenance.task must be one of {listing(CALLS)}. Send a result as it was returned.")
    call = parse(CALLS[claim.provenance.task], claim.provenance.request)
    if len(call.records) != 1:
        raise InvalidRequest("provenance.request must hold one record. Send a result as it was returned.")
    recomputed = orjson.loads(await explanations.recompute(model, call))
    claimed = claim.model_dump(exclude=_NOT_COMPUTED)
    changed = list(islice(differences(_pop_versions(claimed), _pop_versions(recomputed)), 100))
    found = list(islice(differences(claimed, recomputed), 100))
    return Verification(matches=not found, tolerance=_TOLERANCE, differences=found, changed_versions=changed)


def _pop_versions(result: Any) -> dict[str, Any]:
    """Take the versions out of a result and out of those within it, as a decision has. Return its own."""
    if not isinstance(result, dict) or not isinstance(provenance := result.get("provenance"), dict):
        return {}
    for part in result.values():
        _pop_versions(part)
    return {name: provenance.pop(name, None) for name in ("version", "libraries")}


def differences(
    claimed: Any, recomputed: Any, path: str = "", absolute: float = _TOLERANCE.absolute
) -> Iterator[Difference]:
    """Compare two JSON values. An absent field is a null one."""
    if isinstance(claimed, dict) and isinstance(recomputed, dict):
        for name in recomputed | claimed:
            slack = _slack(recomputed) if name == "attribution" else absolute
            yield from differences(claimed.get(name), recomputed.get(name), f"{path}.{name}".removeprefix("."), slack)
    elif isinstance(claimed, list) and isinstance(recomputed, list):
        for at, (one, other) in enumerate(zip_longest(claimed, recomputed)):
            yield from differences(one, other, f"{path}[{at}]")
    elif not _agree(claimed, recomputed, absolute):
        yield Difference(path=path, claimed=claimed, recomputed=recomputed)


def _slack(player: dict[str, Any]) -> float:
    """A slope per dollar may be smaller than the absolute tolerance, so it is held to its own error."""
    details = player.get("details") or {}
    if details.get("step") is None:
        return _TOLERANCE.absolute
    return float(min(_TOLERANCE.absolute, 2 * (details["numerical_error"] or player["std_error"] or 0)))


def _agree(claimed: Any, recomputed: Any, absolute: float) -> bool:
    if type(claimed) in (int, float) and type(recomputed) is float:
        allowed = absolute + _TOLERANCE.relative * abs(recomputed)
        return bool(recomputed - allowed <= claimed <= recomputed + allowed)
    return bool(claimed == recomputed) and isinstance(claimed, bool) == isinstance(recomputed, bool)
