"""`onnxplain worker`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from onnxplain import logs
from onnxplain.errors import InvalidRequest


def worker(
    context: typer.Context,
    broker_url: Annotated[str | None, Option(help="The Redis that the service's --broker-url names.")] = None,
    data_dir: Annotated[Path | None, Option(help="The service's folder.", show_default="onnxplain-data")] = None,
    store_url: Annotated[str | None, Option(help="s3://bucket/prefix, in place of the folder.")] = None,
    workers: Annotated[int | None, Option(help="Processes.", show_default="a core each, up to 8")] = None,
) -> None:
    """Run the chunks of a service's jobs. Each option is also a variable: --data-dir is ONNXPLAIN_DATA_DIR."""
    from onnxplain.server.preflight import check_for_worker
    from onnxplain.server.scheduler.celery import work
    from onnxplain.settings import Settings

    settings = Settings(**{name: value for name, value in context.params.items() if value is not None})
    if not settings.broker_url:
        raise InvalidRequest("A worker needs --broker-url. On one machine, `onnxplain serve` runs jobs by itself.")
    logs.capture_libraries()
    check_for_worker(settings.broker_url)
    work(settings, settings.broker_url)
