"""What a job, and its report, say of the retained results that were its input."""

from typing import Any, Literal

from pydantic import Field

from onnxplain.contract.base import Output
from onnxplain.contract.results import Notice

SourceField = Literal["retained", "retained_reference"]


class MadeBy(Output):
    model_id: str
    names: list[str] = Field(description="The name that the results were made under, if any.")


class RetainedSource(Output):
    field: SourceField
    search: dict[str, Any] = Field(description="With its defaults filled in. A `reference` is withheld.")
    rows: int
    made_by: list[MadeBy] = Field(description="A limited key must reach each of these to read the job.")
    damaged: list[str] = Field(description="The `retained_id` of the first 1,000 matches that fail their seal.")
    damaged_count: int = Field(description="All such matches. They are left out.")

    def warnings(self) -> list[Notice]:
        if not self.damaged_count:
            return []
        message = (
            f"Of the results that `{self.field}` found, {self.damaged_count:,} failed their seal and are left out, "
            f"such as {self.damaged[0]}. `retained_sources` lists them. Restore them from a backup, or erase them."
        )
        return [Notice(code="retained_damaged", message=message)]
