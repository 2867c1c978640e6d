import hashlib
import json

import pytest

from tests.server.api.samples import BACKGROUND, RECORD, attributions, call, linear, problem, result


def test_a_model_is_uploaded_described_listed_and_deleted(demo_server):
    client, files = demo_server.client, linear(11)
    created, again = (demo_server.upload(name, **files) for name in ("贷款 v1", "alias"))
    model = again.json()
    assert (created.status_code, again.status_code, created.json()["id"]) == (201, 200, model["id"])
    assert (model["name"], model["names"]) == ("alias", ["alias", "贷款 v1"])
    assert model["model_hash"] == hashlib.sha256(files["model"]).hexdigest()
    assert client.get("/v1/models/贷款 v1").json() == model | {"name": "贷款 v1"}
    assert model in client.get("/v1/models").json()["models"]
    assert demo_server.upload(**files | {"spec": json.dumps(model["spec"])}).json()["id"] == model["id"]

    result(demo_server, "alias", "attributions", RECORD)
    assert client.delete("/v1/models/alias").status_code == 204
    for gone in (model["id"], "alias", "贷款 v1"):
        assert problem(call(demo_server, gone, "attributions", RECORD)) == (404, "model_not_found")
    assert not list((demo_server.data_dir / "models" / model["id"]).iterdir())


def test_a_name_is_promoted_and_rolled_back_with_no_stale_answer(demo_server):
    ids = {first: demo_server.upload(**linear(first)).json()["id"] for first in (12, 13)}
    for first in (12, 13, 12):
        assert demo_server.client.put("/v1/names/live", json={"id": ids[first]}).json()["id"] == ids[first]
        assert attributions(result(demo_server, "live", "attributions", RECORD)) == {"x1": 2 * first, "x2": -3}
    assert problem(demo_server.client.put("/v1/names/live", json={"id": "0" * 64})) == (404, "model_not_found")
    assert problem(demo_server.client.put(f"/v1/names/{ids[13]}", json={"id": ids[12]})) == (422, "invalid_name")


def test_a_check_file_is_held_against_the_graph_and_remembered(demo_server):
    files = linear(14)
    assert demo_server.upload(**files).json()["export_check"] == "not_run"
    assert demo_server.upload(**files, check=b"x1,x2,prediction\n1,1,13\n1,2,99\n").status_code == 422
    corrected = b"x1,x2,prediction\n1,1,13\n1,2,12\n"
    assert demo_server.upload(**files, check=corrected).json()["export_check"] == "passed"
    assert demo_server.upload(**files).json()["export_check"] == "passed"


def test_a_model_stored_by_another_version_is_described_again(demo_server):
    model = demo_server.upload(**linear(15)).json()
    demo_server.plant("a" * 64, (demo_server.data_dir / "models" / model["id"] / "files.zip").read_bytes())
    assert demo_server.client.get(f"/v1/models/{'a' * 64}").json() == model | {"id": "a" * 64}
    assert result(demo_server, "a" * 64, "predictions", RECORD)["provenance"]["model_id"] == "a" * 64


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": b"not a graph"}, "not an ONNX graph"),
        ({"background": b"x1,x2\n1,high\n"}, "background"),
        ({"spec": b'{"featurs": {}}'}, "Did you mean 'features'"),
        ({"chek": BACKGROUND}, "Did you mean 'check'"),
        ({"name": "../up"}, "A name is"),
    ],
)
def test_a_bad_upload_names_its_cause_and_stores_nothing(demo_server, change, words):
    before = set(demo_server.data_dir.glob("models/*"))
    response = demo_server.upload(**linear(16) | change)
    assert problem(response)[0] == 422
    assert words in response.text
    assert set(demo_server.data_dir.glob("models/*")) == before


def test_an_export_with_external_weights_is_served(demo_server, zoo):
    folder = zoo / "torch_relu_dynamo"
    files = {part: (name, (folder / name).read_bytes()) for part, name in _PARTS.items()}
    assert problem(demo_server.upload(model=files["model"])) == (422, "missing_weights")
    model = demo_server.upload(**files).json()
    assert model["model_hash"] == hashlib.sha256(files["model"][1] + files["weights"][1]).hexdigest()


_PARTS = {"model": "model.onnx", "weights": "model.onnx.data", "background": "background.csv", "spec": "spec.json"}
