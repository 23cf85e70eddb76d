"""Readings in, predictions out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import prometheus_client as prometheus
from fastapi import APIRouter, Body, Query
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from flows.adapters.webhook import ALL_SENSORS
from flows.registry.reports import render_version_report
from flows.registry.store import Registry
from flows.workspace.audit import MAX_REASON_LENGTH
from flows.workspace.users import Role
from labnow.live import readings
from labnow.live.auth import CurrentUser, require_role
from labnow.live.routes import MAX_ITEMS, get_sensor
from labnow.live.schemas import LatestPrediction, Prediction, ProcessRow, SensorSummary, ServedPrediction, WithdrawnRows
from labnow.live.sensor import collect_latest
from labnow.live.served import list_served_values
from labnow.live.service import SensorService
from pipeline.errors import InputError

Readings = Annotated[list[ProcessRow], Body(max_length=MAX_ITEMS)]
GAUGES = {  # by field of the latest prediction
    "prediction": "The latest prediction",
    "lower": "The lower end of its 90% range",
    "upper": "The upper end of its 90% range",
    "base_prediction": "The prediction without lab feedback",
    "correction": "The part of the prediction that lab feedback adds",
    "control_value": "The value for a controller",
    "status_code": "The status; 0 is ok",
    "stale": "1 if the prediction is not fresh",
    "correction_limited": "1 if max_correction binds",
    "feedback_frozen": "1 if lab feedback is frozen",
}


@dataclass(frozen=True)
class LatestValueCollector(Collector):
    """The figures are made anew for each scrape, so that a removed sensor leaves none behind."""

    service: SensorService

    def collect(self) -> Iterator[Metric]:
        responses = collect_latest(self.service.sensors)
        for key, meaning in GAUGES.items():
            gauge = GaugeMetricFamily(f"labnow_{key}", meaning, labels=["sensor"])
            for name, response in responses.items():
                gauge.add_metric([name], math.nan if response[key] is None else response[key])
            yield gauge
        counter = CounterMetricFamily("labnow_predictions", "Predictions served", labels=["sensor", "status"])
        for name, sensor in self.service.sensors.items():
            for status, count in sensor.status_counts.items():
                counter.add_metric([name, status], count)
        yield counter


def add_routes(router: APIRouter, service: SensorService) -> None:
    registry = prometheus.CollectorRegistry()
    timing = prometheus.Histogram("labnow_post_seconds", "Time to store and predict", ["sensor"], registry=registry)
    registry.register(LatestValueCollector(service))

    @router.get("/api/sensors", response_model=list[SensorSummary])
    @require_role(Role.VIEWER)
    def list_sensors() -> JSONResponse:
        """Each live sensor, with its tags and its latest prediction."""
        sensors = service.sensors
        summaries = [
            {"sensor": name, "tags": list(sensors[name].snapshot.saved.manifest.details.tags), **latest}
            for name, latest in collect_latest(sensors).items()
        ]
        return JSONResponse(summaries)

    @router.post("/api/sensors/{name}/readings", response_model=list[Prediction])
    @require_role(Role.OPERATOR)
    def post_readings(name: str, rows: Readings) -> JSONResponse:
        """Store process rows, and answer with a prediction for each. Other tags than the sensor's are ignored."""
        sensor = get_sensor(service, name)
        with timing.labels(name).time():
            return JSONResponse(readings.post_readings(service.list_sharing([sensor]), rows, sensor)[name])

    @router.post("/api/readings", response_model=dict[str, list[Prediction]])
    @require_role(Role.OPERATOR)
    def post_plant_readings(rows: Readings) -> JSONResponse:
        """Store process rows for every sensor that has a tag in them, and answer with the predictions by sensor."""
        names = {name for row in rows for name in row}
        sensors = [
            sensor for sensor in service.sensors.values() if names.intersection(readings.list_input_names(sensor))
        ]
        if rows and not sensors:
            raise InputError("No live sensor has a tag that is in these rows. GET /api/sensors lists the tags.")
        with timing.labels(ALL_SENSORS).time():
            return JSONResponse(readings.post_readings(service.list_sharing(sensors), rows))

    @router.delete("/api/sensors/{name}/readings")
    @require_role(Role.ENGINEER)
    def delete_readings(
        name: str,
        user: CurrentUser,
        start: str,
        end: Annotated[str | None, Query(description="by default, `start`")] = None,
        tag: Annotated[list[str] | None, Query()] = None,
        reason: Annotated[str, Query(max_length=MAX_REASON_LENGTH, description="why, for the audit trail")] = "",
        dry_run: Annotated[bool, Query(description="count the rows, and change nothing")] = False,
    ) -> WithdrawnRows:
        """Withdraw the rows from `start` to `end`, or only these tags' readings in them, wherever they came from."""
        sensor, actor = get_sensor(service, name), user.to_actor(reason)
        return WithdrawnRows(rows=sensor.withdraw_readings(start, end or start, tag or [], actor, dry_run))

    @router.get("/api/sensors/{name}/predictions", response_model=list[ServedPrediction])
    @require_role(Role.VIEWER)
    def list_predictions(name: str, start: str | None = None, end: str | None = None) -> JSONResponse:
        """Every value that was served for the times from `start` to `end`, with when it was first served."""
        return JSONResponse(list_served_values(get_sensor(service, name), start, end))

    @router.get("/api/sensors/{name}/prediction", response_model=LatestPrediction)
    @require_role(Role.VIEWER)
    def get_prediction(name: str) -> JSONResponse:
        """The latest prediction. Once readings have stopped, its status is `down` and it has no value."""
        return JSONResponse(get_sensor(service, name).get_latest())

    @router.get("/api/sensors/{name}/report", response_class=HTMLResponse)
    @require_role(Role.VIEWER)
    def get_report(name: str) -> HTMLResponse:
        """The live version's report."""
        snapshot, registry = get_sensor(service, name).snapshot, Registry(service.workspace, name)
        live = snapshot.saved.version  # The registry's may not have been loaded yet.
        page = render_version_report(registry, live, live, snapshot.settings.gate)
        return HTMLResponse(page, headers={"Cache-Control": "no-store"})

    @router.get("/metrics", response_class=PlainTextResponse)
    @require_role(Role.VIEWER)
    def get_metrics() -> Response:
        """Figures for Prometheus."""
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)
