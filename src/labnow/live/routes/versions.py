"""Saved versions, the decisions about them, and a person's choice of the live one."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from flows.registry.comparison import VersionComparison, compare_with_live
from flows.registry.manual import (
    Switch,
    check_switch,
    commit_switch,
    promote_version,
    roll_back_version,
    switch_version,
)
from flows.registry.reports import render_version_report
from flows.registry.store import LoggedDecision, Registry
from flows.workspace.audit import MAX_REASON_LENGTH
from flows.workspace.last_night import NightRecord, read_last_night
from flows.workspace.users import Role, User
from labnow.live.auth import CurrentUser, require_role
from labnow.live.payloads import DEFAULT_PAGE_SIZE, Limit, Offset
from labnow.live.service import SensorService
from pipeline.policy.state import Decision


class SavedVersion(BaseModel):
    version: str
    created: str
    rmse: float = Field(description="in its own test; compare versions by `comparison`")
    rmse_last_lab: float
    simulated: bool
    current: bool
    comparison: VersionComparison | None = Field(description="with the live version, on the same lab results")


class PendingApproval(BaseModel):
    action: Literal["promote", "rollback"]
    version: str
    time: str
    reason: str


class LastNight(NightRecord):
    decision: LoggedDecision | None = Field(description="that night's, for this sensor")


class VersionList(BaseModel):
    live: str | None
    previous: str | None
    versions: list[SavedVersion] = Field(description="newest first")
    pending: list[PendingApproval]
    last_night: LastNight | None


class DecisionPage(BaseModel):
    total: int
    items: list[LoggedDecision] = Field(description="newest first")


class SwitchRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: str | None = Field(None, max_length=20, description="such as `v3`")
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_REASON_LENGTH)]
    dry_run: bool = Field(False, strict=True, description="check the request, and change nothing")


def add_routes(router: APIRouter, service: SensorService) -> None:
    def open_registry(name: str) -> Registry:
        """A sensor needs no live version for these routes, since the first one may await approval."""
        if name not in (sensors := service.params.sensors):
            raise HTTPException(404, f"There is no such sensor; the workspace has {', '.join(sensors)}.")
        return Registry(service.workspace, name)

    def run_switch(name: str, switch: Switch, request: SwitchRequest, user: User) -> Decision:
        registry, actor = open_registry(name), user.to_actor(request.reason)
        settings = service.params.sensors[name].gate
        if request.dry_run:
            return check_switch(registry, switch, settings, request.version)
        decision = switch_version(registry.workspace, name, actor, switch, settings, request.version)
        commit_switch(registry.workspace, decision)
        return decision

    @router.get("/api/sensors/{name}/versions")
    @require_role(Role.VIEWER)
    def list_versions(name: str) -> VersionList:
        """The saved versions, what awaits approval, and how the latest night went."""
        return _describe_versions(open_registry(name))

    @router.get("/api/sensors/{name}/versions/{version}/report", response_class=HTMLResponse)
    @require_role(Role.VIEWER)
    def get_version_report(name: str, version: str) -> str:
        """A saved version's report."""
        registry = open_registry(name)
        version, gate = registry.resolve_version(version), service.params.sensors[name].gate
        return render_version_report(registry, version, registry.state.live, gate)

    @router.get("/api/sensors/{name}/decisions")
    @require_role(Role.VIEWER)
    def list_decisions(name: str, offset: Offset = 0, limit: Limit = DEFAULT_PAGE_SIZE) -> DecisionPage:
        """Every decision of the gate or of a person."""
        decisions = open_registry(name).state.decisions[::-1]
        return DecisionPage(total=len(decisions), items=decisions[offset : offset + limit])

    @router.post("/api/sensors/{name}/promote")
    @require_role(Role.ENGINEER)
    def post_promote(name: str, request: SwitchRequest, user: CurrentUser) -> Decision:
        """Make `version` live; by default the one that awaits approval. It also works while a night runs."""
        return run_switch(name, promote_version, request, user)

    @router.post("/api/sensors/{name}/rollback")
    @require_role(Role.ENGINEER)
    def post_rollback(name: str, request: SwitchRequest, user: CurrentUser) -> Decision:
        """Go back to `version`; by default the previous one. For a week the gate then only advises."""
        is_repeat = request.version and request.version == open_registry(name).state.live  # as after a lost answer
        return run_switch(name, promote_version if is_repeat else roll_back_version, request, user)


def _describe_versions(registry: Registry) -> VersionList:
    state, comparisons = registry.state, compare_with_live(registry)
    versions = [
        SavedVersion(version=name, current=name == state.live, comparison=comparisons.get(name), **dict(record))
        for name, record in reversed(state.versions.items())
    ]
    pending = [
        PendingApproval(
            action="rollback" if each.proposed == state.previous else "promote",
            version=str(each.proposed),
            time=each.time,
            reason=each.reason,
        )
        for each in registry.list_proposals()
    ]
    return VersionList(
        live=state.live, previous=state.previous, versions=versions, pending=pending, last_night=_find_night(registry)
    )


def _find_night(registry: Registry) -> LastNight | None:
    if not (night := read_last_night(registry.workspace)):
        return None
    decision = next((each for each in reversed(registry.state.decisions) if each.source == "nightly"), None)
    is_of_that_night = decision and datetime.fromisoformat(decision.time) >= datetime.fromisoformat(night.started)
    return LastNight(**dict(night), decision=decision if is_of_that_night else None)
