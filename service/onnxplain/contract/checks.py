"""What is kept of a check file once it has run: counts and a cause, and never a row."""

import hashlib
import json
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from onnxplain.contract.base import Output
from onnxplain.contract.models import ModelInfo
from onnxplain.contract.spec import Spec
from onnxplain.errors import Fault, InvalidModel

Trait = Literal["missing", "zero", "large"]
TRAIT_WORDS: dict[Trait, str] = {"missing": "missing", "zero": "zero", "large": "above 2^24"}
# Relative to a row's size. Rounding to float32 stays well under it; a wrong branch does not.
_TOLERANCE = 1e-4


def check_tolerance(predictions: NDArray[np.float64], *, is_score: bool) -> NDArray[np.float64]:
    """A row near zero may be the difference of large terms, so none counts as smaller than the typical row, or 1."""
    sizes = np.abs(predictions)
    least = max(1.0, float(np.median(sizes)))
    if is_score and sizes.any():  # A score may be in any unit, and beside 1 a tiny one could never fail.
        least = min(least, 10 * float(sizes.max()))
    return np.asarray(_TOLERANCE * np.maximum(sizes, least))


class TraitCount(Output):
    """How many rows have a kind of value in one feature."""

    trait: Trait
    position: int = Field(description="The feature's place in the graph's inputs, since an upload chooses its name.")
    rows: int


class Coverage(Output):
    """How much of a graph a check file tries. Rows that repeat count once."""

    rows: int
    traits: list[TraitCount] = []

    def lacks(self, needed: Coverage) -> list[TraitCount]:
        held = {(count.trait, count.position): count.rows for count in self.traits}
        return [count for count in needed.traits if held.get((count.trait, count.position), 0) < count.rows]

    def reaches(self, needed: Coverage) -> bool:
        return self.rows >= needed.rows and not self.lacks(needed)


class Failure(Output):
    finding: str = Field(description="The kind of cause. It holds nothing that the sender chose, such as a name.")
    detail: str = Field(description="All that the sender was told, but for the rows.")
    needed: Coverage = Field(description="What a passing check must cover to outweigh this one.")

    def refusal(self, passed: Coverage | None, features: list[str]) -> InvalidModel:
        """Return the error for a later upload of the graph, whose check file is absent or covers too little."""
        lacking = self.needed.traits if passed is None else passed.lacks(self.needed)
        wanted = f"at least {self.needed.rows:,} different rows" if self.needed.rows > 1 else "at least one row"
        names = dict(enumerate(features))
        if lacking:
            wanted += ", among them " + ", ".join(
                f"{count.rows} where {names.get(count.position, count.position)!r} is {TRAIT_WORDS[count.trait]}"
                for count in lacking
            )
        cause = "this upload has no check file" if passed is None else "this check file passes, but tries less of it"
        return InvalidModel(
            f"This graph failed an earlier check, and {cause}. The earlier result: {self.detail} "
            "If the export is wrong, upload a corrected one. If the earlier files were, send this graph with a `check` "
            f"file that passes, of {wanted}.",
            code=CheckFailed.code,
        )


def subjects(graph_hash: str, spec: Spec) -> list[str]:
    """Return what a check speaks of: the graph, and the graph with this order of columns and these codes.

    So a check that passes with the right order clears the graph, and not the wrong order that failed before.
    """
    codes = {name: feature.codes for name, feature in spec.features.items() if feature.codes}
    reading = json.dumps([graph_hash, spec.inputs, codes], sort_keys=True)
    return [graph_hash, hashlib.sha256(reading.encode()).hexdigest()]


class Accepted(Output):
    """A worker's answer to an upload that loads, and passes its check file if it has one."""

    info: ModelInfo
    coverage: Coverage | None


class Refused(Output):
    """A worker's answer to an upload that fails its check file."""

    subjects: list[str]
    failure: Failure
    faults: list[Fault]


class CheckFailed(InvalidModel):
    """The graph disagrees with its check file."""

    code = "export_mismatch"

    def __init__(self, failure: Failure, faults: list[Fault], spec: Spec) -> None:
        """`spec` is the upload's, filled in."""
        super().__init__(failure.detail, faults)
        self.failure = failure
        self.spec = spec
