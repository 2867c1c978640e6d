"""Verification: a result beside what the model gives now."""

from typing import Any

from pydantic import ConfigDict, Field

from onnxplain.contract.base import Output
from onnxplain.contract.results import Provenance


class Claim(Output):
    """A result of any kind, as it was returned."""

    model_config = ConfigDict(extra="allow")

    provenance: Provenance


class Difference(Output):
    path: str = Field(description="Where in the result, such as `attributions[0].attribution`.")
    claimed: Any
    recomputed: Any = Field(description="The true value or, where there is no single one, what must hold.")


class Tolerance(Output):
    """Two numbers agree within `absolute` plus `relative` times the recomputed one. All else must be equal."""

    # Another processor may add a graph's float32 terms in another order.
    absolute: float = 1e-5
    relative: float = 1e-6


class Verification(Output):
    matches: bool
    tolerance: Tolerance
    differences: list[Difference] = Field(description="The first hundred.")
    changed_versions: list[Difference] = Field(description="Of the engine and its libraries. No mismatch in itself.")
    checked: list[str] = Field(description="What was checked, in sentences.")
    not_checked: list[str] = Field(description="What was not, in a result of another version.")
