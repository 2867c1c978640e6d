"""Record a small store with a past: promotions, a deleted model, references, keys and a job that was cut short.

    python -m tests.releases.record_history ../released

It is run like record.py, and writes VERSION-history.tar.xz for the tests of migration.
"""

import json
import subprocess
import sys
from pathlib import Path

from tests import graphs
from tests.releases.record import RECORD, applicants, lender, recording
from tests.server.jobs import client as jobs
from tests.servers import ONNXPLAIN, environment, serve


def make_key(variables, name, *options):
    command = [ONNXPLAIN, "key", name, "--role", "explain", "--role", "read", "--role", "manage", *options]
    return subprocess.check_output(command, env=environment(**variables), text=True).strip()


def upload(server, name, weight):
    return server.upload(name, **lender(graphs.linear([weight, 0.5, 0.25]), 4)).raise_for_status().json()["id"]


def retain(server, model, task, references):
    body = {"records": [RECORD] * len(references), "retain": True}
    if any(references):
        body["references"] = references
    response = server.client.post(f"/v1/models/{model}/{task}", json=body)
    assert response.is_success, response.text


def finish_job(server, model):
    path = jobs.start(server, model, applicants(5), task="predictions")
    job = jobs.poll(server, path)
    return {"path": path, "job": job, "csv": server.client.get(f"{path}/results?format=csv").text}


def record_history(server):
    client = server.client
    ids = {"first": upload(server, "loans", 1)}
    retain(server, "loans", "decisions", ["application-1", "申请-2"])
    finished = [finish_job(server, "loans")]
    ids["second"] = upload(server, "loans", 0.9)
    retain(server, "loans", "decisions", ["application-1"])
    client.put("/v1/names/Champion", json={"id": ids["second"]}).raise_for_status()
    ids["cards"] = upload(server, "cards", 0.8)
    retain(server, "cards", "predictions", ["card-1"])
    ids["unnamed"] = upload(server, None, 0.7)
    retain(server, ids["unnamed"], "attributions", [None])
    ids["deleted"] = upload(server, "retired", 0.6)
    finished.append(finish_job(server, "retired"))
    client.delete("/v1/models/retired").raise_for_status()
    results = {}
    for model in client.get("/v1/models").json()["models"]:
        found = client.post("/v1/explanations/search", json={"model": model["id"]}).json()
        for retained_id, at in zip([one["retained_id"] for one in found["results"]], found["retained_at"], strict=True):
            results[retained_id] = {"retained_at": at, "served": client.get(f"/v1/explanations/{retained_id}").text}
    unfinished = jobs.start(server, "cards", applicants(3_000), task="decisions")
    return {"ids": ids, "results": results, "jobs": finished, "unfinished": unfinished}


def main(checkout):
    with recording(checkout, suffix="-history") as (folder, variables):
        variables |= {"ONNXPLAIN_KEYS_FILE": folder / "keys.json"}
        keys = {"admin": make_key(variables, "admin"), "loans": make_key(variables, "loans", "--model", "loans")}
        server = serve(folder, **variables)
        server.client.headers["Authorization"] = f"Bearer {keys['admin']}"
        with server:
            answers = record_history(server)
        (folder / "answers.json").write_text(json.dumps(answers | {"keys": keys}))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
