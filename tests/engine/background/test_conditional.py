import numpy as np
from pytest import approx

from onnxplain.engine.background.conditional import Conditional

# A region; an income that follows it; a count that follows the income; and an unrelated amount with gaps.
RANDOM = np.random.default_rng(0)
REGION = RANDOM.choice([7.0, 2.0, 4.0], 3_000)
INCOME = np.exp(np.where(REGION == 4, 3, 0) + RANDOM.normal(size=3_000) / 4)
OTHER = np.where(RANDOM.random(3_000) < 0.3, np.nan, RANDOM.exponential(size=3_000))
ROWS = np.column_stack([REGION, INCOME, np.ceil(np.log(INCOME) + 2), OTHER])
MODEL = Conditional(ROWS, np.array([True, False, False, False]))


def draws(row, *absent):
    return MODEL.draw(np.array([row]), np.isin(range(4), absent), 2_000, np.random.default_rng(1))[0]


def test_a_category_follows_the_numbers_and_the_numbers_follow_it():
    assert np.mean(draws([2, 20, 5, 1], 0)[:, 0] == 4) > 0.95
    assert np.mean(draws([4, 0.9, 2, 1], 0)[:, 0] == 4) < 0.05
    assert np.median(draws([4, 1, 1, 1], 1, 2)[:, 1]) == approx(np.exp(3), rel=0.1)
    assert np.median(draws([7, 20, 5, 1], 1, 2)[:, 1]) == approx(1, rel=0.1)


def test_an_unrelated_feature_keeps_its_own_distribution_and_its_gaps():
    drawn = draws([4, 20, 5, 1], 3)
    assert np.isnan(drawn[:, 3]).mean() == approx(0.3, abs=0.04)
    assert np.nanquantile(drawn[:, 3], [0.25, 0.5, 0.9]) == approx(np.nanquantile(OTHER, [0.25, 0.5, 0.9]), rel=0.15)
    assert (drawn[:, :3] == [4, 20, 5]).all()


def test_draws_are_values_that_the_model_can_take_even_far_from_the_data():
    drawn = draws([4, 1e9, 5, np.nan], 0, 2)
    assert set(drawn[:, 0]) <= set(REGION)
    assert set(drawn[:, 2]) <= set(ROWS[:, 2])
