"""The batch that a task computes in this process: arrays, from which results are built when they are asked for."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic_core import to_json

from onnxplain.contract.base import Label, Scale
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.options import Options
from onnxplain.contract.results import Notice, Provenance, Result
from onnxplain.engine.arrays import Rows
from onnxplain.engine.model.features.context import Context
from onnxplain.engine.model.features.ranges import Ranges
from onnxplain.engine.model.model import Model
from onnxplain.engine.provenance import build_provenance
from onnxplain.present.alt_text import alt_text
from onnxplain.present.units import output_unit
from onnxplain.python import batches
from onnxplain.python.batches.received import received


@dataclass(eq=False, repr=False, kw_only=True)
class Batch[AnyOptions: Options, AnyResult: Result](batches.Batch[AnyOptions, AnyResult]):
    """What a task's function returns. A subclass holds the numbers, and presents them in `result`."""

    model: Model
    options: AnyOptions  # resolved
    rows: Rows  # valid
    context: Context

    @abstractmethod
    def result(self, index: int) -> AnyResult:
        """Build one record's result, but for its alt text."""

    @property
    def info(self) -> ModelInfo:
        return self.model.info

    def __len__(self) -> int:
        return len(self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the model behind, and go as a service would send the results."""
        return received, (self.info, self.options, list(map(to_json, self)), self.records_index)

    def worded_result(self, index: int) -> AnyResult:
        result = self.result(index)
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

    def warning_column(self) -> list[str]:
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
