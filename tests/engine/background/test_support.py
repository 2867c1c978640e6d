import numpy as np
import pytest

from onnxplain.engine.background.support import Support

IS_CATEGORY = np.array([False, False, False, True])


def draw(count, seed):
    """Two amounts that go together, a long-tailed one with gaps, and a category."""
    random = np.random.default_rng(seed)
    first = random.normal(size=count)
    tailed = np.where(random.random(count) < 0.1, np.nan, random.lognormal(8, 1, count))
    return np.column_stack([first, first + random.normal(0, 0.1, count), tailed, random.integers(3, size=count)])


@pytest.fixture(scope="module")
def support():
    return Support(draw(1_000, 0), IS_CATEGORY)


def test_about_one_fresh_row_in_a_hundred_is_outside(support):
    assert 0.002 < support.outside(draw(5_000, 1)).mean() < 0.03


@pytest.mark.parametrize("row", [[1, -1, 3e3, 0], [0, 0, 1e7, 0], [0, 0, 3e3, 7], [np.nan, 0, 3e3, 0]])
def test_a_broken_relation_a_far_value_a_new_category_or_a_new_gap_is_outside(support, row):
    assert support.outside(np.array([row, [1, 1, 3e3, 0]])).tolist() == [True, False]


def test_remoteness_depends_neither_on_units_nor_on_other_rows(support):
    rows, units = draw(50, 2) * [1, -1, 1, 1], [12, 1, 0.001, 1]
    relative_distance = support.relative_distance(rows)
    assert Support(draw(1_000, 0) * units, IS_CATEGORY).relative_distance(rows * units) == pytest.approx(
        relative_distance, rel=1e-4
    )
    assert [support.relative_distance(row[None])[0] for row in rows] == relative_distance.tolist()
