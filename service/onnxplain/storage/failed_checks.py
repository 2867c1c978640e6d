"""The checks that graphs have failed, a small file for each, so that replicas never overwrite one another.

`failed-checks/SUBJECT/SCOPE/ID.json` is a failure of a graph, or of one way to read it (`contract.checks.subjects`).
Its scope is everyone, or one name of the limited key that sent it.
A limited key cannot remove a failure that holds for everyone. When it passes, it leaves `ID.waived` in its own scopes.
"""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePosixPath

from pydantic import ValidationError

from onnxplain.contract.checks import Coverage, Failure
from onnxplain.logs import log
from onnxplain.storage.events import Limit
from onnxplain.storage.store import Store

_FOLDER = "failed-checks"
_EVERYONE = "everyone"


class _Stored(Failure):
    name: str | None  # that the upload asked for


@dataclass(frozen=True)
class _Entry:
    path: PurePosixPath
    failure: _Stored

    @property
    def scope(self) -> str:
        return self.path.parent.name


class FailedChecks:
    """Every method blocks, as the store's do."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def subjects(self) -> set[str]:
        """Return every subject that has a failure."""
        return {path.split("/")[1] for path in self._store.paths(_FOLDER)}

    def add(self, subject: str, failure: Failure, name: str | None, limit: Limit) -> None:
        stored = _Stored(**dict(failure), name=name)
        scopes = {_EVERYONE} if limit is None else set(map(_scope, limit))
        repeated = [entry for entry in self._entries(subject) if entry.scope in scopes and entry.failure == stored]
        content = stored.model_dump_json().encode()
        for scope in scopes:
            self._store.put(f"{_FOLDER}/{subject}/{scope}/{secrets.token_hex(16)}.json", content)
        self._remove(subject, repeated)

    def standing(self, subjects: list[str], names: Collection[str], limit: Limit) -> list[Failure]:
        """Return the subjects' failures that hold under some names, as a key may read them. The hardest is first."""
        scopes = set(map(_scope, names))
        failures: list[Failure] = []
        for entry in chain.from_iterable(map(self._entries, subjects)):
            if entry.scope == _EVERYONE:
                holds = limit is None or not self._is_waived(entry, scopes)
            else:
                holds = entry.scope in scopes
            if holds:
                is_own = limit is None or entry.failure.name in limit
                failures.append(entry.failure if is_own else _in_general_words(entry.failure))
        return sorted(failures, key=lambda one: (-len(one.needed.traits), -one.needed.rows, one.detail))

    def clear(self, subject: str, passed: Coverage, limit: Limit) -> None:
        """Drop the failures that a passing check outweighs, as far as its key reaches."""
        outweighed = [entry for entry in self._entries(subject) if passed.reaches(entry.failure.needed)]
        if limit is None:
            self._remove(subject, outweighed)
            return
        scopes = set(map(_scope, limit))
        self._remove(subject, [entry for entry in outweighed if entry.scope in scopes])
        for entry in outweighed:
            if entry.scope == _EVERYONE:
                for scope in scopes:
                    self._store.put(_waiver(entry, scope), b"")

    def _is_waived(self, entry: _Entry, scopes: set[str]) -> bool:
        return bool(scopes) and all(self._store.exists(_waiver(entry, scope)) for scope in scopes)

    def _entries(self, subject: str) -> list[_Entry]:
        entries = []
        for path in self._store.paths(f"{_FOLDER}/{subject}"):
            if path.endswith(".json") and (content := self._store.get(path)) is not None:
                try:
                    entries.append(_Entry(PurePosixPath(path), _Stored.model_validate_json(content)))
                except ValidationError:
                    log("failed_check_unreadable", "error", path=path)
        return entries

    def _remove(self, subject: str, entries: list[_Entry]) -> None:
        """Delete failures, with their waivers."""
        ids = {entry.path.stem for entry in entries}
        if ids:
            paths = self._store.paths(f"{_FOLDER}/{subject}")
            self._store.delete(*(path for path in paths if PurePosixPath(path).stem in ids))


def _scope(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


def _waiver(entry: _Entry, scope: str) -> str:
    return str(entry.path.parent.with_name(scope) / f"{entry.path.stem}.waived")


def _in_general_words(failure: Failure) -> Failure:
    """Leave out what came from another's files, such as their features' names."""
    return Failure(finding=failure.finding, detail=failure.finding, needed=failure.needed)
