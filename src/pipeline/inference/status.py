"""The status of a prediction, and its reason. Every interface gets them from here.

`ok` means: expect the error that this version had in its test.
"""

from collections.abc import Callable

import numpy as np

from pipeline.arrays import Array
from pipeline.data.conditions import Condition
from pipeline.ensemble.model import Model
from pipeline.features.inputs import Inputs
from pipeline.online.lab_log import LabLog

# The index is the `status_code`, which control systems read: never change the order.
STATUSES = ("ok", "weak", "unchecked", "disagrees", "outside", "degraded", "warming", "down")
DESCRIPTIONS = {
    Condition.NORMAL: ("ok", ""),
    Condition.WEAK_VERSION: ("weak", "In its test this version did not clearly beat using lab results alone."),
    Condition.LAB_SILENT: ("unchecked", "No lab result has come for over {hours} hours."),
    Condition.LAB_MISSES: ("disagrees", "The latest lab results miss the predictions by far more than in the test."),
    Condition.CORRECTION_LIMITED: ("disagrees", "Lab results call for a larger correction than `max_correction`."),
    Condition.LAB_JUMP: (
        "disagrees",
        "The latest lab results jumped, as to another unit, and are not used. "
        "Correct them or, if they are real, list their period under `confirmed` in params.yaml, and train.",
    ),
    Condition.PREDICTION_OUTSIDE: ("outside", "The prediction is beyond the lab results that this version knows."),
    Condition.TAGS_INCONSISTENT: ("outside", "The tag '{tag}' contradicts the other tags."),
    Condition.TAG_OUTSIDE: ("outside", "The tag '{tag}' is beyond the range that lab results describe."),
    Condition.NEW_GRADE: ("outside", "The grade is new to this version, and lab results have not confirmed it yet."),
    Condition.RECOVERING: ("degraded", "The tag '{tag}' was faulty a short while ago, which still has an effect."),
    Condition.TAG_MISSING: ("degraded", "The tag '{tag}' has no reading."),
    Condition.TAG_SPIKING: ("degraded", "The tag '{tag}' has a spike."),
    Condition.TAG_FROZEN: ("degraded", "The tag '{tag}' is frozen."),
    Condition.TAG_UNDEFINED: ("degraded", "The computed tag '{tag}' is undefined, as in a division by zero."),
    Condition.SHORT_HISTORY: ("warming", "There is too little history since the start, a gap or a stop."),
    Condition.EARLY_STAGE: ("warming", "The batch is not far enough along; this forecasts its final value."),
    Condition.BATCH_START_UNSEEN: ("warming", "The start of this batch was not seen."),
    Condition.LAB_ONLY: ("degraded", "Most tags have no reading, so the value rests on lab results alone."),
    Condition.TAGS_LOST: ("down", "Most tags have no reading."),
    Condition.STOPPED: ("down", "The plant is stopped."),
}
STATUS_CODES = np.array([STATUSES.index(DESCRIPTIONS[condition][0]) for condition in Condition])
STATUS_NAMES = np.array(STATUSES)[STATUS_CODES]  # by condition, like `STATUS_CODES`
VALUE_MARGIN = 0.1  # of the target's range, beyond which a prediction is outside; a heuristic, as for the tags


def assess_predictions(model: Model, inputs: Inputs, values: Array, is_overridden: Array) -> Array:
    """Return the `Condition` of each row, from its tags, `Model.predict_with_overrides`, and the lab results so far."""
    time, calibration, (prediction, lower, upper) = inputs.time, model.calibration, values.T
    assert calibration
    of_tags, is_excursion = inputs.condition, inputs.is_excursion
    if (is_unfamiliar := (of_tags > Condition.NORMAL) & (of_tags <= Condition.NEW_GRADE)).any():
        is_confirmed = _query_lab_log(
            model, is_excursion, lambda log: log.confirms_inputs(time, inputs.novelty, inputs.causes)
        )
        of_tags = np.where(is_confirmed & is_unfamiliar, Condition.NORMAL, of_tags)

    low, high = calibration.value_range
    margin = VALUE_MARGIN * (high - low)
    is_beyond = (prediction < low - margin) | (prediction > high + margin)
    if is_beyond.any():
        is_beyond &= ~_query_lab_log(model, is_excursion, lambda log: log.confirms_values(time, prediction, 2 * margin))
    is_clipped = (lower == upper) | (prediction + (upper - prediction) / 2 < model.get_floor(time))
    of_values = (is_beyond | is_clipped) * Condition.PREDICTION_OUTSIDE
    of_lab = np.maximum(assess_lab(model, time, is_excursion), is_overridden * Condition.LAB_MISSES)
    return np.maximum(np.maximum(of_tags, of_values), np.maximum(of_lab, model.weak * Condition.WEAK_VERSION))


def assess_lab(model: Model, time: Array, is_excursion: Array) -> Array:
    """Return what the lab results, or their absence, say against the predictions at each time."""
    assert model.calibration
    agreement = _query_lab_log(model, is_excursion, lambda log: log.assess_agreement(time))
    if model.excursion:  # Tags that are familiar again do not undo what the lab has said since they last were.
        agreement = np.maximum(agreement, model.find_overtaken(time) * model.excursion.lab_log.assess_agreement(time))
    is_silent = (
        model.feedback & (time >= model.trained_until) & (model.compute_silence(time) > model.calibration.max_silence)
    )
    return np.maximum(agreement, is_silent * Condition.LAB_SILENT)


def _query_lab_log(model: Model, is_excursion: Array, query: Callable[[LabLog], Array]) -> Array:
    """Judge each row by the log of the model that predicts it."""
    if model.excursion and is_excursion.any():
        return np.where(is_excursion, query(model.excursion.lab_log), query(model.lab_log))
    return query(model.lab_log)


def describe_conditions(model: Model, conditions: Array, tag_indices: Array) -> dict[str, Array]:
    """Return the `status`, `status_code` and `reason` of each row."""
    assert model.calibration
    tags, hours = model.features.cleaner.columns, int(model.calibration.max_silence // 3600)
    keys = conditions.astype(int) * len(tags) + tag_indices
    reasons = np.empty(len(Condition) * len(tags), object)
    for key in set(keys.tolist()):
        reasons[key] = DESCRIPTIONS[Condition(key // len(tags))][1].format(tag=tags[key % len(tags)], hours=hours)
    return {"status": STATUS_NAMES[conditions], "status_code": STATUS_CODES[conditions], "reason": reasons[keys]}
