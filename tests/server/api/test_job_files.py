"""Files as spreadsheets, pandas and databases save them, sent as jobs."""

import codecs
import csv
import io
import json
from datetime import UTC, datetime
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onnxplain import demo
from onnxplain.storage.former_jobs import adopt_job
from onnxplain.storage.runs import Run, new_run
from tests import graphs
from tests.server.jobs.client import archive_of, lines, poll, start
from tests.tables.test_reading import workbook


@pytest.fixture(scope="module")
def server(demo_server):
    return demo_server


@pytest.fixture(scope="module")
def model(server):
    """The output is x1 + x2, and x1 is an amount in the thousands."""
    files = {"background": b"x1,x2\n3000,0\n20000,1\n90000,2\n", "spec": json.dumps(graphs.spec(2)).encode()}
    return server.upload(model=graphs.linear([1, 1]), **files).json()["id"]


def finished(server, model, file, task="predictions", **request):
    path = start(server, model, file, task=task, **request)
    assert poll(server, path)["state"] == "done"
    return path


def download(server, path, query):
    response = server.client.get(f"{path}/results?{query}")
    assert response.status_code == 200, response.text
    return response.content


def csv_rows(server, path):
    return list(csv.DictReader(io.StringIO(download(server, path, "format=csv").decode())))


@pytest.mark.parametrize(
    ("file", "request_", "outputs"),
    [
        (b'x1,x2\n"82,200",1\n"3,959",0\n', {}, [82_201, 3_959]),
        (b"x1;x2\n82.200;1\n3.959;0\n", {}, [82_201, 3_959]),
        (b"x1;x2\n82.250;1\n", {"decimal_mark": "."}, [83.25]),
        (workbook([["x1", "x2"], ["3.959", 1.125], [5000, 0]]), {}, [3_960.125, 5_000]),
    ],
    ids=["commas", "points", "stated", "xlsx"],
)
def test_amounts_with_thousands_marks_get_their_answers(server, model, file, request_, outputs):
    path = finished(server, model, file, **request_)
    assert [result["output"]["value"] for result in lines(server, path)] == outputs


def test_a_list_beside_the_records_is_not_read_in_the_files_notation(server, model):
    path = finished(server, model, b"x1;x2\n1;0,125\n", "attributions", scale="loss", labels=[1.125])
    assert lines(server, path)[0]["output"]["value"] == 0


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_ids_with_no_header_pass_through(server, model, kind):
    frame = pd.DataFrame({"x1": [1, 2], "x2": [3, 4]}, index=["A-007", "A-008"])
    file = frame.to_csv().encode() if kind == "csv" else workbook([["", "x1", "x2"], *frame.itertuples()])
    assert [row["(column 1)"] for row in csv_rows(server, finished(server, model, file))] == ["A-007", "A-008"]


@pytest.mark.parametrize("kind", ["csv", "json", "xlsx", "parquet"])
def test_a_columns_name_is_text_and_never_a_pattern(server, model, kind):
    own = {"^id$": "b", "*": "a", "^x.*$": "c", "^($": "d"}
    frame = pd.DataFrame([own | {"x1": number, "x2": number % 2} for number in range(6)])
    file = {
        "csv": frame.to_csv(index=False).encode(),
        "json": frame.to_json(orient="records").encode(),
        "xlsx": workbook([list(frame), *frame.itertuples(index=False)]),
        "parquet": frame.to_parquet(),
    }[kind]
    path = finished(server, model, file)
    assert lines(server, path)[0]["columns"] == own
    assert csv_rows(server, path)[0].items() >= own.items()
    assert pq.read_table(io.BytesIO(download(server, path, "format=parquet"))).to_pylist()[0].items() >= own.items()
    report = finished(server, model, file, "importance", label="x2")
    for name, value in own.items():
        for job in (path, report):
            summary = server.client.get(f"{job}/summary", params={"by": name}).json()
            assert [part["name"] for part in summary["slices"]] == [value]


@pytest.mark.parametrize("store_schema", [True, False])
def test_parquet_types_read_as_pyarrow_reads_them(server, model, store_schema):
    columns = {
        "id": pa.array([UUID(int=0x12345678 << 90).bytes], pa.uuid()),
        "code": pa.array([b"0123456789abcdef"], pa.binary(16)),
        "name": pa.array(["Zoë".encode()]),
        "notes": pa.array(['{"a": 1}'], pa.json_()),
        "at": pa.array([datetime(2024, 1, 1, tzinfo=UTC)], pa.timestamp("us", "+05:30")),
        "x1": pa.array([b"5000"]),
        "x2": pa.array([1]),
    }
    pq.write_table(pa.table(columns), saved := io.BytesIO(), store_schema=store_schema)
    (theirs,) = pq.read_table(saved).to_pylist()
    path = finished(server, model, saved.getvalue())
    (result,) = lines(server, path)
    assert result["output"]["value"] == 5001
    (in_parquet,) = pq.read_table(io.BytesIO(download(server, path, "format=parquet"))).to_pylist()
    for ours in (result["columns"], csv_rows(server, path)[0], in_parquet):
        assert (ours["id"], ours["notes"]) == (str(theirs["id"]), theirs["notes"])
        assert (ours["code"].encode(), ours["name"].encode()) == (theirs["code"], theirs["name"])
        at = datetime.fromisoformat(str(ours["at"]))
        assert (at, at.utcoffset()) == (theirs["at"], theirs["at"].utcoffset())


def test_only_the_consoles_csv_starts_with_a_byte_order_mark(server, model):
    path = finished(server, model, "name,x1,x2\n张伟,1,2\n".encode())
    plain = download(server, path, "format=csv")
    assert plain.startswith(b"row,")
    assert download(server, path, "format=csv&bom=true") == codecs.BOM_UTF8 + plain
    assert f"{path}/results?format=csv&amp;bom=true" in server.client.get(path.replace("v1", "console")).text


def test_the_consoles_form_states_the_mark(server, model):
    form = {"task": "predictions", "decimal_mark": ","}
    sent = server.client.post(f"/console/models/{model}/jobs", data=form, files={"records": b"x1;x2\n1;2.500\n"})
    poll(server, path := sent.headers["location"].replace("console", "v1"))
    assert lines(server, path)[0]["output"]["value"] == 2_501


@pytest.mark.parametrize("task", ["importance", "audit"])
def test_a_reports_bad_rows_are_counted_and_each_can_be_read(server, model, task):
    values = np.random.default_rng(0).integers(1000, size=(500, 2))
    bad = list(range(5, 500, 10))
    rows = (f"A{row},{'n.a.' if row in bad else x1},{x2},{x1 + x2}\n" for row, (x1, x2) in enumerate(values))
    path = finished(server, model, ("id,x1,x2,y\n" + "".join(rows)).encode(), task, label="y", rows=20)
    report = server.client.get(f"{path}/summary").json()
    assert (server.client.get(path).json()["failed"], report["failed"]) == (50, 50)
    assert [fault["record"] for fault in report["errors"]] == bad
    results = lines(server, path)
    assert [(result["row"], result["columns"]["id"]) for result in results] == [(row, f"A{row}") for row in bad]
    assert all("'n.a.' is not a number" in result["error"]["errors"][0]["message"] for result in results)
    assert [int(row["row"]) for row in csv_rows(server, path) if "not a number" in row["error"]] == bad
    first = json.loads(download(server, path, "limit=30"))
    rest = json.loads(download(server, path, f"offset={first['next']}"))
    assert (first["results"] + rest["results"], rest["next"]) == (results, None)


def test_a_report_with_no_bad_rows_lists_none(server, model):
    path = finished(server, model, b"x1,x2,y\n1,2,3\n2,3,5\n4,1,5\n", "importance", label="y")
    assert (lines(server, path), csv_rows(server, path)) == ([], [])


def test_a_job_as_version_0_1_0_stored_it_reads_back(server, model):
    path = finished(server, model, b"^id$;x1;x2\n7;82.200;0,5\n8;x;1\n")
    before = lines(server, path)
    archive = archive_of(server)
    folder = archive.open(archive.find(path.rpartition("/")[2]))
    manifest = folder.manifest.model_dump(mode="json", exclude={"other_models", "former_seals"})
    manifest |= {"id": "0" * 40, "run": new_run()}
    manifest["versions"]["onnxplain"] = "0.1.0"
    del manifest["contents"]["left_out"], manifest["contents"]["notation"]["prefers_point"]
    former = Run(archive.store, manifest["id"], manifest["run"])
    for file in ["end.json", *folder.files("records"), *folder.files("results")]:
        archive.store.put(former.path(file), folder.read(file))  # with no seal
    assert archive.entries.add(adopt_job(archive.store, json.dumps(manifest).encode(), lambda _: []))
    assert lines(server, f"/v1/jobs/{manifest['id']}") == before
    assert before[0]["output"]["value"] == 82_200.5
    archive.store.put(former.path("end.json"), folder.read("end.json").replace(b"done", b"failed"))
    assert server.client.get(f"/v1/jobs/{manifest['id']}/results").json()["code"] == "damaged"


def test_a_job_whose_task_fails_every_row_is_not_done(server):
    file = json.dumps([demo.APPLICANT | {"score": 0.999}] * 2).encode()
    path = start(server, "demo", file, task="decisions", scores="score")
    job = poll(server, path)
    assert (job["state"], job["failed"]) == ("failed", 2)
    assert all("The score sent is 0.999" in result["error"]["errors"][0]["message"] for result in lines(server, path))
