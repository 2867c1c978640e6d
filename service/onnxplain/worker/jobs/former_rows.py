"""The JSON rows of a job that another version ran, and of which only the flat table was kept."""

import itertools
from collections.abc import Mapping
from typing import Any

import orjson
import polars as pl
from polars.testing import assert_frame_equal

from onnxplain.contract.base import Locale, Text, in_locale
from onnxplain.contract.columns import ERROR, OUTCOME, OUTPUT, REASON_CODE, REASON_TEXT, STATUS, reason_column
from onnxplain.contract.history import came_later, kind_of, predates_policy
from onnxplain.contract.spec import Cutoff, Spec
from onnxplain.contract.stored_jobs import Manifest
from onnxplain.contract.tasks import TASKS
from onnxplain.engine.table_run import TableResults
from onnxplain.engine.verification.findings import Json
from onnxplain.engine.verification.former import plain_code
from onnxplain.errors import Conflict
from onnxplain.present.alt_text import alt_text

# The columns of reasons and advice, which each version chooses in its own way.
_CHOSEN = ("reason.", "option.", "closest.", STATUS, "cost", "lower_bound")


def former_lines(manifest: Manifest, stored: pl.DataFrame, results: TableResults) -> list[bytes]:
    """Return rows that say what the stored table says. `results` holds the same rows, computed again."""
    task = manifest.request["task"]
    is_early = predates_policy(task, manifest.request)
    _check_unchanged(stored.select(_settled_columns(stored, is_early)), results.frame())
    spec = results.batch.model.spec
    locale = results.batch.options.locale
    lines = []
    for line, cells in zip(results.lines(), stored.iter_rows(named=True), strict=True):
        row = orjson.loads(line)
        if is_early and ERROR not in row:
            _restore(row, cells, spec, locale)
            for part, kind in ((row.get("counterfactual"), "counterfactuals"), (row, task)):
                if part:
                    part["alt_text"] = alt_text(TASKS[kind].result.model_validate(part), spec, locale)
            row = _without_later_fields(row, kind_of(task))
        _stamp(row, manifest.versions)
        lines.append(orjson.dumps(row))
    return lines


def _settled_columns(stored: pl.DataFrame, is_early: bool) -> list[pl.Expr]:
    """Select the numbers, codes and changes that must come out as they did."""
    return [
        pl.nth(index)
        for index, (name, kind) in enumerate(stored.schema.items())
        if kind.is_numeric() or name in (OUTCOME, STATUS) or name.endswith((f".{REASON_CODE}", ".changes"))
        if not (is_early and name.startswith(_CHOSEN))
    ]


def _check_unchanged(then: pl.DataFrame, now: pl.DataFrame) -> None:
    names = [name for name in then.columns if name in now]
    stored = pl.DataFrame([then[name] for name in names])
    computed = pl.DataFrame([now[name] for name in names])
    try:
        assert_frame_equal(stored, computed, check_dtypes=False, abs_tol=1e-5)
    except AssertionError:
        raise Conflict(
            "This version computes other results than the one that ran the job, so it cannot put them into words. "
            "Read them as `csv` or `parquet`, or send the job again.",
            code="version_changed",
        ) from None


def _restore(row: Json, cells: Json, spec: Spec, locale: Locale) -> None:
    """Put the stored reasons, advice and warnings in the place of today's."""
    if advice := row.get("counterfactual", row):
        names = [f"option.{place + 1}" for place in range(advice["provenance"]["request"]["count"])]
        options = [_option(name, advice, cells, spec, locale) for name in names]
        advice["options"] = [option for option in options if option]
        advice["closest"] = _option("closest", advice, cells, spec, locale)
        advice["status"] = cells[STATUS]
        advice["lower_bound"] = cells["lower_bound"]
        advice["warnings"] = _warnings(advice["warnings"], cells)
    if "reasons" in row:
        row.update(reasons=_reasons(row, cells, spec), needs_review=cells["needs_review"], review=[])
        row["warnings"] = _warnings(row["warnings"], cells)


def _option(name: str, advice: Json, cells: Json, spec: Spec, locale: Locale) -> Json | None:
    changes = cells[f"{name}.changes"]
    if not changes:
        return None
    record = advice["provenance"]["request"]["records"][0]
    return {
        "changes": [_change(text, record, spec, locale) for text in _split(changes, record)],
        "cost": cells[f"{name}.cost"],
        "output": advice[OUTPUT] | {"value": cells[f"{name}.output"]},
        "in_support": cells[f"{name}.in_support"],
        "holds_if_exceeded": cells[f"{name}.holds_if_exceeded"],
    }


def _warnings(today: list[Json], cells: Json) -> list[Json]:
    codes = (cells["warnings"] or "").split()
    kept = [notice for notice in today if notice["code"] in codes]
    message = "The version that ran the job gave this warning."
    worded = {notice["code"] for notice in kept}
    return kept + [{"code": code, "message": message, "feature": None} for code in codes if code not in worded]


def _split(changes: str, record: Json) -> list[str]:
    """Cut `debt: 900 -> 400; use: 70 -> 30` into its changes. A name or a category may itself hold a semicolon."""
    starts = sorted(at for name, value in record.items() if (at := f"; {changes}".find(f"; {name}: {value} -> ")) >= 0)
    return [changes[start : stop - 2] for start, stop in itertools.pairwise([*starts, len(changes) + 2])]


def _change(text: str, record: Json, spec: Spec, locale: Locale) -> Json:
    def worded(words: Text | None) -> str | None:
        return in_locale(words, locale) if words else None

    name = next(name for name, value in record.items() if text.startswith(f"{name}: {value} -> "))
    feature = spec.features[name]
    value = text.removeprefix(f"{name}: {record[name]} -> ").removesuffix(" (derived)")
    return {
        "feature": name,
        "label": worded(feature.label),
        "from": record[name],
        "to": value if isinstance(record[name], str) else orjson.loads(value.lower()),
        "unit": worded(feature.unit),
        "takes": worded(feature.action.takes) if feature.action else None,
        "derived": feature.action is None,
    }


def _reasons(row: Json, cells: Json, spec: Spec) -> list[Json]:
    """The table does not name a reason's player, which is the one with its code and its value."""
    players = list(row["attribution"]["attributions"])
    toward_decline = -Cutoff(**row["cutoff"]).sign
    reasons = []
    for rank in itertools.count(1):
        code = cells.get(reason_column(rank, REASON_CODE))
        if code is None:
            break
        push = cells[reason_column(rank, "attribution")]
        coded = [player for player in players if plain_code(spec, player["feature"]) == code]
        player = min(coded, key=lambda player: abs(toward_decline * player["attribution"] - push))
        players.remove(player)
        features = player["features"] or [player["feature"]]
        near_tie = cells[reason_column(rank, "near_tie")]
        reason = {
            "code": code,
            "text": cells[reason_column(rank, REASON_TEXT)],
            "features": features,
            "attribution": push,
            "near_tie": near_tie,
            # The table does not keep it. An estimate that is a near tie may have been in doubt.
            "in_doubt": near_tie and not row["attribution"]["exact"],
            "protected": any(spec.features[name].protected for name in features if name in spec.features),
        }
        reasons.append(reason)
    return reasons


def _without_later_fields(part: Any, holder: str) -> Any:
    if isinstance(part, list):
        return [_without_later_fields(entry, holder) for entry in part]
    if isinstance(part, dict):
        return {
            name: _without_later_fields(value, name) for name, value in part.items() if not came_later(holder, name)
        }
    return part


def _stamp(result: Json, versions: Mapping[str, str]) -> None:
    """Name the versions that ran the job, in a result and in those within it."""
    if provenance := result.get("provenance"):
        libraries = dict(versions)
        provenance.update(version=libraries.pop("onnxplain"), libraries=libraries)
        for name in ("attribution", "counterfactual"):
            _stamp(result.get(name) or {}, versions)
