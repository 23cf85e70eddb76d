"""The pages, and what they load."""

import mimetypes
from importlib import resources
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.responses import HTMLResponse, Response
from fastapi.staticfiles import StaticFiles

from flows.workspace.users import Role
from labnow.live import panels
from labnow.live.auth import require_role
from labnow.live.routes import get_sensor
from labnow.live.service import SensorService

# Inline styles are for the report, whose frame inherits this policy.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class RevalidatedFiles(StaticFiles):
    """A browser that cached modules without asking would mix two releases after an upgrade."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def add_pages(app: FastAPI) -> None:
    # The Windows registry may map .js to text/plain, and browsers refuse such a module.
    mimetypes.add_type("text/javascript", ".js")
    static_directory = resources.files("labnow.live") / "static"
    app.mount("/static", RevalidatedFiles(directory=str(static_directory)))

    @app.get("/", include_in_schema=False)
    @app.get("/sensors/{name}", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        return HTMLResponse(
            (static_directory / "page.html").read_bytes(), headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY}
        )


def add_routes(router: APIRouter, service: SensorService) -> None:
    details = panels.DetailsCache()

    @router.get("/api/panels/overview", include_in_schema=False)
    @require_role(Role.VIEWER)
    def get_overview() -> panels.Cards:
        return panels.build_cards(service)

    @router.get("/api/panels/{name}/headline", include_in_schema=False)
    @require_role(Role.VIEWER)
    def get_headline(name: str) -> panels.Cards:
        return panels.build_cards(service, get_sensor(service, name))

    @router.get("/api/panels/{name}/details", include_in_schema=False)
    @require_role(Role.VIEWER)
    def get_details(name: str) -> panels.Details:
        return details.get_details(get_sensor(service, name))
