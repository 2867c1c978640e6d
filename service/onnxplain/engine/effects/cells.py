"""Cut a feature's spans further, until no split of any tree divides one."""

from dataclasses import dataclass

import numpy as np

from onnxplain.contract.base import Label
from onnxplain.engine.arrays import Bools, Floats, Ints
from onnxplain.engine.effects.changes import columns_at
from onnxplain.engine.effects.spans import NoProof, NumberLine, Spans, monotone_spans
from onnxplain.engine.effects.tree_sweep import Splits
from onnxplain.engine.model.form.bodies import Body, Network, parts_of
from onnxplain.engine.model.function import Function
from onnxplain.engine.model.model import Model
from onnxplain.engine.trees.ensemble import Trees, matching_range
from onnxplain.errors import ModelFailed

_MAX_CUTS = 1 << 15


@dataclass(frozen=True, eq=False)
class Cells:
    """All of a feature's ordinary values. In a span, each column moves one way, and each split sends all one way."""

    spans: Spans
    first: Floats  # (spans, the feature's own columns), at each span's low end
    last: Floats
    crosses_a_split: Bools  # for each span but the last: do some trees tell it from the next?

    @property
    def nbytes(self) -> int:
        return 2 * (self.first.nbytes + self.spans.low.nbytes)


def sums_behind(model: Model, label: Label | None) -> tuple[Function, tuple[Body, ...]]:
    """Return the sums that the output never falls with, if there are any, and the function whose columns they read."""
    function = model.function(model.decision_scale, label)
    if function.form is None:
        function, _ = model.body_and_link(label)
    return function, function.form.sums if function.form else ()


def cells_of(model: Model, label: Label | None, feature: int) -> Cells:
    function, sums = sums_behind(model, label)
    if not sums:
        raise NoProof("structure")
    ensembles = [parts_of(body)[0] for body in sums if not isinstance(body, Network)]
    forests = [ensemble.trees for ensemble in ensembles if ensemble]
    cuts = [_cuts(forests, function.feature_of_column, feature, at) for at in range(_width(function, feature))]

    def places(columns: Floats) -> Ints:
        """Two values of a column go the same way at every split if as many cuts lie below each."""
        found = [own.searchsorted(column) for own, column in zip(cuts, columns.T, strict=True)]
        return np.where(np.isnan(columns), -1, np.array(found, int).reshape(columns.shape[::-1]).T)

    def is_undivided(spans: Spans) -> Bools:
        first, last = (places(columns_at(model, function, feature, end)) for end in spans)
        return np.asarray((first == last).all(axis=1))

    try:
        spans = monotone_spans(model, feature)
        if not model.features[feature].codes:  # A category's spans are single codes, in an order of their own.
            spans = NumberLine(model.features[feature]).refine(spans, is_undivided, _MAX_CUTS)
        first, last = (columns_at(model, function, feature, end) for end in spans)
    except ModelFailed:
        raise NoProof("structure") from None
    return Cells(spans, first, last, np.asarray(np.diff(places(first), axis=0).any(axis=1)))


def _width(function: Function, feature: int) -> int:
    return int((function.feature_of_column == feature).sum())


def _cuts(forests: list[Trees], feature_of_column: Ints, feature: int, place: int) -> Floats:
    """Return the values of one of a feature's columns just after which some split changes its answer."""
    cuts = [np.empty(0)]
    for trees in forests:
        splits = Splits.on(trees, feature_of_column, feature)
        nodes = splits.nodes[splits.places == place]
        is_set = trees.members_from[nodes] < trees.members_to[nodes]
        cuts.append(trees.threshold[nodes[~is_set]])
        for node in nodes[is_set]:
            members = trees.members[trees.members_from[node] : trees.members_to[node]]
            least, greatest = matching_range(members, trees.truncates[node])
            cuts += [np.nextafter(least, -np.inf), greatest]
    return np.unique(np.concatenate(cuts))
