import csv

import polars as pl

from onnxplain.tables.writing import scan_parts, write_table


def test_no_cell_or_header_becomes_a_formula(tmp_path):
    cells = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1.5", "a=b"]
    write_table(pl.LazyFrame({"=name": cells, "number": -1.5}), tmp_path / "out.csv", "csv")
    header, *rows = csv.reader((tmp_path / "out.csv").open())
    assert header == ["'=name", "number"]
    assert rows == [[text, "-1.5"] for text in [*(f"'{cell}" for cell in cells[:6]), *cells[6:]]]


def test_parts_join_though_a_column_is_empty_absent_or_of_a_narrower_type(tmp_path):
    parts = [{"a": [None], "n": [1]}, {"a": ["x"], "n": [1.5], "b": [True]}]
    for index, part in enumerate(parts):
        pl.DataFrame(part).write_parquet(tmp_path / f"[{index}]")
    joined = scan_parts([tmp_path / "[0]", tmp_path / "[1]"]).collect()
    assert joined.rows() == [(None, 1, None), ("x", 1.5, True)]
