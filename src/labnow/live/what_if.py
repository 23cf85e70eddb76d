"""What-if for a live sensor: its tags by influence, and the answer to a change of some."""

from typing import Any

from pydantic import BaseModel, Field

from labnow.live.panels import create_context, get_decimals
from labnow.live.sensor import LiveSensor
from pipeline.evaluation.what_if import describe_limit_crossing, evaluate_what_if


class TagState(BaseModel):
    tag: str
    value: float | None = Field(description="its latest reading after cleaning; null without a prediction")
    usual: float = Field(description="its median in training")
    influence: float = Field(description="its share of the importance of all tags")


class TagChange(BaseModel):
    tag: str
    value: float = Field(description="its latest reading after cleaning")
    change: float


class WhatIfResponse(BaseModel):
    now: float = Field(description="the prediction without the changes")
    prediction: float
    changes: list[TagChange]
    limit_crossing: str = Field(description="how the answer stands to `limits`; empty if both values are within them")
    outside: list[str] = Field(description="the tags that would lie beyond their range in training")
    uncertain: list[str] = Field(description="the changed tags whose gain cannot be told from zero")
    stale: bool = Field(description="whether the readings behind the answer are old")
    summary: str
    caveats: list[str]
    text: str = Field(description="`summary`, `limit_crossing` and `caveats` together")


def list_tag_states(sensor: LiveSensor) -> list[TagState]:
    """The most influential tag comes first."""
    context, explanations = create_context(sensor), sensor.snapshot.saved.manifest.details.tags
    cleaner, has_prediction = context.model.features.cleaner, sensor.get_latest()["prediction"] is not None
    total = sum(explanation.importance for explanation in explanations.values()) or 1.0
    states = [
        TagState(
            tag=tag,
            value=value if has_prediction else None,
            usual=usual,
            influence=explanations[tag].importance / total if tag in explanations else 0.0,
        )
        for tag, value, usual in zip(cleaner.columns, context.values[-1], cleaner.column_limits[1], strict=True)
    ]
    return sorted(states, key=lambda state: -state.influence)


def predict_what_if(sensor: LiveSensor, changes: dict[str, float], latest: dict[str, Any]) -> WhatIfResponse:
    """`changes` are lasting, and in each tag's own units. `latest` is the sensor's latest answer."""
    snapshot, context = sensor.snapshot, create_context(sensor)
    answer = evaluate_what_if(context, snapshot.saved.manifest.details.tags, changes)
    if latest["correction_limited"]:  # The context's model knows nothing of `max_correction`.
        answer.now, answer.prediction = latest["prediction"], answer.prediction - answer.now + latest["prediction"]
    values = dict(zip(context.model.features.cleaner.columns, context.values[-1].tolist(), strict=True))
    tag_changes = [TagChange(tag=tag, value=values[tag], change=change) for tag, change in changes.items()]
    condition = " and ".join(
        f"{each.tag} changed by {each.change:+g}, from {each.value:.5g} to {each.value + each.change:.5g}"
        for each in tag_changes
    )
    decimals, units = get_decimals(sensor), snapshot.saved.settings.units
    outcome = f"the prediction would go from {answer.now:.{decimals}f} to {answer.prediction:.{decimals}f} {units}"
    summary = f"With {condition or 'no change'}, {outcome.rstrip()}."
    crossing = describe_limit_crossing(answer.now, answer.prediction, snapshot.settings.limits)
    caveats = ["The readings behind this answer are old."] * latest["stale"] + answer.caveats
    return WhatIfResponse(
        now=answer.now,
        prediction=answer.prediction,
        changes=tag_changes,
        limit_crossing=crossing,
        outside=answer.outside,
        uncertain=answer.uncertain,
        stale=latest["stale"],
        summary=summary,
        caveats=caveats,
        text=" ".join(filter(None, [summary, crossing, *caveats])),
    )
