"""Pages for analysts, rendered by the server. They turn forms into the API's own calls, and hold no logic."""

from fastapi import APIRouter

from onnxplain.server.console import applicants, jobs, models, names, retained, signing_in, trends
from onnxplain.server.console.editing import pages as editing

router = APIRouter(include_in_schema=False)
for _pages in (models, applicants, jobs, editing, names, retained, signing_in, trends):
    router.include_router(_pages.router)
