"""The OpenAPI document against the service: its examples run, and generated calls get answers that it describes."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.servers import ONNXPLAIN, environment, serve, wait_until

# Raise it for a long pass.
EXAMPLES = os.environ.get("ONNXPLAIN_FUZZ_EXAMPLES", "15")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One of its own, as these tests delete things."""
    with serve(tmp_path_factory.mktemp("document"), "--demo") as server:
        yield server


def test_the_docs_page_loads_nothing_from_elsewhere(server):
    page = server.client.get("/docs").text
    assets = re.findall(r'(?:src|href)="(.*?)"', page)
    assert "//" not in "".join(assets)
    assert {server.client.get(asset).status_code for asset in assets} == {200}
    assert '"validatorUrl": null' in page


def test_each_calls_example_runs_against_the_demo(server, tmp_path):
    subprocess.run([ONNXPLAIN, "demo", tmp_path], check=True)
    files = {
        file.stem: file.read_bytes() for file in tmp_path.iterdir() if file.stem in ("model", "background", "spec")
    }
    paths = server.client.get("/openapi.json").json()["paths"]
    wait_until(lambda: server.client.get("/v1/jobs").json()["jobs"][0]["state"] == "done", 120)
    calls = [(method, path, call) for path, methods in paths.items() for method, call in methods.items()]
    assert len(calls) > 20
    for method, path, call in sorted(calls, key=lambda call: (call[0] == "delete", call[1] == "/v1/models/{model}")):
        required = {
            one["name"]: one["examples"]["demo"]["value"] for one in call.get("parameters", []) if one["required"]
        }
        bodies = call.get("requestBody", {}).get("content", {})
        body = {"json": bodies["application/json"]["examples"]["demo"]["value"]} if "application/json" in bodies else {}
        parts = {"spec": files["spec"]} if path.endswith("/revisions") else files
        response = server.client.request(
            method, path.format(**required), **body or {"files": parts if bodies else None}
        )
        assert response.is_success, f"{method} {path}: {response.text}"
    assert server.upload("demo", **files).status_code == 201


def test_generated_calls_get_no_5xx_and_no_answer_outside_the_schema(server, tmp_path):
    # Most calls go to the demo, to get past its 404. It must outlive them, so nothing deletes a model.
    (tmp_path / "schemathesis.toml").write_text(
        '[dictionaries.models]\nvalues = ["demo"]\n'
        '[parameters]\n"path.model" = {dictionary = "models", probability = 0.8}\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(ONNXPLAIN).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    command += ["--seed", "1", "--max-examples", EXAMPLES, "--exclude-operation-id", "delete_model"]
    command += ["--generation-database", "none", "--suppress-health-check", "all", "--request-timeout", "120"]
    if "ONNXPLAIN_FUZZ_EXAMPLES" not in os.environ:
        command += ["--phases", "examples,fuzzing"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment(NO_PROXY="127.0.0.1"))
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert server.metric('onnxplain_request_seconds_count{method="POST",route="/v1/verifications",status="422"}') > 0
