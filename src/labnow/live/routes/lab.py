"""Lab results."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from flows.workspace.users import Role
from labnow.live.auth import CurrentUser, require_role
from labnow.live.lab_changes import (
    Conflict,
    ConflictError,
    PostedResult,
    UndoRequest,
    check_results,
    post_results,
    undo_changes,
)
from labnow.live.lab_history import ResultPage, list_results
from labnow.live.payloads import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, LabResult, Limit, Offset
from labnow.live.routes import MAX_ITEMS, get_sensor
from labnow.live.service import SensorService

Search = Annotated[str, Query(max_length=200, description="words in the time, value, batch, user or reason")]
Replace = Annotated[bool, Query(description="false refuses to replace another value for the same sampled time")]


class ConflictResponse(BaseModel):
    detail: str
    conflicts: list[Conflict]


def add_routes(router: APIRouter, service: SensorService) -> None:
    writing: dict[str, Any] = {
        "response_model": list[PostedResult],
        "responses": {409: {"model": ConflictResponse, "description": "Another value is stored; nothing was saved."}},
    }

    @router.get("/api/sensors/{name}/lab")
    @require_role(Role.VIEWER)
    def list_lab_results(
        name: str,
        search: Search = "",
        start: str | None = None,
        end: str | None = None,
        offset: Offset = 0,
        limit: Limit = DEFAULT_PAGE_SIZE,
    ) -> ResultPage:
        """The results from all sources that were sampled from `start` to `end`, each with its history."""
        return list_results(get_sensor(service, name), search, start, end, offset, limit)

    @router.post("/api/sensors/{name}/lab", **writing)
    @require_role(Role.OPERATOR)
    def post_lab(
        name: str,
        results: Annotated[list[LabResult], Body(max_length=MAX_ITEMS)],
        user: CurrentUser,
        replace: Replace = True,
        dry_run: Annotated[bool, Query(description="check the request, and change nothing")] = False,
    ) -> list[PostedResult] | JSONResponse:
        """Store, correct or withdraw lab results, and answer with what became of each."""
        sensor = get_sensor(service, name)
        if dry_run:
            return _handle_conflict(lambda: check_results(sensor, results, replace))
        return _handle_conflict(lambda: post_results(sensor, results, user.to_actor(), replace))

    @router.post("/api/sensors/{name}/lab/undo", **writing)
    @require_role(Role.OPERATOR)
    def post_undo(
        name: str, requests: Annotated[list[UndoRequest], Body(max_length=MAX_PAGE_SIZE)], user: CurrentUser
    ) -> list[PostedResult] | JSONResponse:
        """Restore the value from before each change, unless the result has been changed again."""
        return _handle_conflict(lambda: undo_changes(get_sensor(service, name), requests, user.to_actor()))


def _handle_conflict(write: Callable[[], list[PostedResult]]) -> list[PostedResult] | JSONResponse:
    try:
        return write()
    except ConflictError as error:
        return JSONResponse(ConflictResponse(detail=str(error), conflicts=error.conflicts).model_dump(), 409)
