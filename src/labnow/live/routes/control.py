"""Frozen feedback, the shadow version and alerts."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query
from pydantic import BaseModel, ConfigDict, Field

from flows.ingest.alerts import Alert, read_alerts
from flows.ingest.freezes import list_freezes
from flows.ingest.journal import open_journal
from flows.ingest.shadow import ShadowComparison, read_shadow_values
from flows.workspace.audit import MAX_REASON_LENGTH
from flows.workspace.users import Role
from labnow.live.auth import CurrentUser, require_role
from labnow.live.routes import get_sensor
from labnow.live.sensor import LiveSensor
from labnow.live.served import MAX_VALUES, parse_period, require_max_values
from labnow.live.service import SensorService
from pipeline.data.clock import format_iso

MAX_ALERTS = 10_000  # in one answer, which is then about 3 MB
MAX_ID = 2**63 - 1  # SQLite's


class ChangeRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    reason: str = Field("", max_length=MAX_REASON_LENGTH, description="for the audit trail")
    dry_run: bool = Field(False, strict=True, description="check the request, and change nothing")


class UnfreezeRequest(ChangeRequest):
    use_results: bool = Field(False, strict=True, description="whether the results of the frozen period are valid")


class ShadowRequest(ChangeRequest):
    version: str | None = Field(min_length=1, max_length=20, description="such as `v3`; null stops the shadow")


class FrozenPeriod(BaseModel):
    start: str = Field(description="on the plant's clock")
    end: str | None
    user: str
    reason: str
    results_used: bool


class FeedbackState(BaseModel):
    frozen: bool
    periods: list[FrozenPeriod] = Field(description="the newest first")


class ShadowValue(BaseModel):
    time: str
    version: str
    prediction: float | None
    lower: float | None
    upper: float | None
    status: str


class ShadowState(BaseModel):
    version: str | None = None
    since: str | None = None
    user: str | None = None
    problem: str | None = Field(None, description="why it does not run")
    latest: ShadowValue | None = None
    comparison: ShadowComparison | None = None


def add_routes(router: APIRouter, service: SensorService) -> None:
    _add_feedback_routes(router, service)
    _add_shadow_routes(router, service)
    _add_alert_routes(router, service)


def _add_feedback_routes(router: APIRouter, service: SensorService) -> None:
    @router.get("/api/sensors/{name}/feedback")
    @require_role(Role.VIEWER)
    def get_feedback(name: str) -> FeedbackState:
        """Whether lab feedback is frozen, and when it has been."""
        return _describe_feedback(get_sensor(service, name))

    @router.post("/api/sensors/{name}/feedback/freeze")
    @require_role(Role.OPERATOR)
    def freeze_feedback(name: str, body: ChangeRequest, user: CurrentUser) -> FeedbackState:
        """Keep the lab results that come from now on out of feedback and of training. They are still stored."""
        (sensor := get_sensor(service, name)).set_frozen(True, user.to_actor(body.reason), dry_run=body.dry_run)
        return _describe_feedback(sensor)

    @router.post("/api/sensors/{name}/feedback/unfreeze")
    @require_role(Role.OPERATOR)
    def unfreeze_feedback(name: str, body: UnfreezeRequest, user: CurrentUser) -> FeedbackState:
        """Use new lab results again. Those of the frozen period stay unused, unless `use_results` is true."""
        sensor = get_sensor(service, name)
        sensor.set_frozen(False, user.to_actor(body.reason), body.use_results, body.dry_run)
        return _describe_feedback(sensor)


def _add_shadow_routes(router: APIRouter, service: SensorService) -> None:
    @router.get("/api/sensors/{name}/shadow")
    @require_role(Role.VIEWER)
    def get_shadow(name: str) -> ShadowState:
        """The version that runs in shadow, and how it and the live one compare with the lab results."""
        return _describe_shadow(get_sensor(service, name))

    @router.put("/api/sensors/{name}/shadow")
    @require_role(Role.ENGINEER)
    def put_shadow(name: str, body: ShadowRequest, user: CurrentUser) -> ShadowState:
        """Run a saved version on the live data. Its values are logged, and change nothing that is served."""
        sensor = get_sensor(service, name)
        sensor.shadow.select_version(body.version, user.to_actor(body.reason), body.dry_run)
        return _describe_shadow(sensor)

    @router.delete("/api/sensors/{name}/shadow")
    @require_role(Role.ENGINEER)
    def delete_shadow(
        name: str,
        user: CurrentUser,
        reason: Annotated[str, Query(max_length=MAX_REASON_LENGTH)] = "",
        dry_run: bool = False,
    ) -> ShadowState:
        """Stop the shadow version. Its logged values stay."""
        (sensor := get_sensor(service, name)).shadow.select_version(None, user.to_actor(reason), dry_run)
        return _describe_shadow(sensor)

    @router.get("/api/sensors/{name}/shadow/predictions")
    @require_role(Role.VIEWER)
    def list_shadow_predictions(name: str, start: str | None = None, end: str | None = None) -> list[ShadowValue]:
        """What shadow versions have predicted for the times from `start` to `end`."""
        period = parse_period(start, end, (sensor := get_sensor(service, name)).snapshot.saved.settings.timezone)
        sensor.shadow.read_posts()
        with open_journal(service.workspace, name) as journal:
            rows = read_shadow_values(journal, *period, MAX_VALUES)
        require_max_values(len(rows))
        return [_format_shadow_value(sensor, row) for row in rows]


def _add_alert_routes(router: APIRouter, service: SensorService) -> None:
    @router.get("/api/sensors/{name}/alerts", response_model=list[Alert])
    @require_role(Role.VIEWER)
    def list_alerts(name: str, limit: Annotated[int, Query(ge=1, le=MAX_ALERTS)] = 100) -> Any:
        """The present alert, which has no `ended_at`, and past ones; the newest first."""
        get_sensor(service, name).get_latest()  # which ends the alert if readings have stopped
        with open_journal(service.workspace, name) as journal:
            return read_alerts(journal, limit)

    @router.post("/api/sensors/{name}/alerts/{alert_id}/acknowledge", response_model=Alert)
    @require_role(Role.OPERATOR)
    def acknowledge_alert(name: str, alert_id: Annotated[int, Path(ge=1, le=MAX_ID)], user: CurrentUser) -> Any:
        """Record that the user has seen an alert. The alert lasts as long as its cause."""
        if not (alert := get_sensor(service, name).acknowledge_alert(alert_id, user.to_actor(""))):
            raise HTTPException(404, f"The sensor {name} has no alert {alert_id}.")
        return alert


def _describe_feedback(sensor: LiveSensor) -> FeedbackState:
    periods = [
        FrozenPeriod(
            start=freeze.start.time,
            end=freeze.end.time if freeze.end else None,
            user=freeze.start.user,
            reason=freeze.start.reason,
            results_used=bool(freeze.end and freeze.end.use_results),
        )
        for freeze in reversed(list_freezes(sensor.snapshot.freeze_changes))
    ]
    return FeedbackState(frozen=bool(periods) and not periods[0].end, periods=periods)


def _describe_shadow(sensor: LiveSensor) -> ShadowState:
    comparison = (shadow := sensor.shadow).compare_versions()
    choice, run = shadow.choice, shadow.run
    return ShadowState(
        **(choice.model_dump(exclude={"format"}) if choice else {}),
        problem=shadow.problem,
        latest=_format_shadow_value(sensor, run.latest._asdict()) if run and run.latest else None,
        comparison=comparison,
    )


def _format_shadow_value(sensor: LiveSensor, row: dict[str, Any]) -> ShadowValue:
    return ShadowValue.model_validate(row | {"time": format_iso(row["time"], sensor.snapshot.saved.settings.timezone)})
