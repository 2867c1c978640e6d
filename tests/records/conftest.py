import pytest

from tests.records.lender import Lender


@pytest.fixture(scope="package", params=["sqlite", "postgresql"])
def lender(request, tmp_path_factory):
    """Two replicas on one store and one database. Tests share them, so each takes names and models of its own."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
    with Lender(tmp_path_factory.mktemp("lender"), url).running() as lender:
        yield lender
