"""Verify a result. One of this version must equal its recomputation. One of another must still be true."""

from typing import Any

import orjson
from pydantic import ValidationError
from pydantic_core import to_json

from onnxplain.contract.attributions import AttributionOptions
from onnxplain.contract.base import parse
from onnxplain.contract.calls import CALL_FIELDS, CALLS, Call
from onnxplain.contract.history import as_made, predates_policy
from onnxplain.contract.results import PER_CALL_FIELDS
from onnxplain.contract.tasks import TASKS
from onnxplain.contract.verification import Claim, Difference, Verification
from onnxplain.contract.versions import ENGINE, LIBRARIES
from onnxplain.engine.arrays import Rows
from onnxplain.engine.attribution.task import Attributions
from onnxplain.engine.explainer import Explainer
from onnxplain.engine.task import Batch
from onnxplain.engine.verification.advice import AdviceCheck
from onnxplain.engine.verification.attributions import AttributionCheck
from onnxplain.engine.verification.findings import TOLERANCE, Findings, Json, differences, join
from onnxplain.engine.verification.former import as_black_box, before_policy
from onnxplain.engine.verification.reasons import ReasonCheck
from onnxplain.errors import InvalidRecords, InvalidRequest, listing

_MAX_DIFFERENCES = 100
_NOT_COMPUTED = {*PER_CALL_FIELDS, "row", "columns"}  # A job adds the last two.


def verify(explainer: Explainer, claim: Claim) -> Verification:
    provenance = claim.provenance
    if provenance.task not in CALLS:
        raise InvalidRequest(f"provenance.task must be one of {listing(CALLS)}. Send a result as it was returned.")
    claimed = claim.model_dump(exclude=_NOT_COMPUTED)
    if provenance.version == ENGINE:
        today = _as_json(_run(explainer, provenance.task, provenance.request))
        findings = Findings(provenance.task, list(differences(_comparable(claimed), today)), checked=["Every field."])
    else:
        findings = _check_afresh(explainer, provenance.task, claimed)
    versions = {"version": provenance.version, "libraries": provenance.libraries}
    changed = list(differences(versions, {"version": ENGINE, "libraries": LIBRARIES}))
    return Verification(
        matches=not findings.differences,
        tolerance=TOLERANCE,
        differences=findings.differences[:_MAX_DIFFERENCES],
        changed_versions=changed[:_MAX_DIFFERENCES],
        checked=list(dict.fromkeys(findings.checked)),
        not_checked=list(dict.fromkeys(findings.not_checked)),
    )


def _call(task: str, request: Json) -> Call:
    call = parse(CALLS[task], request)
    if len(call.records) != 1:
        raise InvalidRequest("provenance.request must hold one record. Send a result as it was returned.")
    return call


def _run(explainer: Explainer, task: str, request: Json) -> Batch[Any, Any]:
    call = _call(task, request)
    options = parse(TASKS[task].options, call.model_dump(exclude=CALL_FIELDS))
    return explainer.run(options, call.records)


def _as_json(batch: Batch[Any, Any]) -> Json:
    return _comparable(orjson.loads(to_json(batch[0])))


def _comparable(result: Json) -> Json:
    """Drop the versions and the per-call fields from a result, and from those within it, as a decision has."""
    kept = {name: part for name, part in result.items() if name not in PER_CALL_FIELDS}
    for name, part in kept.items():
        if isinstance(part, dict) and name == "provenance":
            kept[name] = {field: value for field, value in part.items() if field not in ("version", "libraries")}
        elif isinstance(part, dict) and "provenance" in part:
            kept[name] = _comparable(part)
    return kept


def _check_afresh(explainer: Explainer, task: str, claimed: Json) -> Findings:
    if malformed := _malformed(task, claimed):
        return Findings(task, malformed, not_checked=["Anything else, since this is not a whole result."])
    unread = explainer.model.encoder.ignored
    findings = Findings(
        task,
        checked=["The model, the request, the output, and any outcome and cut-off."],
        not_checked=["Wording, warnings, the work done, and fields that the result's version did not have."],
    )
    _check_unread(findings, task, claimed, unread)
    claimed = _without_unread(_comparable(claimed), unread)
    request = claimed["provenance"]["request"]
    encoded = explainer.read(_call(task, request).records)
    if encoded.faults:
        raise InvalidRecords(encoded.faults)
    original = encoded.context.beside(encoded.rows)
    is_early = predates_policy(task, request)
    if is_early:
        explainer = Explainer.of(before_policy(explainer.model, original))
    if task == "attributions":
        explainer = _as_attributed(explainer, claimed)
    batch = _run(explainer, task, as_made(task, request))
    today = _without_unread(_as_json(batch), unread)
    if isinstance(batch, Attributions):
        AttributionCheck(findings, batch).run("", claimed, today)
    elif task == "counterfactuals":
        AdviceCheck(findings, explainer.model, original, today, is_early).run("", claimed)
    elif task == "decisions":
        _check_decision(findings, explainer, original, claimed, today)
    else:
        findings.compare("", claimed, today)
    if "tier" not in claimed:  # Any version that read a spec's tiers gave one.
        findings.expect("tier", None, today.get("tier"))
    return findings


def _check_decision(findings: Findings, explainer: Explainer, original: Rows, claimed: Json, today: Json) -> None:
    is_early = predates_policy("decisions", claimed["provenance"]["request"])
    findings.compare("", claimed, today, apart=["reasons", "needs_review", "attribution", "counterfactual"])
    _check_attribution(findings, explainer, claimed["attribution"], today["attribution"])
    if claimed["attribution"]["baseline"]:
        ReasonCheck(findings, explainer.model.spec, claimed, today, is_early).run()
    if claimed["counterfactual"] and today["counterfactual"]:
        advice = AdviceCheck(findings, explainer.model, original, today["counterfactual"], is_early)
        advice.run("counterfactual", claimed["counterfactual"])
    else:
        findings.expect("counterfactual", claimed["counterfactual"], today["counterfactual"])


def _check_attribution(findings: Findings, explainer: Explainer, claimed: Json, today: Json) -> None:
    """Check the attributions behind a decision, on the scale that its version chose for them."""
    request = today["provenance"]["request"] | {"scale": claimed["output"]["scale"]}
    fields = {name: value for name, value in request.items() if name != "records"}
    batch = _as_attributed(explainer, claimed).run(parse(AttributionOptions, fields), request["records"])
    assert isinstance(batch, Attributions)
    recomputed = _without_unread(_as_json(batch), explainer.model.encoder.ignored)
    AttributionCheck(findings, batch).run("attribution", claimed, recomputed)


def _as_attributed(explainer: Explainer, claimed: Json) -> Explainer:
    """Shapley values from a black box are held to that method's errors, though the model may be read better today."""
    provenance = claimed["provenance"]
    is_shapley = (provenance.get("method") or {}).get("name") == "shapley"
    if is_shapley and provenance.get("algorithm") in ("sampling", "enumeration"):
        return Explainer.of(as_black_box(explainer.model))
    return explainer


def _malformed(task: str, claimed: Json) -> list[Difference]:
    """Name each required field that is absent, and each value of the wrong type."""
    try:
        TASKS[task].result.model_validate_json(to_json(claimed), strict=True, by_alias=True, by_name=False)
    except ValidationError as error:
        return [
            Difference(
                path="".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])[1:],
                claimed=None if fault["type"] == "missing" else fault["input"],
                recomputed=f"{fault['msg']}.",
            )
            for fault in error.errors()
        ]
    return []


def _check_unread(findings: Findings, task: str, claimed: Json, unread: list[str]) -> None:
    """The value that an attribution shows for an unread input is the record's."""
    record = _call(task, claimed["provenance"]["request"]).records[0]
    path = "attribution" if task == "decisions" else ""
    attribution = claimed["attribution"] if path else claimed
    for index, player in enumerate(attribution["attributions"] if task in ("attributions", "decisions") else []):
        if player["feature"] in unread:
            place = join(path, f"attributions[{index}].value")
            findings.expect(place, player.get("value"), record.get(player["feature"]))


def _without_unread(part: Any, unread: list[str], holder: str = "") -> Any:
    """Take the inputs that the output never reads out of requests. They were once features."""
    if isinstance(part, list):
        kept = [entry for entry in part if not (holder == "frozen" and entry in unread)]
        return [_without_unread(entry, unread, holder) for entry in kept]
    if isinstance(part, dict) and holder in ("records", "probe"):
        return {name: value for name, value in part.items() if name not in unread}
    if isinstance(part, dict):
        return {name: _without_unread(value, unread, name) for name, value in part.items()}
    return part
