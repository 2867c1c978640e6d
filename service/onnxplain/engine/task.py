"""The answers for several records, held as arrays. Result objects and their text are built only when asked for."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

from onnxplain.contract import versions
from onnxplain.contract.base import Label, Scale
from onnxplain.contract.options import Options
from onnxplain.contract.results import Notice, Provenance, Result
from onnxplain.engine.arrays import Rows
from onnxplain.engine.background.ranges import Ranges
from onnxplain.engine.model.model import Model
from onnxplain.present.alt_text import alt_text
from onnxplain.present.units import output_unit

AnyOptions = TypeVar("AnyOptions", bound=Options)
AnyResult = TypeVar("AnyResult", bound=Result)


class Batch(Sequence[AnyResult], Generic[AnyOptions, AnyResult]):
    """A task subclasses this: it computes in `__init__`, and words the answers in `result` and `columns`."""

    def __init__(self, model: Model, options: AnyOptions, rows: Rows) -> None:
        """`options` are resolved, and `rows` are valid."""
        self.model, self.options, self.rows = model, options, rows

    @abstractmethod
    def result(self, index: int) -> AnyResult:
        """Build one record's result, but for its alt text."""

    @abstractmethod
    def columns(self) -> dict[str, Any]:
        """Return the answers as a flat table: an array or list for each column, whose names the options fix."""

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> AnyResult: ...
    @overload
    def __getitem__(self, index: slice) -> list[AnyResult]: ...
    def __getitem__(self, index: int | slice) -> AnyResult | list[AnyResult]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        result = self.result(range(len(self))[index])
        result.alt_text = alt_text(result, self.options.locale)
        return result

    def unit(self, scale: Scale, label: Label | None) -> str:
        return output_unit(self.model.spec.output, scale, label, self.options.locale)

    @cached_property
    def ranges(self) -> Ranges:
        return self.model.cached("ranges", lambda: Ranges(self.model.features, self.model.background))

    def warnings(self, index: int) -> list[Notice]:
        """Return the warnings that a record gets whatever the task."""
        return self.ranges.warnings(self.rows[index])

    def provenance(self, index: int, *, model_rows: int, **details: Any) -> Provenance:
        request = self._request | {"records": [self.model.features.record(self.rows[index])]}
        request |= {name: [request[name][index]] for name in self.options.per_record if request[name] is not None}
        return Provenance(
            task=self.options.task,
            model_id=self.model.info.id,
            model_hash=self.model.info.model_hash,
            model_rows=model_rows,
            version=versions.ENGINE,
            libraries=versions.LIBRARIES,
            request=request,
            **details,
        )

    @cached_property
    def _request(self) -> dict[str, Any]:
        return self.options.model_dump(mode="json")
