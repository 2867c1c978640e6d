"""Who shares the credit: each feature, or each of the spec's groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxplain.contract.spec import Group
from onnxplain.engine.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Players:
    names: list[str]
    of_feature: Ints  # each feature's player

    @classmethod
    def of(cls, features: Sequence[str], groups: Mapping[str, Group]) -> "Players":
        """Make each group one player, and each feature in no group its own, in the features' order."""
        group_of = {feature: name for name, group in groups.items() for feature in group.features}
        feature_of_column = [group_of.get(feature, feature) for feature in features]
        position = {name: index for index, name in enumerate(dict.fromkeys(feature_of_column))}
        return cls(list(position), np.array([position[name] for name in feature_of_column]))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def members(self) -> Bools:
        """(players, features)"""
        return np.asarray(np.arange(len(self))[:, None] == self.of_feature)

    def of_columns(self, feature_of_column: Ints) -> Ints:
        """Return each prepared column's player. A constant column never differs, so any player may hold it."""
        return self.of_feature.take(feature_of_column.clip(min=0))

    def totals(self, values: Floats) -> Floats:
        """Sum (records, features) by player, leaving out NaN. A player with nothing else is NaN."""
        if len(self) == len(self.of_feature):
            return values
        members = [values[:, own] for own in self.members]
        return np.column_stack([np.where(np.isnan(own).all(axis=1), np.nan, np.nansum(own, axis=1)) for own in members])
