"""Notice values of a kind that the background never holds, one feature at a time."""

import numpy as np

from onnxplain.contract.results import Notice
from onnxplain.engine.arrays import Floats, Rows
from onnxplain.engine.model.features.domains import Domain, Domains
from onnxplain.engine.model.features.features import Features


class Ranges:
    def __init__(self, features: Features, background: Rows | None) -> None:
        self._features = features
        seen = np.tile([[-np.inf], [np.inf], [np.nan]], len(features)) if background is None else background
        self._low = np.fmin.reduce(seen)
        self._high = np.fmax.reduce(seen)
        domains = []
        for feature, column, low, high in zip(features, seen.T, self._low, self._high, strict=True):
            present = column[~np.isnan(column)]
            members = np.unique(present).tolist() if feature.codes and background is not None else ()
            domains.append(Domain(low, high, len(present) < len(column), members=members))
        # It marks each cell that is beyond the background's range, or a category or gap that it never has.
        self.outside = Domains(domains).excludes

    def codes(self, rows: Rows) -> list[str]:
        """Return each row's warning code, or an empty string."""
        return list(np.array(["", "outside_data"], object).take(self.outside(rows).any(axis=1)))

    def warnings(self, row: Floats) -> list[Notice]:
        notices = []
        for index in self.outside(row[None]).nonzero()[1].tolist():
            feature = self._features[index]
            value = feature.value(row[index].item())
            if value is None:
                finding = "is missing, which it never is in the background"
            elif feature.codes or np.isnan(self._low[index]):
                finding = f"is {value!r}, which no background row is"
            else:
                finding = f"is {value}, outside the background's {self._low[index]:.10g} to {self._high[index]:.10g}"
            message = f"{feature.name} {finding}, so the model may be unreliable here."
            notices.append(Notice(code="outside_data", message=message, feature=feature.name))
        return notices
