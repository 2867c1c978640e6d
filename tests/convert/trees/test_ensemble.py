"""Thresholds that stand for rounding to float32, against the rounding itself."""

import numpy as np
import pytest

from onnxplain.convert.trees.ensemble import at_most_in_float32, below_in_float32

RANDOM = np.random.default_rng(0)
THRESHOLDS = np.concatenate(
    [
        RANDOM.normal(size=2000) * 10.0 ** RANDOM.integers(-44, 37, 2000),
        20240101 + np.arange(16) / 2,
        [0.0, -0.0, 1.0, -1.0, 2.0**24, np.finfo(np.float32).min],
    ]
)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bound_is_the_last_double_that_rounds_to_at_most_the_threshold(dtype):
    thresholds = THRESHOLDS.astype(dtype)
    bounds = at_most_in_float32(thresholds)
    assert (bounds.astype(np.float32) <= thresholds).all()
    assert (np.nextafter(bounds, np.inf).astype(np.float32) > thresholds).all()


def test_a_bound_is_the_last_double_that_rounds_to_below_the_threshold():
    thresholds = THRESHOLDS[:-1].astype(np.float32)
    bounds = below_in_float32(thresholds)
    assert (bounds.astype(np.float32) < thresholds).all()
    assert (np.nextafter(bounds, np.inf).astype(np.float32) >= thresholds).all()


def test_a_split_of_missing_values_from_all_others_stays_one():
    assert at_most_in_float32(np.inf) == np.inf
