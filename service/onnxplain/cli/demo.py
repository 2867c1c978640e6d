"""`onnxplain demo`"""

from pathlib import Path


def demo(folder: Path) -> None:
    """Write the demo's model, background and spec into a new folder, with a request and labelled applicants to try."""
    from onnxplain.demo import sample_files
    from onnxplain.errors import Conflict

    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise Conflict(f"{folder} is in use. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in sample_files().items():
        (folder / name).write_bytes(content)
