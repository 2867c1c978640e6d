import json

import polars as pl
import pytest
from typer.testing import CliRunner

from onnxplain.cli import app
from tests import graphs


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(graphs.linear([2, -1]))
    (tmp_path / "background.csv").write_text("x1,x2\n0,0\n")
    rows = "".join(f"{row:03};{row},5;1;{2 * row}\n" for row in range(30))
    (tmp_path / "records.csv").write_text(f"March\n\nid;X1;x2;y\n{rows}")
    command = ["explain", "model.onnx", "records.csv", "--background", "background.csv"]
    return lambda *options: CliRunner().invoke(app, [*command, *options], env={"COLUMNS": "200"})


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_flat_file_has_every_row_in_order(explain, name):
    assert explain("-o", name).exit_code == 0
    table = pl.read_csv(name, schema_overrides={"id": pl.String}) if name == "out.csv" else pl.read_parquet(name)
    assert table["row", "id", "attribution.x1"].rows() == [(row, f"{row:03}", 2 * row + 1) for row in range(30)]


def test_json_holds_whole_results(explain, tmp_path):
    for name in ("out.json", "out.jsonl"):
        assert explain("-o", name, "--task", "predictions").exit_code == 0
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert results == list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [result["output"]["value"] for result in results] == list(range(0, 60, 2))


def test_the_terminal_shows_results_and_errors_as_text(explain, tmp_path):
    (tmp_path / "records.csv").write_text("x1,x2\n3,4\n[red]high,1\n")
    result = explain()
    assert result.exit_code == 3
    assert "raises it by 6" in result.stdout
    assert "'[red]high' is not a number" in result.stdout
    assert "Rows: 2. With an error: 1." in result.stderr


def test_a_dictionary_gives_the_labels(explain, tmp_path):
    (tmp_path / "dictionary.csv").write_text("feature;label\nx1;Income\n")
    assert explain("-o", "out.jsonl", "--dictionary", "dictionary.csv").exit_code == 0
    assert '"label":"Income"' in (tmp_path / "out.jsonl").read_text()


def test_importance_is_a_table(explain):
    assert "Worsens mse by" in explain("--task", "importance", "--label", "y").stdout


def test_no_file_is_lost_to_a_slip(explain, tmp_path):
    assert "one of the input files" in explain("-o", "records.csv").output
    (tmp_path / "out.csv").write_text("earlier")
    assert "does not apply" in explain("-o", "out.csv", "--request", '{"scale": "logit"}').output
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_a_number_that_reads_both_ways_stops_the_command_until_its_mark_is_stated(explain, tmp_path):
    (tmp_path / "records.csv").write_text("x1;x2\n1;0\n82.200;0\n")
    refused = explain("-o", "out.csv")
    assert "--decimal-mark" in refused.output + str(refused.exception)
    assert not (tmp_path / "out.csv").exists()
    assert explain("-o", "out.csv", "--decimal-mark", ",").exit_code == 0
    assert pl.read_csv("out.csv")["output"].to_list() == [2, 164_400]


def test_a_file_in_which_every_row_fails_is_refused(explain, tmp_path):
    (tmp_path / "records.csv").write_text("x1,x2\n$1,0\n$2,0\n")
    refused = explain("-o", "out.csv")
    assert "No row of the file's 2 can be answered" in refused.output + str(refused.exception)
    assert not (tmp_path / "out.csv").exists()
