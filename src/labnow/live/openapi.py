"""The OpenAPI document, and the page at /docs that shows it."""

import copy
from functools import cache
from importlib import metadata, resources
from typing import Any

from fastapi import FastAPI, Request
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from flows.workspace.users import Role
from labnow.live.auth import require_role
from labnow.live.errors import ERROR_DESCRIPTIONS
from labnow.live.examples import Examples, build_examples
from labnow.live.routes import get_sensor
from labnow.live.routes.pages import CONTENT_SECURITY_POLICY
from labnow.live.schemas import ErrorResponse
from labnow.live.service import SensorService

TOKEN_HELP = (
    "Your token from `labnow user add NAME --role ROLE`, or the workspace's password. The password is in the file "
    "`.labnow/password` of the workspace, unless the variable `LABNOW_PASSWORD` was set for `labnow up`."
)
INTRODUCTION = (
    f"**The token.** Send `Authorization: Bearer TOKEN`, or press Authorize. {TOKEN_HELP}\n\n"
    "**The examples** change nothing: they repeat stored data, or are a `dry_run`."
)


def add_docs(app: FastAPI, service: SensorService) -> None:
    """Call it once `app` has all its routes."""
    app.mount("/docs/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/docs/static", StaticFiles(packages=[("labnow.live", "docs")]))

    @cache
    def get_base_document() -> dict[str, Any]:
        document = get_openapi(title="labnow", version=metadata.version("labnow"), routes=app.routes)
        _declare_errors(document)
        return document

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> HTMLResponse:
        page = (resources.files("labnow.live") / "docs" / "docs.html").read_bytes()
        return HTMLResponse(page, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    @app.get("/openapi.json", include_in_schema=False)
    @require_role(Role.VIEWER)
    def get_document(request: Request, sensor: str | None = None) -> JSONResponse:
        """It is public, but names the workspace's sensors, tags and values only for a request with a token."""
        document, selected = copy.deepcopy(get_base_document()), None
        remark = "Once you are authorized, they come from this workspace's sensors."
        if "user" in request.scope:
            selected = get_sensor(service, sensor) if sensor else next(iter(service.sensors.values()), None)
            links = [f"[`{name}`](/docs?sensor={name})" for name, each in service.sensors.items() if each != selected]
            remark = f"They are for the sensor `{selected.name}`." if selected else "No sensor is live yet."
            remark += f" Other sensors: {', '.join(links)}." if links else ""
        document["info"]["description"] = f"{INTRODUCTION} {remark}"
        _insert_examples(document, build_examples(service, selected))
        return JSONResponse(document, headers={"Cache-Control": "no-store"})


def _declare_errors(document: dict[str, Any]) -> None:
    """The middleware and the handlers answer for every route, and FastAPI knows of neither."""
    schemas = document["components"]["schemas"]
    schemas[ErrorResponse.__name__] = ErrorResponse.model_json_schema()
    for name in ("HTTPValidationError", "ValidationError"):  # FastAPI's own shape, which the handlers replace
        del schemas[name]
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{ErrorResponse.__name__}"}}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            codes = ["401", "403", "422", "503"] if "security" in operation else ["403"]
            codes += ["400", "413"] * ("requestBody" in operation) + ["404"] * ("{" in path)
            responses = operation["responses"] | {code: {"description": ERROR_DESCRIPTIONS[code]} for code in codes}
            operation["responses"] = {code: {"content": content} | responses[code] for code in sorted(responses)}
            for media_type, media in list(responses["200"]["content"].items()):
                media.setdefault("schema", {"type": "string"} if media_type.startswith("text/") else {})


def _insert_examples(document: dict[str, Any], examples: Examples) -> None:
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            values = examples.parameters | examples.queries.get(key := f"{method} {path}", {})
            for parameter in operation.get("parameters", []):
                if parameter["name"] in values:
                    parameter["example"] = values[parameter["name"]]
            if key in examples.bodies:
                operation["requestBody"]["content"]["application/json"]["example"] = examples.bodies[key]
