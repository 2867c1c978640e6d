"""What a route or a page takes as parameters: the service, and a principal who has the role that it needs."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase

from onnxplain.server.auth import Principal
from onnxplain.server.keys import Key, Role
from onnxplain.server.state import Service


async def current_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


class RequireRole(SecurityBase):
    """Gives the principal whose key the middleware found, if the key has a role. With no role, any key will do."""

    model = HTTPBearer()
    scheme_name = "key"

    def __init__(self, role: Role | None) -> None:
        self.role = role

    async def __call__(self, request: Request) -> Principal:
        return self.authorise(request.scope["key"], await current_service(request))

    def authorise(self, key: Key, service: Service) -> Principal:
        principal = Principal(key, service.names)
        if self.role:
            principal.require_role(self.role)
        return principal


Serving = Annotated[Service, Depends(current_service)]
CanManage = Annotated[Principal, Depends(RequireRole(Role.MANAGE))]
CanExplain = Annotated[Principal, Depends(RequireRole(Role.EXPLAIN))]
CanRead = Annotated[Principal, Depends(RequireRole(Role.READ))]
Anyone = Annotated[Principal, Depends(RequireRole(None))]
