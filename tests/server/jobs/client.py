"""What a client of the jobs API does, and a Celery worker to run its jobs."""

import json

from tests.servers import ONNXPLAIN, Process, wait_until


class Worker(Process):
    def __init__(self, log, variables):
        super().__init__([ONNXPLAIN, "worker", "--workers", 1], log, variables)

    def is_ready(self):
        return "worker_listening" in self.log.read_text()


def send(server, model, records, **request):
    file = records if isinstance(records, bytes) else records.write_csv().encode()
    return server.client.post(
        f"/v1/models/{model}/jobs", files={"records": file}, data={"request": json.dumps(request)}
    )


def start(server, model, records, **request):
    """Return the new job's path."""
    response = send(server, model, records, **request)
    assert response.status_code == 202, response.text
    return response.headers["location"]


def poll(server, path, condition=lambda job: job["finished_at"], seconds=120):
    return wait_until(lambda: condition(job := server.client.get(path).json()) and job, seconds)


def lines(server, path):
    return [json.loads(line) for line in server.client.get(f"{path}/results?format=jsonl").iter_lines()]
