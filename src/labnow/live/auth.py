"""What every request passes before it is read: origin, token, role and size."""

import inspect
import secrets
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.routing import RouteContext, iter_route_contexts
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flows.workspace.paths import Workspace
from flows.workspace.users import PASSWORD_USER, Role, User, find_user
from pipeline.errors import InputError

MAX_BODY_BYTES = 8 * 2**20
PROTECTED_PATHS = ("/api/", "/metrics")  # All else is the same for every plant.
SCHEMA_PATH = "/openapi.json"  # It is public, but has examples from the workspace for a request with a token.
TOO_LARGE = f"The body is over {MAX_BODY_BYTES // 2**20} MB. Send it in parts, or put a file in the inbox."


def require_role[F: Callable[..., Any]](role: Role) -> Callable[[F], F]:
    """State the least role for a route, below its `router` decorator. Without it, the route refuses every user."""

    def mark_endpoint(endpoint: F) -> F:
        vars(endpoint)["required_role"] = role
        endpoint.__doc__ = f"{inspect.getdoc(endpoint) or ''}\n\nRequires the role `{role}` or a higher one."
        return endpoint

    return mark_endpoint


def get_required_role(route: RouteContext) -> Role | None:
    return getattr(route.endpoint, "required_role", None)


async def get_current_user(request: Request) -> User:
    return request.user


CurrentUser = Annotated[User, Depends(get_current_user)]


class AuthMiddleware:
    def __init__(self, app: ASGIApp, password: str, workspace: Workspace) -> None:
        if not password.strip():
            raise ValueError("`password` is blank, which would admit a request without a token.")
        self.app, self.password, self.users_file = app, password, workspace.users_file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._check_request(scope)):
            status, reason = refusal
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            await JSONResponse({"detail": reason}, status, challenge)(scope, receive, send)
            return
        size = 0

        async def receive_limited() -> Message:  # A chunked body states no length.
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        await self.app(scope, receive_limited, send)

    def _check_request(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
            return 403, "Requests from pages of another origin are refused."
        if scope["path"].startswith(PROTECTED_PATHS) or (scope["path"] == SCHEMA_PATH and "authorization" in headers):
            try:
                scope["user"] = user = self._authenticate_user(headers.get("authorization", ""))
            except InputError, OSError:
                return 503, "The list of users cannot be read; `labnow user list` says why. The password still works."
            if not user:
                return 401, "Send your token, or the workspace's password, as a bearer token."
            if user is not PASSWORD_USER and (problem := _check_role(scope, user)):
                return 403, problem
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, TOO_LARGE
        return None

    def _authenticate_user(self, authorization: str) -> User | None:
        scheme, _, text = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        if secrets.compare_digest(token := text.encode("latin-1"), self.password.encode()):
            return PASSWORD_USER
        return find_user(self.users_file, token)


def _check_role(scope: Scope, user: User) -> str | None:
    """Return why `user` may not call the route. Where none matches, the router answers 404 or 405."""
    for route in iter_route_contexts(scope["app"].routes):
        if route.matches(scope)[0] == Match.FULL:
            if not (role := get_required_role(route)):
                return "This call states no role, so it is refused."
            return None if user.role.includes_role(role) else f"This needs the role {role}; yours is {user.role}."
    return None
