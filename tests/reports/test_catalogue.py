"""A new report is one contract file, one folder and one entry in each of two tables."""

import shutil
import subprocess
from pathlib import Path

import pytest

import onnxplain
from onnxplain import demo
from onnxplain.contract.tasks import REPORTS
from onnxplain.demo.applicants import draw_applicants
from onnxplain.reports.catalogue import IMPLEMENTATIONS
from tests.server.jobs import client
from tests.servers import ONNXPLAIN, environment, serve

CONTRACT = """
from onnxplain.contract.reports import Bars, ReportOptions, ReportResult, ResultTable, TableRow
from onnxplain.contract.results import Notice, Provenance


class CountOptions(ReportOptions):
    task = "count"
    title = "Row count"
    about = "How many rows can be used."


class CountReport(ReportResult):
    counts: dict[str, int]
    by: str | None
    warnings: list[Notice]
    provenance: Provenance

    def tables(self):
        rows = [TableRow(name, [count]) for name, count in self.counts.items()]
        shared = {"columns": ["Slice", "Usable"], "sections": [rows]}
        return [
            ResultTable(name="drawn", title="Drawn counts", bars=Bars(0), **shared),
            ResultTable(name="plain", title="Plain counts", **shared),
        ]

    def notes(self):
        return ["Faulty rows are not counted."]
"""
REPORT = """
from onnxplain.contract.count import CountReport
from onnxplain.engine.provenance import build_provenance
from onnxplain.reports.base import Report


class Count(Report):
    def plan(self):
        return list(range(0, len(self.sample.rows), 10))

    def run(self, chunk):
        return b"%d" % len(self.sample.rows[chunk : chunk + 10])

    def combine(self, results, by):
        slices = {name: len(rows) for name, rows in self.slices(by).items()}
        return CountReport(
            counts={"<all>": sum(map(int, results))} | slices,
            by=by,
            warnings=self.sample.warnings(),
            provenance=build_provenance(self.model.info, self.options, model_rows=0),
        )
"""
RECORDS = draw_applicants(25)[0]


def test_the_two_tables_list_the_same_reports():
    assert list(IMPLEMENTATIONS) == list(REPORTS)
    for name, kind in IMPLEMENTATIONS.items():
        assert kind.__orig_bases__[0].__args__ == tuple(REPORTS[name])
        assert {"by", "warnings", "provenance"} <= REPORTS[name].result.model_fields.keys()


def register(table, imported, before, entry):
    text = table.read_text().replace("\nfrom onnxplain", f"\n{imported}\nfrom onnxplain", 1)
    assert text.count(before) == 1
    table.write_text(text.replace(before, f"{entry}\n    {before}"))


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A folder with a copy of the package, to which a report has been added."""
    folder = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(Path(onnxplain.__file__).parent, folder / "onnxplain")
    (package / "contract/count.py").write_text(CONTRACT)
    (package / "reports/count").mkdir()
    (package / "reports/count/__init__.py").write_text(REPORT)
    register(
        package / "contract/tasks.py",
        "from onnxplain.contract.count import CountOptions, CountReport",
        "Task(AuditOptions,",
        "Task(CountOptions, CountReport),",
    )
    register(
        package / "reports/catalogue.py", "from onnxplain.reports.count import Count", '"audit":', '"count": Count,'
    )
    return folder


def test_the_command_line_has_a_new_report(extended, tmp_path):
    files = demo.build()
    (tmp_path / "model.onnx").write_bytes(files.model)
    RECORDS.write_csv(tmp_path / "records.csv")
    command = [ONNXPLAIN, "explain", "model.onnx", "records.csv", "--background", "records.csv", "--task", "count"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(PYTHONPATH=extended), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shown = " ".join(done.stdout.split())
    assert "Plain counts" in shown and "<all> 25" in shown and "Faulty rows are not counted." in shown


def test_jobs_and_the_console_have_a_new_report(extended, tmp_path):
    with serve(tmp_path, "--demo", PYTHONPATH=extended) as server:
        path = client.start(server, "demo", RECORDS, task="count")
        job = client.poll(server, path)
        assert job["state"] == "done"
        counts = server.client.get(f"{path}/summary", params={"by": "housing"}).json()["counts"]
        assert counts == {"<all>": 25} | dict(RECORDS["housing"].value_counts().iter_rows())
        assert "Drawn counts" in server.client.get(f"{path}/chart.svg").text
        assert "CountReport" in server.client.get("/openapi.json").json()["components"]["schemas"]
        assert "How many rows can be used." in server.client.get("/console/models/demo/jobs").text
        page = server.client.get(f"/console/jobs/{job['id']}").text
        for words in ("Row count", "Drawn counts", "Plain counts", "Faulty rows", "&lt;all&gt;</th><td>25</td>"):
            assert words in page
