"""The command line: one file for each command, which imports what is slow only when it runs."""

import atexit
import functools
import gc
import sys
from collections.abc import Callable
from typing import Any

import typer
from pydantic import ValidationError

from onnxplain.cli.audit import audit
from onnxplain.cli.compile import compile
from onnxplain.cli.demo import demo
from onnxplain.cli.explain import explain
from onnxplain.cli.key import key
from onnxplain.cli.schemas import schemas
from onnxplain.cli.serve import serve
from onnxplain.cli.worker import worker
from onnxplain.contract.base import fault_of
from onnxplain.errors import InvalidRequest, OnnxplainError

app = typer.Typer(
    help="Explain ONNX models.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def _reporting(command: Callable[..., None]) -> Callable[..., None]:
    """Print an error that is the user's to read without a traceback."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except OnnxplainError as error:
            sys.exit(str(error))
        except ValidationError as failure:
            sys.exit(str(InvalidRequest("Some settings are not valid.", [*map(fault_of, failure.errors())])))

    return run


@app.callback()
def _spare_the_collector() -> None:
    # Loading the libraries makes a million objects that last, and walking them takes a quarter of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


for _command in (serve, worker, explain, audit, key, demo, compile, schemas):
    app.command()(_reporting(_command))
