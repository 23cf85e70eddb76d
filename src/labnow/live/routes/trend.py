"""The trend of any period, for the chart and as a file."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query
from fastapi.responses import Response

from flows.workspace.users import Role
from labnow.live.auth import require_role
from labnow.live.routes import get_sensor
from labnow.live.service import SensorService
from labnow.live.trend.assembly import build_trend
from labnow.live.trend.export import export_trend_csv
from labnow.live.trend.history import HistoryCache
from labnow.live.trend.period import resolve_period
from labnow.live.trend.schema import Trend

Period = Annotated[str | None, Query(max_length=40, description="a duration that ends at `end`", examples=["8h"])]
Width = Annotated[int, Query(ge=10, le=4000, description="the number of time buckets")]


class CsvResponse(Response):
    media_type = "text/csv"


def add_routes(router: APIRouter, service: SensorService) -> None:
    histories = HistoryCache(service)

    @asynccontextmanager
    async def update_in_background(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=histories.update_summaries, args=[stop], name="trend", daemon=True).start()
        yield
        stop.set()

    router.include_router(APIRouter(lifespan=update_in_background))

    @router.get("/api/sensors/{name}/trend")
    @require_role(Role.VIEWER)
    def get_trend(
        name: str, start: str | None = None, end: str | None = None, period: Period = None, width: Width = 800
    ) -> Trend:
        """What was served in a period, reduced so that its peaks stay, with statuses, versions, batches and results."""
        sensor = get_sensor(service, name)
        return build_trend(histories.get_history(sensor), *resolve_period(sensor, start, end, period), width)

    @router.get("/api/sensors/{name}/trend.csv", response_class=CsvResponse)
    @require_role(Role.VIEWER)
    def get_trend_csv(name: str, start: str | None = None, end: str | None = None, period: Period = None) -> str:
        """Every value of the trend in a period, and its lab results."""
        sensor = get_sensor(service, name)
        return export_trend_csv(histories.get_history(sensor), *resolve_period(sensor, start, end, period))
