"""Readings that their source has declared invalid.

A stored row cannot tell them from readings that are not due yet, which the cleaner holds for a while without a fault.
"""

from dataclasses import replace

import numpy as np

from pipeline.data.cleaning import CleanRows
from pipeline.data.conditions import Condition
from pipeline.data.dataset import ProcessRows
from pipeline.ensemble.model import Model
from pipeline.inference.predictor import Predictions

type InvalidTags = dict[float, list[str]]  # by the time of the row


def find_invalid_tags(rows: ProcessRows, polled_tags: list[str]) -> InvalidTags:
    """`polled_tags` were read for each of `rows`, so a missing value of theirs is an invalid one."""
    is_invalid, tags = np.isnan(rows.values) & np.isin(rows.tags, polled_tags), np.array(rows.tags)
    indices = np.flatnonzero(is_invalid.any(axis=1))
    return {float(rows.time[index]): tags[is_invalid[index]].tolist() for index in indices}


def mark_invalid_readings(model: Model, predictions: Predictions, invalid_tags: InvalidTags) -> Predictions:
    """Raise the condition to `TAG_MISSING` where the invalid tags matter. The values stay as they are."""
    cleaner, monitor = model.features.cleaner, model.features.monitor
    if not (invalid_tags and monitor and len(predictions)):
        return predictions
    is_faulty = np.zeros((len(predictions), len(cleaner.columns)), bool)
    for index, time in enumerate(predictions.time.tolist()):
        for tag in invalid_tags.get(time, []):
            is_faulty[index] |= np.isin(cleaner.columns, [tag, *cleaner.find_dependents(tag)])
    # With each tag at its mean, the monitor judges only the faults.
    values, zeros = np.tile(monitor.mean, (len(predictions), 1)), np.zeros(len(predictions), int)
    faults, lost = is_faulty * np.int8(Condition.TAG_MISSING), np.zeros_like(is_faulty)
    clean = CleanRows(predictions.time, values, zeros, zeros, faults, lost, zeros)
    assessment = monitor.assess_rows(clean, np.arange(len(predictions)))
    is_raised = (assessment.condition == Condition.TAG_MISSING) & (predictions.condition < Condition.RECOVERING)
    return replace(
        predictions,
        condition=np.where(is_raised, assessment.condition, predictions.condition),
        tag_index=np.where(is_raised, assessment.tag_index, predictions.tag_index),
    )
