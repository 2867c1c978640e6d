"""The report: its verdict, slices and provenance, here and as a job."""

import json
import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from onnxplain import Explainer, demo
from onnxplain.audit import audit
from onnxplain.cli import app
from onnxplain.contract.audit import AuditOptions
from onnxplain.demo.applicants import draw_applicants
from onnxplain.demo.boosting import train_model
from onnxplain.engine.attribution.methods import METHODS
from onnxplain.engine.attribution.shapley import shapley
from onnxplain.errors import InvalidRequest, NotApplicable
from onnxplain.reports.audit.report import Audit
from onnxplain.reports.files import Files, StreamedFile
from onnxplain.tables import read_table
from tests import graphs
from tests.reports.audit.cases import CHECKS, WEIGHTS, all_but, linear, load, normal, run, table
from tests.server.jobs import client

RECORDS = table(normal(30, 8))


def test_a_check_that_was_not_run_is_no_pass_unless_waived():
    report = audit(linear(), RECORDS)
    assert report.verdict == "incomplete" and [check.name for check in report.checks] == list(CHECKS)
    assert [check.name for check in report.checks if check.applies and check.status != "pass"] == [CHECKS[1]]
    waived = audit(linear(), RECORDS, skip=["label_randomisation"])
    assert (waived.verdict, waived.checks[1].status, waived.checks[1].waived) == ("pass", "not_run", True)
    assert audit(linear(rows=5), RECORDS).verdict == "fail"
    assert audit(linear(), RECORDS, skip=all_but("surrogate_fit")).verdict == "incomplete"


def test_a_file_with_many_faulty_rows_cannot_pass():
    rows = normal(30, 8)
    rows[:2, 0] = np.inf
    assert audit(linear(), table(rows), skip=["label_randomisation"]).verdict == "incomplete"


def test_a_changed_limit_is_used_and_shown():
    report = audit(linear(rows=5), RECORDS, skip=all_but("background_agreement"), limits={"background_agreement": 0.9})
    check = report.checks[CHECKS.index("background_agreement")]
    assert (report.verdict, check.limit, check.default_limit) == ("pass", 0.9, 0.05)
    assert "limits_changed" in [warning.code for warning in report.warnings]


def test_rows_that_cannot_be_measured_leave_a_check_not_run():
    rows = np.abs(normal(130, 1)) + np.array([1, 0.0])
    explainer = load(graphs.formula("Log(x1 - x2)", 2), [[1.0, 0.0], [2.0, 1.0]])
    check = run("deletion", explainer, rows, method={"name": "gradient"})
    assert check.status == "not_run" and "no finite output" in check.note


def test_a_fault_in_one_slice_is_found_with_its_rows_in_the_file(monkeypatch):
    def faulty(question, options):
        right = shapley(question, options)
        return replace(right, values=np.where(question.rows[:, 7:] > 1, -right.values, right.values))

    monkeypatch.setitem(METHODS, "shapley", faulty)
    records = table(normal(120, 8)).with_columns(
        branch=pl.when(pl.col("x8") > 1).then(pl.lit("b")).otherwise(pl.lit("a"))
    )
    records[0, "x1"] = float("inf")
    report = audit(linear(), records, skip=all_but("deletion"), by="branch", rows=100)
    check = report.checks[CHECKS.index("deletion")]
    assert (check.status, [(part.name, part.status) for part in check.slices]) == (
        "pass",
        [("a", "pass"), ("b", "fail")],
    )
    assert {records["branch"][record.row] for record in check.worst} == {"b"}
    assert sum(part.rows for part in check.slices) == check.rows == 100
    assert [warning.code for warning in report.warnings] == ["rows_left_out", "sampled", "slice_failed"]


def test_chunks_give_the_same_report_in_any_order_and_process():
    records, options = table(normal(130, 8)), AuditOptions(seed=4).resolve(linear().info)

    def begin():
        explainer = linear(rows=100)
        return Audit(explainer, options, Files(StreamedFile(lambda: iter([read_table(records)]))), {})

    plan = json.loads(json.dumps(begin().plan()))
    workers, order = [begin(), begin()], random.Random(0).sample(range(len(plan)), len(plan))
    results = {at: workers[at % 2].run(plan[at]) for at in order}
    report = begin().combine([results[at] for at in range(len(plan))], None)
    assert report == audit(linear(rows=100), records, seed=4)
    assert report.rows_hash != audit(linear(), records.head(9), skip=all_but("completeness")).rows_hash


def test_a_gradient_is_audited_without_a_background():
    explainer = Explainer(graphs.linear(WEIGHTS), spec=graphs.spec(8))
    assert audit(explainer, RECORDS, method={"name": "gradient"}, skip=["label_randomisation"]).verdict == "pass"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"shuffled_label_model": linear(WEIGHTS[:7])}, InvalidRequest, "same features"),
        ({"shuffled_label_model": load(graphs.linear(WEIGHTS, last="Sigmoid"), normal(9, 8))}, InvalidRequest, "class"),
        ({"skip": ["deleton"]}, InvalidRequest, "deletion"),
        ({"by": "x9"}, InvalidRequest, "x9"),
        ({"scale": "loss"}, NotApplicable, "scale"),
        ({"method": {"algorithm": "sampling", "budget": 5}}, InvalidRequest, "budget"),
    ],
)
def test_a_request_that_cannot_work_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        audit(linear(), RECORDS, **options)


def test_the_command_exits_with_zero_only_on_a_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(graphs.linear(WEIGHTS))
    (tmp_path / "twin.onnx").write_bytes(graphs.linear(normal(1, 8) / 10))
    for name, rows in {"records": 30, "large": 1_000, "tiny": 4}.items():
        table(normal(rows, 8, rows)).write_csv(f"{name}.csv")

    def command(arguments):
        return CliRunner().invoke(app, f"audit model.onnx records.csv {arguments}")

    passed = command("--background large.csv --shuffled-label-model twin.onnx -o report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (passed.exit_code, report["verdict"]) == (0, "pass") and "human review" in passed.output
    assert report["shuffled_label_model_hash"] == Explainer("twin.onnx", "large.csv").info.model_hash
    assert command("--background large.csv --skip label_randomisation").exit_code == 0
    assert command("--background large.csv").exit_code == 4
    failed = command("--background tiny.csv")
    assert failed.exit_code == 3 and "Traced to: baseline" in failed.output


def test_a_job_gives_the_report_that_python_does(demo_server):
    applicants, defaulted = draw_applicants(1_000)
    files, records = demo.build(), applicants.with_columns(defaulted=defaulted.astype(int)).tail(40)
    twin = train_model(applicants, np.random.default_rng(0).permutation(defaulted))
    # The twin numbers its categories in another order.
    spec = {"features": {"housing": {"categories": ["rent", "own", "mortgage"]}}}
    assert demo_server.upload("audit-twin", model=twin, spec=json.dumps(spec).encode()).is_success
    path = client.start(
        demo_server, "demo", records, task="audit", label="defaulted", shuffled_label_model="audit-twin"
    )
    assert client.poll(demo_server, path)["state"] == "done"
    report = demo_server.client.get(f"{path}/summary").json()
    here = audit(Explainer(*files), records, label="defaulted", shuffled_label_model=Explainer(twin))
    assert (report["verdict"], report["by"]) == ("pass", "error_type")
    assert report["checks"] == here.model_dump(mode="json")["checks"]
    assert report["provenance"]["model_hash"] == demo_server.client.get("/v1/models/demo").json()["model_hash"]
    sliced = demo_server.client.get(f"{path}/summary", params={"by": "housing"}).json()
    assert [part["name"] for part in sliced["checks"][0]["slices"]] == ["mortgage", "own", "rent"]
