"""Enter, correct, withdraw and restore lab results, each with its entry in the audit log."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from flows.workspace.audit import Actor, Change, record_changes
from labnow.live.lab_history import (
    ACTION_PREFIX,
    explain_stored_result,
    format_sampled_time,
    is_frozen_result,
    read_lab_changes,
    select_latest_values,
)
from labnow.live.lab_results import ResultState
from labnow.live.payloads import LabResult, Reason
from labnow.live.sensor import LiveSensor
from pipeline.arrays import to_optional
from pipeline.errors import InputError

type ChangeKind = Literal["entered", "corrected", "withdrawn", "unchanged"]
CONFIRMATIONS = {
    "entered": "Saved.",
    "corrected": "Saved in place of {:.10g}.",
    "withdrawn": "The value was {:.10g}.",
    "unchanged": "Nothing has changed, since this was stored before.",
}


class PostedResult(BaseModel):
    time: str = Field(description="as it was posted")
    state: ResultState | Literal["not saved"] = Field(description="`not saved` only in a dry run")
    message: str = Field(description="what became of it, as sentences")
    change: ChangeKind
    previous: float | None = Field(description="the value that was stored for that time")
    undo_id: str | None = Field(description="null if nothing has changed")


class UndoRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str = Field(max_length=64, description="an `undo_id`")
    reason: Reason = ""


class Conflict(BaseModel):
    time: str
    value: float | None = Field(description="the one that is stored")


class ConflictError(Exception):
    """A request would overwrite a value that its sender may not have seen."""

    def __init__(self, message: str, conflicts: list[Conflict]) -> None:
        super().__init__(message)
        self.conflicts = conflicts


class PlannedChange(NamedTuple):
    item: LabResult
    time: float  # of the process
    kind: ChangeKind
    change: Change

    def to_response(self, state: str, message: str, undo_id: str | None) -> PostedResult:
        fields = {"time": self.item.time, "change": self.kind, "previous": self.change.old}
        return PostedResult.model_validate(fields | {"state": state, "message": message, "undo_id": undo_id})


def post_results(sensor: LiveSensor, items: list[LabResult], actor: Actor, may_replace: bool) -> list[PostedResult]:
    """Store all of `items`, or none."""
    with sensor.store.lock:
        plans = _plan_changes(sensor, items, values := _get_values(sensor), may_replace)
        changes = [plan.change for plan in plans if plan.kind != "unchanged"]
        with record_changes(sensor.store.workspace, actor, changes) as logged:
            sensor.add_results(items)
        undo_ids, responses = (entry.id for entry in logged), []
        for plan in plans:
            state, explanation = explain_stored_result(sensor.snapshot, plan.time, values[plan.time])
            message = f"{CONFIRMATIONS[plan.kind].format(plan.change.old)} {explanation}"
            responses.append(plan.to_response(state, message, None if plan.kind == "unchanged" else next(undo_ids)))
        return responses


def check_results(sensor: LiveSensor, items: list[LabResult], may_replace: bool) -> list[PostedResult]:
    """A dry run of `post_results`."""
    with sensor.store.lock:
        plans = _plan_changes(sensor, items, _get_values(sensor), may_replace)
    return [
        plan.to_response("not saved", "A dry run: the result is valid, and nothing was saved.", None) for plan in plans
    ]


def undo_changes(sensor: LiveSensor, requests: list[UndoRequest], actor: Actor) -> list[PostedResult]:
    """Post the value from before each change. That is a change too, so the history keeps both."""
    with sensor.store.lock:
        changes, settings = read_lab_changes(sensor), sensor.snapshot.saved.settings
        entries = {entry.id: entry for history in changes.values() for entry in history}
        values = {format_sampled_time(time, settings): value for time, value in _get_values(sensor).items()}
        items = []
        for request in requests:
            if not (entry := entries.get(request.id)):
                raise InputError(f"This sensor's lab results have no change with the id {request.id!r}.")
            if changes[entry.subject][-1] is not entry or values.get(entry.subject) != entry.new:
                message = f"The result of {entry.subject} has been changed since, so nothing was undone."
                raise ConflictError(message, [Conflict(time=entry.subject, value=values.get(entry.subject))])
            reason = request.reason or f"Undo of {entry.id}."
            items.append(LabResult.model_validate({"time": entry.subject, "value": entry.old, "reason": reason}))
        return post_results(sensor, items, actor, may_replace=True)


def _plan_changes(
    sensor: LiveSensor, items: list[LabResult], values: dict[float, float | None], may_replace: bool
) -> list[PlannedChange]:
    """Validate `items`, and update `values`, which are the stored ones by process time, to what they will be."""
    validator, snapshot, plans = sensor.create_lab_validator(), sensor.snapshot, []
    for number, item in enumerate(items, 1):
        time = validator.get_process_time(entry := validator.parse_result(item, f"Result {number}:"))
        if item.value is None and time not in values:
            raise InputError(f"Result {number}: no result was sampled at {item.time}, so none can be withdrawn.")
        old = values.get(time)
        values[time] = new = old if validator.is_retry(item, entry) else item.value
        kind, subject = _classify_change(old, new), format_sampled_time(time, validator.settings)
        if kind == "unchanged" and not snapshot.is_frozen and is_frozen_result(snapshot, time, old):
            kind = "entered"  # Posting it again after the freeze may put it to use.
        action = ACTION_PREFIX + kind
        change = Change(action=action, sensor=sensor.name, subject=subject, old=old, new=new, reason=item.reason)
        plans.append(PlannedChange(item, time, kind, change))
    if not may_replace:
        _refuse_corrections([plan.change for plan in plans if plan.kind == "corrected"])
    return plans


def _get_values(sensor: LiveSensor) -> dict[float, float | None]:
    latest = select_latest_values(sensor.snapshot)
    return dict(zip(latest["time"].tolist(), map(to_optional, latest["value"].tolist()), strict=True))


def _classify_change(old: float | None, new: float | None) -> ChangeKind:
    if old == new:
        return "unchanged"
    return "entered" if old is None else "withdrawn" if new is None else "corrected"


def _refuse_corrections(corrections: list[Change]) -> None:
    if conflicts := [Conflict(time=change.subject, value=change.old) for change in corrections]:
        first = conflicts[0]
        raise ConflictError(f"A result of {first.value:.10g} is stored for {first.time}. Nothing was saved.", conflicts)
