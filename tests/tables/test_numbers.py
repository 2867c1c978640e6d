import numpy as np
import pytest

from onnxplain.tables import read_table


def numbers(cells, separator):
    text = f"x{separator}y\n" + "".join(f'"{cell}"{separator}0\n' for cell in cells)
    return read_table(text.encode()).numbers("x")


@pytest.mark.parametrize(
    ("separator", "cells", "values"),
    [
        (",", ["1.234"], [1.234]),
        (",", ["1,234", "0.5"], [1234, 0.5]),
        (";", ["1.234", "0,5"], [1234, 0.5]),
        (";", ["1,234", "0,5"], [1.234, 0.5]),
        (";", ["1.234", "0.5"], [1.234, 0.5]),
        (";", ["1.234.567", "1 234,5", "1\u202f234", "−2", "1,5E3"], [1234567, 1234.5, 1234, -2, 1500]),
        (",", ["12,34,567.5", "1'234.5", "１２．５", " 7 ", "TRUE", "inf"], [1234567.5, 1234.5, 12.5, 7, 1, np.inf]),
        (",", ["", "NA", "n/a", "NaN", "null"], [np.nan] * 5),
        (",", ["1,5", "1.234", *["0.5"] * 11], [1.5, 1.234, *[0.5] * 11]),
    ],
)
def test_numbers_are_read_as_the_file_shows_them(separator, cells, values):
    found, faults = numbers(cells, separator)
    np.testing.assert_array_equal(found, values)
    assert not faults


@pytest.mark.parametrize(
    ("separator", "cells"),
    [(";", ["1.234"]), (";", ["1,234"]), (",", ["1,234"]), (",", ["1.234", "0,5"]), ("\t", ["1.234", "0,5", "0.5"])],
)
def test_a_number_that_reads_both_ways_is_never_guessed(separator, cells):
    values, faults = numbers(cells, separator)
    assert np.isnan(values[0])
    assert list(faults) == [0]
    assert "may be 1234 or 1.234" in faults[0]


@pytest.mark.parametrize(("separator", "cell", "typo"), [(",", "82,200", "19,80"), (";", "82.200", "19.80")])
def test_a_typo_does_not_settle_what_the_other_cells_mean(separator, cell, typo):
    assert list(numbers([typo, *[cell] * 5], separator)[1]) == [1, 2, 3, 4, 5]


def test_a_real_number_elsewhere_says_nothing_about_a_text():
    assert list(read_table([{"x": "1,234"}, {"x": 0.5}]).numbers("x")[1]) == [0]


@pytest.mark.parametrize("cell", ["12%", "$5", "1,2,3", "1.2.3", "-", ".", "e", "(5)", "1 2", "2024-01-01", "#N/A"])
def test_anything_else_is_no_number(cell):
    assert "is not a number" in numbers([cell], ",")[1][0]
