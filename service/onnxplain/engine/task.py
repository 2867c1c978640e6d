"""The answers for several records, held as arrays. Result objects and their text are built only when asked for."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np

from onnxplain.contract.base import Label, Scale
from onnxplain.contract.options import Options
from onnxplain.contract.results import Notice, Provenance, Result
from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.features.ranges import Ranges
from onnxplain.engine.model.model import Model
from onnxplain.engine.provenance import build_provenance
from onnxplain.present.alt_text import alt_text
from onnxplain.present.units import output_unit


@dataclass(eq=False, repr=False, kw_only=True)
class Batch[AnyOptions: Options, AnyResult: Result](Sequence[AnyResult]):
    """What a task's function returns. A subclass holds the numbers, and presents them in `result` and `columns`."""

    model: Model
    options: AnyOptions  # resolved
    rows: Rows  # valid
    context: Context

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
        result.alt_text = alt_text(result, self.model.spec, self.options.locale)
        return result

    def unit(self, scale: Scale, label: Label | None) -> str:
        return output_unit(self.model.spec.output, scale, label, self.options.locale)

    @property
    def ranges(self) -> Ranges:
        return self.model.ranges

    def warnings(self, index: int) -> list[Notice]:
        """Return the warnings that a record gets whatever the task."""
        unseen = {
            name: value
            for name, value in self.context.written_in(index).items()
            if name in self.model.features.position
        }
        notices = [notice for notice in self.ranges.warnings(self.rows[index]) if notice.feature not in unseen]
        for name, value in unseen.items():
            message = f"{name} is {repr(value)[:80]}, a category that the model never saw. It is scored as unknown."
            notices.append(Notice(code="unknown_category", message=message, feature=name))
        return notices

    def warning_codes(self) -> list[str]:
        """Return the codes of each record's `warnings`, as the cells of a table's column."""
        unseen = self.context.unseen(self.model.features)
        is_outside = (self.ranges.outside(self.rows) & ~unseen).any(axis=1)
        cells = np.array(["", "outside_data", "unknown_category", "outside_data unknown_category"], object)
        return list(cells.take(is_outside + 2 * unseen.any(axis=1)))

    def provenance(
        self,
        index: int,
        *,
        model_rows: int,
        method: dict[str, Any] | None = None,
        algorithm: str | None = None,
        seed: int | None = None,
    ) -> Provenance:
        """Return one record's provenance, whose request asks for that record alone."""
        request = self._request | {"records": [self.model.encoder.record(self.rows, self.context, index)]}
        for name in self.options.per_record:
            if request[name] is not None:
                request[name] = [request[name][index]]
        return build_provenance(
            self.model.info,
            self.options,
            model_rows=model_rows,
            method=method,
            algorithm=algorithm,
            seed=seed,
            request=request,
        )

    @cached_property
    def _request(self) -> dict[str, Any]:
        return self.options.model_dump(mode="json")


def merge_codes(codes: str, notices: Iterable[Notice]) -> str:
    """Add the codes of some warnings to a cell of a table's `warnings` column, each code once."""
    return " ".join(dict.fromkeys([*codes.split(), *(notice.code for notice in notices)]))
