"""Recognise a stopped plant without a `running` setting: tags that are never near zero in operation fall to it."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Array
from pipeline.data.dataset import CHUNK_ROWS, Dataset, ProcessRows
from pipeline.serialization import Serializable

# All of these are heuristics.
IDLE_SHARE = 0.1  # of a tag's usual reading, up to which it counts as idle
MAX_IDLE_RESULT_SHARE = 0.02  # a tag that is idle at more lab results rests in normal operation, and says nothing
MIN_IDLE_TAG_SHARE = 0.4  # of the remaining tags; fewer may be failed transmitters
MIN_MISSED_RESULTS = 5  # that the lab must have skipped while a tag was idle, for that tag alone to show a stop


@dataclass
class IdleRule(Serializable):
    """The plant is stopped if enough `tags` are within their `levels` of zero, or one that `is_decisive`."""

    tags: list[str]
    levels: Array
    is_decisive: Array

    def find_stopped_rows(self, rows: ProcessRows) -> Array:
        chunks = rows.iterate_chunks() if len(rows) > CHUNK_ROWS else [rows]
        return np.concatenate([self.find_stops(self.find_idle_readings(chunk)) for chunk in chunks])

    def find_idle_readings(self, rows: ProcessRows) -> Array:
        return np.abs(rows.select_tags(self.tags).values) <= self.levels

    def find_stops(self, is_idle: Array) -> Array:
        is_widespread = is_idle.sum(axis=1) >= max(2, MIN_IDLE_TAG_SHARE * len(self.tags))
        return is_widespread | (is_idle & self.is_decisive).any(axis=1)


def fit_idle_rule(dataset: Dataset, tags: list[str]) -> IdleRule | None:
    """Learn from the rows that lab results describe which of `tags` would show a stop."""
    rows, result_times = dataset.rows.select_tags(tags), dataset.results.drop_superseded().time
    labelled = rows[np.maximum(np.searchsorted(rows.time, result_times, "right") - 1, 0)].values
    usual = np.array([np.median(finite) if len(finite := column[np.isfinite(column)]) else 0 for column in labelled.T])
    levels = IDLE_SHARE * usual
    is_idle = np.abs(labelled) <= levels
    # A lab may also report during a full stop.
    running = labelled[is_idle[:, usual > 0].sum(axis=1) <= max(1, 0.8 * np.sum(usual > 0))]
    is_usable = (usual > 0) & ((running <= 2 * levels).sum(axis=0) <= MAX_IDLE_RESULT_SHARE * len(running))
    if not is_usable.any():
        return None
    in_lab_period = rows.slice_time(result_times.min(), result_times.max())
    idle_counts = np.sum([(np.abs(chunk.values) <= levels).sum(axis=0) for chunk in in_lab_period.iterate_chunks()], 0)
    expected_counts = idle_counts * len(labelled) / max(len(in_lab_period), 1)
    is_decisive = (expected_counts >= MIN_MISSED_RESULTS) & (is_idle.sum(axis=0) <= 0.05 * expected_counts)
    return IdleRule(np.array(tags)[is_usable].tolist(), levels[is_usable], is_decisive[is_usable])


def propose_running_setting(dataset: Dataset) -> tuple[str, float] | None:
    """If the history holds a stop, return the tag that shows it best and the level above which the plant runs."""
    rule = fit_idle_rule(dataset, dataset.input_tags)
    if not (rule and rule.find_stopped_rows(dataset.rows).any()):
        return None
    masks = map(rule.find_idle_readings, dataset.rows.iterate_chunks())
    best = int(np.argmax(sum((is_idle == rule.find_stops(is_idle)[:, None]).sum(axis=0) for is_idle in masks)))
    return rule.tags[best], float(f"{2 * rule.levels[best]:.2g}")
