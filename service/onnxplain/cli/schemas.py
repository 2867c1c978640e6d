"""`onnxplain schemas`"""

import json
from pathlib import Path


def schemas(folder: Path) -> None:
    """Write the OpenAPI document and the spec's JSON Schema into a folder."""
    from onnxplain.contract.spec import Spec
    from onnxplain.server.app import routes_app

    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    documents = {"openapi.json": routes_app().openapi(), "spec.schema.json": dialect | Spec.model_json_schema()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
