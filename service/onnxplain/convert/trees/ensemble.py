"""One form for the trees of every library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnxplain.convert.assembly import INPUT
from onnxplain.convert.graph import Column

type Bools = NDArray[np.bool_]
type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer[Any]]


class Tree(NamedTuple):
    """A binary tree whose root is node 0. Each array has an entry for every node, leaves too.

    A value goes left if it is in the node's set or, where the node has none, at most its threshold.
    """

    left: Ints  # negative at a leaf
    right: Ints
    column: Ints
    threshold: Floats
    missing_left: Bools
    value: Floats  # at a leaf, what it adds to the target
    sets: Mapping[int, Sequence[int]]  # of category codes, by node
    target: int = 0


class Link(Enum):
    """What turns a model's margins into its prediction."""

    IDENTITY = auto()
    EXP = auto()
    SOFTPLUS = auto()
    SIGNED_SQUARE = auto()
    SIGMOID = auto()  # of each margin
    SOFTMAX = auto()
    SHARES = auto()  # The margins are a forest's probabilities: of two classes, the second's.


class Interval(NamedTuple):
    low: float
    high: float  # included


@dataclass(frozen=True)
class Ensemble:
    """Each margin is its offset plus a leaf of each tree that has it as target. The prediction is link(gain × margins).

    Targets past the margins are slopes: `slopes` says which margin gains each one, times the value of which column.
    """

    trees: Sequence[Tree]
    offsets: Floats
    width: int  # the number of columns
    link: Link = Link.IDENTITY
    gain: float = 1.0
    categories: Mapping[int, Sequence[Any]] = field(default_factory=dict)  # by column, in the order of their codes
    codes_others: bool = False  # Is the code after the last for all other categories? Otherwise they are missing.
    missing: Mapping[int, Interval] = field(default_factory=dict)  # by column, the values that count as missing
    missing_marker: float = np.nan  # the number that the user chose, which those values are all but equal to
    slopes: Sequence[Slope] = ()
    weights: Floats | None = None  # (columns, margins), of a linear model. A missing value adds nothing.
    classes: NDArray[Any] | None = None  # a classifier's labels


class Slope(NamedTuple):
    column: int
    margin: int


def numbers_in_training(column: Column) -> Floats | None:
    """List a column's distinct numbers, if it comes straight from the training frame."""
    return column.distinct() if column.distinct and column.tensor == INPUT else None


def numbered_classes(margins: int) -> Ints:
    """Return the labels of a Booster, which has one margin for two classes."""
    return np.arange(max(margins, 2))


def at_most_in_float32(threshold: ArrayLike) -> Floats:
    """Return the greatest doubles that are at most each threshold once they are rounded to float32.

    Most libraries round their input so. Moving the rounding into the thresholds lets the graph take doubles, which
    hold whole numbers above 2^24, and still send each the way that the library does.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = np.asarray(threshold, np.float32)
        below = np.where(nearest > np.asarray(threshold), np.nextafter(nearest, -np.inf), nearest)
        halfway = (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2
        rounds_down = halfway.astype(np.float32) == below
    return np.where(rounds_down, halfway, np.nextafter(halfway, -np.inf))


def below_in_float32(threshold: ArrayLike) -> Floats:
    """Return the greatest doubles that are less than each float32 threshold once they are rounded to float32."""
    with np.errstate(over="ignore"):
        return at_most_in_float32(np.nextafter(np.asarray(threshold, np.float32), -np.inf))


def members_of(bitset: ArrayLike) -> list[int]:
    """Return the places of the set bits in 32-bit words."""
    bits = np.unpackbits(np.ascontiguousarray(bitset, "<u4").view(np.uint8), bitorder="little")
    members: list[int] = np.flatnonzero(bits).tolist()
    return members
