"""The application: its routes and its health."""

import importlib
import pkgutil

from fastapi import APIRouter, Depends, FastAPI
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from labnow.live import routes
from labnow.live.auth import AuthMiddleware
from labnow.live.errors import add_error_handlers
from labnow.live.openapi import TOKEN_HELP, add_docs
from labnow.live.routes import pages
from labnow.live.schemas import Health
from labnow.live.service import SensorService


def create_app(service: SensorService, password: str) -> FastAPI:
    app = FastAPI(openapi_url=None, generate_unique_id_function=lambda route: route.name)
    app.add_middleware(AuthMiddleware, password=password, workspace=service.workspace)
    add_error_handlers(app)
    # The middleware checks the token; this only declares it in the OpenAPI document.
    token = Depends(HTTPBearer(scheme_name="Token", description=TOKEN_HELP, auto_error=False))
    for module_info in pkgutil.iter_modules(routes.__path__):
        if add_routes := getattr(importlib.import_module(f"{routes.__name__}.{module_info.name}"), "add_routes", None):
            add_routes(router := APIRouter(tags=[module_info.name.replace("_", "-")], dependencies=[token]), service)
            app.include_router(router)
    pages.add_pages(app)

    failing = {"model": Health, "description": "A background task fails or hangs."}

    @app.get("/health", tags=["health"], response_model=Health, responses={503: failing})
    async def get_health() -> JSONResponse:
        """`ok`; `degraded` while the pages show a problem; or `failing`, which a restart may help. No token."""
        failures = service.tasks.list_failures()
        topics = sorted({*failures, *(topic for _, topic in service.list_problems())} - {"unapplied"})
        status = "failing" if failures else "degraded" if topics else "ok"
        return JSONResponse({"status": status} | ({"problems": topics} if topics else {}), 503 if failures else 200)

    add_docs(app, service)
    return app
