"""Pages for analysts, rendered by the server. They turn forms into the API's own calls, and hold no logic."""

from fastapi import APIRouter

from onnxplain.server.console import applicants, jobs, models, signing_in

router = APIRouter(include_in_schema=False)
for _pages in (models, applicants, jobs, signing_in):
    router.include_router(_pages.router)
