"""Where the trees' splits part each column into cells. No tree can tell two values in one cell apart."""

from dataclasses import dataclass

import numpy as np

from onnxplain.engine.arrays import Floats, Ints
from onnxplain.engine.trees.ensemble import Trees, matching_range


@dataclass(frozen=True, eq=False)
class Cuts:
    split_counts: Ints  # for each preprocessed column
    edges: list[Floats]  # for each column, the greatest value of each cell

    def cell(self, column: int, values: Floats) -> Ints:
        if not self.split_counts[column]:
            return np.zeros(len(values), int)
        return self.edges[column].searchsorted(values)


def find_cuts(trees: Trees, columns: int) -> Cuts:
    """A threshold makes one edge. A member of a set makes two, around the values that match it."""
    is_split = trees.right >= 0
    sizes = trees.members_to - trees.members_from
    members = trees.members[np.arange(sizes.sum()) + np.repeat(trees.members_to - np.cumsum(sizes), sizes)]
    member_columns = np.repeat(trees.column, sizes)
    least, greatest = matching_range(members, np.repeat(trees.truncates, sizes))
    edges = np.concatenate([trees.threshold[is_split], greatest, np.nextafter(least, -np.inf)])
    edge_columns = np.concatenate([trees.column[is_split], member_columns, member_columns])
    # A missing value sorts after infinity, and so has a cell to itself.
    by_column = [np.unique(np.append(edges[edge_columns == column], np.inf)) for column in range(columns)]
    return Cuts(np.bincount(trees.column[is_split], minlength=columns), by_column)
