"""What can be held of the container files with no engine to run them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from onnxplain.settings import Settings
from tests.servers import environment, free_port

ROOT = Path(__file__).parents[1]
DOCKERFILE, COMPOSE = (ROOT / "Dockerfile").read_text(), (ROOT / "docker" / "compose.yaml").read_text()


def test_every_variable_is_a_setting():
    named = {name.lower() for name in re.findall(r"ONNXPLAIN_(\w+)", DOCKERFILE + COMPOSE)}
    assert len(named) > 5
    assert named <= Settings.model_fields.keys()


def test_the_health_check_tells_a_ready_service_from_none(demo_server):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK .*\n +CMD (.*)", DOCKERFILE)[1])
    checks = [
        subprocess.run([sys.executable, *arguments], env=environment(ONNXPLAIN_PORT=port), capture_output=True)
        for port in (demo_server.client.base_url.port, free_port())
    ]
    assert [check.returncode for check in checks] == [0, 1]


def test_redis_is_out_of_reach_and_keeps_nothing():
    compose = yaml.safe_load(COMPOSE)
    redis = compose["services"]["redis"]
    assert redis.keys().isdisjoint({"ports", "volumes"})
    assert all(compose["networks"][network]["internal"] for network in redis["networks"])
    assert redis["command"][1:5] == ["--save", "", "--appendonly", "no"]


def test_only_the_api_reaches_postgresql():
    services = yaml.safe_load(COMPOSE)["services"]
    assert services["postgres"]["network_mode"] == "none"
    mounting = {name for name, service in services.items() if "database-socket:" in str(service.get("volumes"))}
    assert mounting == {"api", "postgres"}


def test_our_containers_write_only_to_their_volumes():
    services = yaml.safe_load(COMPOSE)["services"]
    for name in ("api", "worker"):
        assert services[name]["read_only"]
        assert {"data:/data", "/tmp"} <= set(services[name]["volumes"])
