"""Under Kubernetes: its variables, its limits on CPU, a read-only root, and the end of a pod."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import ValidationError

from onnxplain.cpus import usable_cpus
from onnxplain.errors import InvalidRequest
from onnxplain.server.app import create_app
from onnxplain.settings import Settings
from tests.server.api.samples import keep_busy, spinning
from tests.servers import ONNXPLAIN, environment, serve


def test_the_variables_of_services_named_like_us_change_no_setting(monkeypatch):
    expected = Settings()
    for name in ("", *(f"_{field.upper()}" for field in Settings.model_fields), "_REDIS", "_DATABASE", "_BROKER"):
        address = "tcp://10.0.0.11:6379"
        links = {"SERVICE_HOST": "10.0.0.11", "SERVICE_PORT": "6379", "PORT": address, "PORT_6379_TCP": address}
        for suffix, value in links.items():
            monkeypatch.setenv(f"ONNXPLAIN{name}_{suffix}", value)
    assert Settings() == expected
    assert Settings(port=9000).port == 9000
    monkeypatch.setenv("ONNXPLAIN_PORT", "eighty")
    with pytest.raises(ValidationError):
        Settings()


@pytest.mark.parametrize(
    ("listed", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"}, 4),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ("4:cpuset:/a\n3:cpu:/b", {"cpu/a/cpu.cfs_quota_us": "1000", "cpu/a/cpu.cfs_period_us": "1000"}, 16),
    ],
)
def test_a_quota_limits_the_cpus(tmp_path, monkeypatch, listed, files, cpus):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    for name, text in ({f"sys/fs/cgroup/{name}": files[name] for name in files} | {"proc/self/cgroup": listed}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == cpus


def test_one_allowed_cpu_gives_one_worker():
    script = "from onnxplain.settings import Settings; print(Settings().workers)"
    command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), sys.executable, "-c", script]
    assert subprocess.check_output(command, env=environment()) == b"1\n"


def test_no_library_of_the_api_process_starts_a_thread_for_each_of_the_hosts_cpus(demo_server, tmp_path):
    assert demo_server.client.get("/console/models/demo").is_success
    mapped = Path(f"/proc/{demo_server.process.pid}/maps").read_text()
    assert [name for name in ("libgomp", "polars", "pydantic_core") if name in mapped] == ["pydantic_core"]
    script = """
import threadpoolctl, uvicorn
from onnxplain.cli import app
uvicorn.Server.run = lambda *_: print([pool["num_threads"] for pool in threadpoolctl.threadpool_info()])
app()
"""
    command = [sys.executable, "-c", script, "serve", "--port", "0", "--data-dir", tmp_path]
    assert subprocess.check_output(command, text=True, env=environment()).splitlines()[-1] == "[1]"


def test_no_writable_temporary_folder_is_named_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: [str(tmp_path / "none")])
    with pytest.raises(InvalidRequest, match="TMPDIR"):
        create_app(Settings(data_dir=tmp_path))


def test_a_read_only_working_directory_is_named_at_the_start(tmp_path):
    tmp_path.chmod(0o555)
    bound_by_modes = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    command = [*bound_by_modes, ONNXPLAIN, "serve", "--port", "0"]
    refused = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=60)
    assert (refused.returncode, "Set --data-dir" in refused.stderr) == (1, True)


def test_a_request_that_outlasts_the_drain_gets_a_problem(tmp_path):
    with serve(tmp_path, ONNXPLAIN_DRAIN_SECONDS=1) as server, ThreadPoolExecutor() as threads:
        server.upload("spinning", **spinning()).raise_for_status()
        request = keep_busy(server, threads, 1e15)
        server.process.terminate()
        response = request.result()
        assert (response.status_code, response.json()["code"]) == (503, "shutting_down")
        assert (response.headers["content-type"], response.headers["retry-after"]) == ("application/problem+json", "1")
        server.process.wait(10)
