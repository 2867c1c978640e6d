"""An estimate's details and flags, worked out when they are first read."""

from collections import UserDict, UserList
from collections.abc import Callable
from functools import cached_property

from onnxplain.engine.arrays import Floats
from onnxplain.engine.attribution.estimate import Flag


class DeferredDetails(UserDict[str, Floats]):
    def __init__(self, build: Callable[[], dict[str, Floats]]) -> None:
        self._build = build

    @cached_property
    def data(self) -> dict[str, Floats]:  # type: ignore[override]
        return self._build()


class DeferredFlags(UserList[Flag]):
    def __init__(self, build: Callable[[], list[Flag]]) -> None:
        self._build = build

    @cached_property
    def data(self) -> list[Flag]:  # type: ignore[override]
        return self._build()
