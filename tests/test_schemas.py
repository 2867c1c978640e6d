from pathlib import Path

from onnxplain.cli.schemas import schemas

PUBLISHED = Path(__file__).parents[1] / "schemas"


def test_the_published_schemas_are_current(tmp_path):
    schemas(tmp_path)
    stale = [file.name for file in tmp_path.iterdir() if file.read_bytes() != (PUBLISHED / file.name).read_bytes()]
    assert stale == [], "run `make schemas`"
