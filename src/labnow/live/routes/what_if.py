"""What-if, and the tags that it can change."""

from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import Field

from flows.workspace.users import Role
from labnow.live.auth import require_role
from labnow.live.routes import get_sensor
from labnow.live.service import SensorService
from labnow.live.what_if import TagState, WhatIfResponse, list_tag_states, predict_what_if

Change = Annotated[float, Field(allow_inf_nan=False, gt=-1e12, lt=1e12)]


def add_routes(router: APIRouter, service: SensorService) -> None:
    @router.get("/api/sensors/{name}/tags")
    @require_role(Role.VIEWER)
    def list_tags(name: str) -> list[TagState]:
        """The live version's tags, with their present values, in order of influence."""
        return list_tag_states(get_sensor(service, name))

    @router.post("/api/sensors/{name}/what-if", responses={409: {"description": "The sensor has no prediction."}})
    @require_role(Role.VIEWER)
    def post_what_if(name: str, changes: dict[str, Change]) -> WhatIfResponse:
        """The prediction if tags were higher by these amounts. It shows association, not cause."""
        sensor = get_sensor(service, name)
        if (latest := sensor.get_latest())["prediction"] is None:
            raise HTTPException(409, f"There is no prediction to start from. {latest['reason']}")
        return predict_what_if(sensor, changes, latest)
