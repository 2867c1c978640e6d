"""`onnxplain key`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxplain.server.keys import Role, add_key


def key(
    name: Annotated[str, Argument(help="Who will hold it. The log shows this.")],
    keys_file: Annotated[Path, Option(envvar="ONNXPLAIN_KEYS_FILE", dir_okay=False)],
    role: Annotated[list[Role], Option(help="Repeat for several.")],
    model: Annotated[list[str] | None, Option(help="Limit it to this name or id. Repeat for several.")] = None,
) -> None:
    """Make an API key and print it, once. The file keeps only its hash; remove that entry to revoke it."""
    print(add_key(keys_file, name, role, model))
