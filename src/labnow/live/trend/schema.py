"""The trend as the API gives it. Times are epoch seconds: UTC with a `timezone`, else the plant's clock read as UTC."""

from pydantic import BaseModel, Field

from pipeline.settings import Limits


class TrendPoints(BaseModel):
    """Served values as columns, in time order. A null `prediction` breaks the line."""

    time: list[float]
    prediction: list[float | None]
    lower: list[float | None]
    upper: list[float | None]
    control_value: list[float | None]
    correction: list[float | None]


class TrendSegment(BaseModel):
    start: float
    end: float
    label: str


class TrendResults(BaseModel):
    """Lab results as columns, at the process time that each describes."""

    time: list[float]
    value: list[float]
    set_aside: list[bool]


class Trend(BaseModel):
    start: float
    end: float
    timezone: str | None
    bucket_seconds: float = Field(description="each such interval keeps its ends, its extremes and its worst status")
    points: TrendPoints
    statuses: list[TrendSegment]
    versions: list[TrendSegment] = Field(description="`not served` and `in training` were calculated afterwards")
    batches: list[TrendSegment] | None = Field(description="null if there are more than `width`")
    results: TrendResults
    limits: Limits
