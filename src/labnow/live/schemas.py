"""The shapes of predictions and errors. Routes build predictions as plain dictionaries, which is faster."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from pipeline.inference.status import STATUSES

Status = Annotated[
    str, Field(description="`ok`, or why the value is in doubt", json_schema_extra={"enum": [*STATUSES]})
]
# `parse_readings` checks the rows, since their keys depend on the sensor.
ProcessRow = Annotated[
    dict[str, Any],
    WithJsonSchema(
        {
            "type": "object",
            "required": ["time"],
            "properties": {"time": {"type": "string", "description": "ISO 8601, on the same clock as the files"}},
            "additionalProperties": {
                "type": ["number", "string", "null"],
                "description": "a tag's reading, or null for none; or the batch or the grade",
            },
        }
    ),
]


class ClosedModel(BaseModel):
    """Its schema allows no other fields, so that a test of the API finds any that it lacks."""

    model_config = ConfigDict(extra="forbid")


class ErrorResponse(ClosedModel):
    detail: str = Field(description="the cause, and what to do about it")


class Health(ClosedModel):
    status: Literal["ok", "degraded", "failing"]
    problems: list[str] = Field([], description="their topics; the pages give the details")


class PredictedValues(ClosedModel):
    """Each number is null if there is no prediction."""

    time: str = Field(description="of the process row")
    prediction: float | None = Field(description="in the target's units")
    lower: float | None = Field(description="of the 90% range")
    upper: float | None = Field(description="of the 90% range")
    base_prediction: float | None = Field(description="without lab feedback")
    correction: float | None = Field(description="from lab feedback; `prediction` less `base_prediction`")
    control_value: float | None = Field(description="for a controller: it makes no step at a lab result or a version")
    status: Status
    version: str
    feedback_frozen: bool


class ServedPrediction(PredictedValues):
    served_at: str = Field(description="when this value was first served, by the wall clock")


class Prediction(PredictedValues):
    for_time: str = Field("", description="only with `ahead`: when the predicted sample would be taken")
    status_code: int = Field(description=f"the index of `status` in: {', '.join(STATUSES)}")
    reason: str = Field(description="for the status; empty if there is nothing to say")
    p_below: float | None = Field(None, description="only with `limits.low`: the probability of being below it")
    p_above: float | None = Field(None, description="only with `limits.high`: the probability of being above it")
    in_training: bool = Field(description="whether the version was fitted on this period")
    correction_limited: bool = Field(description="whether `max_correction` binds")


class LatestPrediction(Prediction):
    stale: bool = Field(description="whether the newest reading is too old to steer by")
    age_seconds: int = Field(description="of the newest reading")
    alert: str = Field(description="empty unless the quality is likely to be off specification")
    alert_id: int | None
    alert_since: str | None
    alert_acknowledged: bool
    alert_acknowledged_by: str | None
    frozen_by: str | None
    frozen_since: str | None
    shadow_version: str | None
    shadow_prediction: float | None


class SensorSummary(LatestPrediction):
    sensor: str
    tags: list[str]


class WithdrawnRows(ClosedModel):
    rows: int = Field(description="how many process rows lie in the period")
