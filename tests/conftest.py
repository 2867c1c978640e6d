import os
from pathlib import Path

import pytest

import onnxplain  # noqa: F401 - turns onnxruntime's telemetry off before a test imports it

pytest_plugins = ["tests.servers"]


@pytest.fixture(scope="session")
def zoo():
    """The folder of real exported models."""
    folder = os.environ.get("ONNXPLAIN_ZOO")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set ONNXPLAIN_ZOO to a folder of exported models")
    return Path(folder)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("ONNXPLAIN_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, and ONNXPLAIN_NO_SKIPS is set.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
