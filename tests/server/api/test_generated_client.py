"""A client that openapi-python-client makes from our document has every call, and its calls work."""

import importlib
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from onnxplain import demo
from tests import graphs
from tests.servers import wait_until

DOCUMENT = Path(__file__).parents[3] / "schemas" / "openapi.json"
PACKAGE = "generated_client"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    if not shutil.which("openapi-python-client"):
        pytest.skip("needs openapi-python-client")
    folder = tmp_path_factory.mktemp("generated")
    (folder / "config.yml").write_text("post_hooks: []")  # They only format the code.
    command = ["openapi-python-client", "generate", "--path", DOCUMENT, "--config", "config.yml", "--meta", "none"]
    run = subprocess.run([*command, "--output-path", PACKAGE, "--fail-on-warning"], cwd=folder, capture_output=True)
    assert run.returncode == 0, (run.stdout + run.stderr).decode()
    return folder / PACKAGE


@pytest.fixture(scope="module")
def api(package, demo_server):
    """Its `models`, its `File`, and each call by name."""
    sys.path.append(str(package.parent))
    try:
        root = importlib.import_module(PACKAGE)
    finally:
        sys.path.remove(str(package.parent))
    options = {"raise_on_unexpected_status": True, "httpx_args": {"trust_env": False}}
    client = root.AuthenticatedClient(demo_server.url, "no key is needed", **options)

    def bound(file):
        module = importlib.import_module(f"{PACKAGE}.api.{file.parent.name}.{file.stem}")
        return lambda *path, **given: module.sync_detailed(*path, client=client, **given).parsed

    calls = {file.stem: bound(file) for file in package.glob("api/*/[!_]*.py")}
    file_type = importlib.import_module(f"{PACKAGE}.types").File
    return SimpleNamespace(
        calls=calls,
        models=importlib.import_module(f"{PACKAGE}.models"),
        file=lambda content: file_type(io.BytesIO(content), "file"),
        **calls,
    )


def test_it_has_every_call(api):
    paths = json.loads(DOCUMENT.read_text())["paths"]
    assert api.calls.keys() == {call["operationId"] for methods in paths.values() for call in methods.values()}


@pytest.mark.parametrize(
    ("task", "request_type", "options"),
    [
        ("predictions", "PredictionRequest", {}),
        ("attributions", "AttributionRequest", {}),
        ("attributions", "AttributionRequest", {"method": {"name": "occlusion"}}),
        ("counterfactuals", "CounterfactualRequest", {}),
        ("decisions", "DecisionRequest", {}),
        ("offers", "OfferRequest", {"maximise": "loan_amount", "over": {"guarantor": ["yes"]}}),
    ],
)
def test_a_result_is_read_whole(api, demo_server, task, request_type, options):
    body = {"records": [demo.APPLICANT], **options}
    (expected,) = demo_server.client.post(f"/v1/models/demo/{task}", json=body).json()["results"]
    (result,) = api.calls[task]("demo", body=getattr(api.models, request_type).from_dict(body)).results
    assert result.to_dict() == expected | {"cached": True}
    assert not result.additional_properties
    assert type(api.read_explanation(result.id)) is type(result)
    assert api.chart_explanation(result.id).startswith("<svg")
    assert api.verify_explanation(body=api.models.Claim.from_dict(result.to_dict())).differences == []


def test_it_uploads_a_model_runs_a_job_and_reads_an_error(api):
    table = b"x1,x2\n1,2\n4,3\n"
    upload = api.models.BodyUploadModel(model=api.file(graphs.linear([3, 1])), background=api.file(table))
    model = api.upload_model(body=upload)
    assert ([feature.name for feature in model.features], model.names) == (["x1", "x2"], [])
    request = api.models.SendJobFilesBody(records=api.file(table), request='{"task": "attributions"}')
    job = api.send_job(model.id, body=request)
    wait_until(lambda: api.poll_job(job.id).state == "done", 120)
    assert pl.read_parquet(api.download_results(job.id).payload)["output"].to_list() == [5, 15]
    assert len(api.read_results(job.id).results) == api.read_summary(job.id).rows == 2
    assert api.chart_summary(job.id).startswith("<svg")
    api.delete_job(job.id)
    api.delete_model(model.id)
    assert api.describe_model(model.id).code == "model_not_found"


def test_a_chart_has_each_type_that_the_document_gives_it(demo_server):
    (result,) = demo_server.client.post("/v1/models/demo/predictions", json={"records": [demo.APPLICANT]}).json()[
        "results"
    ]
    path = "/v1/explanations/{id}/chart.svg"
    for media_type in json.loads(DOCUMENT.read_text())["paths"][path]["get"]["responses"]["200"]["content"]:
        chart = demo_server.client.get(path.format(id=result["id"]), headers={"Accept": media_type})
        assert chart.headers["content-type"].startswith(media_type)
