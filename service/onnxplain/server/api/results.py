"""Read, erase and verify results."""

from functools import reduce
from operator import or_
from typing import Any

from fastapi import APIRouter, Response

from onnxplain.contract.tasks import TASKS
from onnxplain.contract.verification import Claim, Verification
from onnxplain.server.bodies import CLAIM, BoundedRoute, takes
from onnxplain.server.dependencies import CanExplain, CanManage, CanRead, Serving

router = APIRouter(tags=["Results"], route_class=BoundedRoute)

# A generated client takes the first that fits, and every result has the fields that a prediction must have.
_RESULTS: Any = reduce(or_, (task.result for task in reversed(TASKS.values())))


@router.get("/v1/explanations/{id}", response_model=_RESULTS)
async def read_explanation(service: Serving, principal: CanRead, id: str) -> Response:
    """Return a result by its `id`, while it is cached, or by its `retained_id`."""
    return Response(await service.results.get(principal, id), media_type="application/json")


@router.delete("/v1/explanations/{id}", status_code=204)
async def erase_explanation(service: Serving, principal: CanManage, id: str) -> None:
    """Erase a cached result by its `id`; or by its `retained_id`, a retained one and its cached copy."""
    await service.results.erase(principal, id)


@router.post("/v1/verifications")
@takes(CLAIM)
async def verify_explanation(service: Serving, principal: CanExplain, claim: Claim) -> Verification:
    """Recompute a result, without the cache, and name what differs."""
    return await service.explanations.verify(principal, claim)
