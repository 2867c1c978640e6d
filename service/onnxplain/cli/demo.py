"""`onnxplain demo`"""

from pathlib import Path


def demo(folder: Path) -> None:
    """Write the demo's model.onnx, background.csv and spec.json into a new folder, to try uploads and jobs with."""
    from onnxplain.demo import build
    from onnxplain.errors import Conflict

    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise Conflict(f"{folder} is in use. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in zip(("model.onnx", "background.csv", "spec.json"), build(), strict=True):
        (folder / name).write_bytes(content)
