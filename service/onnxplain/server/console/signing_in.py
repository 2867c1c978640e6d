"""Exchange a key for a session's cookie, and give it up again."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from onnxplain.errors import Forbidden, Unauthorized
from onnxplain.server import sessions
from onnxplain.server.console.pages import PageRoute, render
from onnxplain.server.dependencies import Anyone, Serving
from onnxplain.server.keys import Keyring
from onnxplain.server.sites import is_foreign

router = APIRouter(route_class=PageRoute)

_OWN_PAGE = re.compile(r"/console(/[\w.-]+)+")


@router.get(sessions.SIGN_IN)
async def show_form(_: Anyone, request: Request) -> Response:
    if request.app.state.keyring is None:
        return RedirectResponse("/", 303)
    return await render(request, "sign_in", next="/")


@router.post(sessions.SIGN_IN)
async def sign_in(service: Serving, _: Anyone, request: Request) -> Response:
    _require_own_page(request)
    keyring: Keyring | None = request.app.state.keyring
    form = await request.form()
    wanted = str(form.get("next"))
    response = RedirectResponse(wanted if _OWN_PAGE.fullmatch(wanted) else "/", 303)
    if keyring is None:
        return response
    try:
        key = keyring.admit(str(form.get("key", "")).strip())
    except Unauthorized as error:
        return await render(request, "sign_in", error=error, next=wanted, is_wrong=True)
    request.scope["key"] = key  # for the log
    response.set_cookie(
        sessions.COOKIE,
        sessions.new_token(key, service.store.secret),
        path=request.scope["root_path"] or "/",
        secure=request.headers.get("origin", "").startswith("https:"),  # Behind a proxy, only the browser knows.
        httponly=True,
        samesite="lax",
    )
    return response


@router.post(sessions.SIGN_OUT)
async def sign_out(_: Anyone, request: Request) -> Response:
    _require_own_page(request)
    response = RedirectResponse(sessions.SIGN_IN, 303)
    response.delete_cookie(sessions.COOKIE, path=request.scope["root_path"] or "/")
    return response


def _require_own_page(request: Request) -> None:
    """Even a site that may call the API may not choose who is signed in."""
    if is_foreign(request.scope, dict(request.scope["headers"])):
        raise Forbidden("Sign in and out on the console's own pages.", code="foreign_origin")
