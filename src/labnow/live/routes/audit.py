"""The audit trail."""

from fastapi import APIRouter
from fastapi.responses import Response

from flows.registry.trail import TrailEntry, format_trail, read_trail
from flows.workspace.users import Role
from labnow.live.auth import require_role
from labnow.live.service import SensorService


def add_routes(router: APIRouter, service: SensorService) -> None:
    @router.get("/api/audit")
    @require_role(Role.ENGINEER)
    def list_audit_entries(
        start: str | None = None, end: str | None = None, sensor: str | None = None
    ) -> list[TrailEntry]:
        """Who changed what, from `start` to `end` by the server's wall clock. A date stands for the whole day."""
        return read_trail(service.workspace, start, end, sensor)

    @router.get("/api/audit.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    @require_role(Role.ENGINEER)
    def export_audit_entries(start: str | None = None, end: str | None = None, sensor: str | None = None) -> Response:
        """The same entries as a CSV file."""
        content = format_trail(read_trail(service.workspace, start, end, sensor)).encode("utf-8-sig", "replace")
        return Response(
            content, media_type="text/csv", headers={"Content-Disposition": "attachment; filename=audit.csv"}
        )
