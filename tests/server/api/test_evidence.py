"""What an upload shows against itself, on a running service."""

import json

from onnxplain.storage.models import ModelFiles
from tests.engine.model.test_evidence import LOANS, WIDE, export

SWAPPED = LOANS[["age", "income", "debt_ratio", "late_payments", "score"]]


def test_an_upload_is_refused_where_a_stored_model_only_shows_the_evidence(demo_server):
    files = ModelFiles(export(WIDE["lightgbm"]()), SWAPPED.to_csv(index=False).encode())
    refusal = demo_server.upload(model=files.model, background=files.background)
    assert (refusal.status_code, refusal.json()["code"]) == (422, "wrong_column_order")

    stored_id = "e" * 64
    demo_server.plant(stored_id, files.pack())
    url = f"/v1/models/{stored_id}"
    assert "wrong_column_order" in [warning["code"] for warning in demo_server.client.get(url).json()["warnings"]]
    records = json.loads(SWAPPED[:40].to_json(orient="records"))
    assert len(demo_server.client.post(f"{url}/attributions", json={"records": records}).json()["results"]) == 40
    assert demo_server.client.delete(url).is_success
