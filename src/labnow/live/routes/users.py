"""The signed-in user."""

from fastapi import APIRouter

from flows.workspace.users import Role, User
from labnow.live.auth import CurrentUser, require_role
from labnow.live.service import SensorService


def add_routes(router: APIRouter, service: SensorService) -> None:
    @router.get("/api/me")
    @require_role(Role.VIEWER)
    async def get_me(user: CurrentUser) -> User:
        """The name and the role that the token stands for. The workspace's password is the engineer `password`."""
        return user
