"""Liveness, readiness and metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from onnxplain.errors import Unavailable
from onnxplain.server.dependencies import CanRead, Serving

router = APIRouter(tags=["Operations"])


@router.get("/healthz")
async def liveness() -> dict[str, str]:
    """The process answers."""
    return {"status": "alive"}


@router.get("/readyz")
async def readiness(service: Serving) -> dict[str, str]:
    """A worker is warm, and the models' names are known. `degraded`: the store or the database is out of reach."""
    if not service.is_ready:
        raise Unavailable("The service is starting, has no worker, or has lost track of its models.", code="not_ready")
    return {"status": "ready" if all(service.names.reaches.values()) else "degraded"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: Serving, principal: CanRead) -> Response:
    """Prometheus metrics. They cover every model, so a key that is limited to some cannot read them."""
    return Response(service.read_metrics(principal), media_type=CONTENT_TYPE_LATEST)
