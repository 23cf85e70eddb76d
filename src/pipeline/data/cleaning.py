"""Causal cleaning of spikes, gaps and frozen tags. Each row depends on a bounded past and on no later row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Self

import numpy as np

from pipeline.arrays import Array
from pipeline.data.computed_tags import evaluate_computed_tags, evaluate_expression
from pipeline.data.conditions import Condition
from pipeline.data.dataset import ArrayTable, Dataset, LabResults, ProcessRows, StopRule, align_results
from pipeline.data.leaks import delay_readings
from pipeline.data.stops import IdleRule
from pipeline.errors import InputError
from pipeline.serialization import Serializable
from pipeline.settings.expressions import list_references, sort_computed_tags

MAX_FIT_ROWS = 100_000  # bounds the time to estimate a tag's limits
# The limits below are heuristics: tighter ones catch more faults, and flag more real process moves.
# A tag's span is the width of its range in training.
SPIKE_MARGIN = 0.25  # spans beyond the range, from which a jump is a spike
CLIP_MARGIN = 2  # spans beyond the range, up to which linear learners may extrapolate
MAX_LOST_SHARE = 0.5  # of the tags; a row with more lost is `down`, unless the rest or the lab give a value
MIN_HOLD_STEPS = 10  # row intervals for which a missing reading is held, at least
MIN_GAP_STEPS, MAX_GAP_STEPS = 10, 100  # bounds on the gap, in row intervals, that starts a new segment
MIN_PRESENT_SHARE = 0.6  # of the rows; a tag with fewer readings is sparsely logged, so its gaps are normal
MIN_CHANGING_SHARE = 0.7  # of the readings; a tag that changes less often, such as a setpoint, is never frozen
FLICKER_SHARE = 0.05  # of the median change; a change this small, or of one last digit, does not end a freeze
MIN_FROZEN_READINGS, MAX_FROZEN_READINGS = 20, 500  # bounds on the run of equal readings that means frozen
FAULT_CODES = np.array([Condition.NORMAL, Condition.TAG_MISSING, Condition.TAG_SPIKING, Condition.TAG_FROZEN], np.int8)


@dataclass
class CleanRows(ArrayTable):
    """`values`, `faults` and `lost` have the cleaner's `columns`."""

    values: Array
    segment_start: Array  # the index of the first row after the last gap in time or change of batch
    batch_start: Array  # the index of the batch's first row; equals `segment_start` in a continuous plant
    faults: Array  # for each tag, the `Condition` for which its reading was replaced
    lost: Array  # for each tag, whether the replacement is its median
    outage: Array  # `STOPPED`; `TAGS_LOST` if all are lost, and `LAB_ONLY` if most are; or `NORMAL`
    grade: Array | None = None

    @property
    def filled(self) -> Array:
        return self.faults > 0


class Cleaner(Serializable):
    """Learns each tag's normal range and timing, and replaces spikes, gaps and frozen readings.

    An invalid reading takes the last valid one for up to `max_hold_` seconds, and then the tag's median.

    Parameters:
        stop_rule: Identifies rows of a stopped plant, which `fit` ignores and `transform` marks as stopped.
        idle_rule: Does so where there is no `stop_rule`.
        tag_delays: For tags that are lab results, the seconds until a stored reading was known.
        computed_tags: Expressions by name. `transform` evaluates them on the cleaned tags, and appends their columns.

    Example:
        >>> time = 60.0 * np.arange(100)
        >>> rows = ProcessRows(time, np.sin(time / 600)[:, None], np.full(100, ""), ["flow"])
        >>> cleaner = Cleaner(None).fit(rows)
        >>> rows.values[50] = 99
        >>> np.flatnonzero(cleaner.transform(rows).filled).tolist()
        [50]
    """

    # A cleaner that was saved before these existed has none of their effects.
    idle_rule: IdleRule | None = None
    tag_delays: Mapping[str, float] = MappingProxyType({})
    computed_tags: Mapping[str, str] = MappingProxyType({})
    computed_limits_: Array = np.empty((3, 0))
    flicker_: Array | float = 0.0
    restarts_after_stop = False

    def __init__(
        self,
        stop_rule: StopRule | None,
        idle_rule: IdleRule | None = None,
        tag_delays: Mapping[str, float] | None = None,
        computed_tags: Mapping[str, str] | None = None,
    ) -> None:
        self.computed_tags = sort_computed_tags(computed_tags or {})
        self.stop_rule, self.idle_rule, self.tag_delays = stop_rule, idle_rule, dict(tag_delays or {})
        self.restarts_after_stop = True

    def fit(self, rows: ProcessRows) -> Self:
        self.tags_ = rows.tags
        self.step_ = rows.step
        self.max_gap_ = self.compute_max_gap(rows)
        running = ~self.find_stopped_rows(rows)
        time, columns = rows.time[running], (self._read_known_tag(rows, tag)[running] for tag in rows.tags)
        limits = np.array([_fit_limits(time, column, self.step_) for column in columns]).T
        self.low_, self.typical_, self.high_, self.max_jump_, self.overdue_after_, self.frozen_after_, self.flicker_ = (
            limits
        )
        self.max_hold_ = np.maximum(MIN_HOLD_STEPS * self.step_, 2 * self.overdue_after_)
        if self.computed_tags:
            self.computed_limits_ = self._fit_computed_limits(rows)
        return self

    def _read_known_tag(self, rows: ProcessRows, tag: str) -> Array:
        values = rows.read_tag(tag)
        return delay_readings(rows.time, values, self.tag_delays[tag]) if tag in self.tag_delays else values

    def _evaluate_valid_rows(self, rows: ProcessRows, times: Array) -> Array:
        """Return the computed tags at `times`, which are those of consecutive `rows`."""
        clean, held = self._clean_measured(rows.slice_time(times[0] - self.lookback, times[-1]))
        # Only unchanged readings of a running plant count, so that a filled-in operand does not widen the range.
        is_valid = (clean.values == held) & ~clean.filled & (clean.outage == Condition.NORMAL)[:, None]
        values = evaluate_computed_tags(self.computed_tags, self.tags_, np.where(is_valid, held, np.nan))
        return values[-len(times) :, len(self.tags_) :].copy()

    def _fit_computed_limits(self, rows: ProcessRows) -> Array:
        values = np.concatenate([self._evaluate_valid_rows(rows, chunk.time) for chunk in rows.iterate_chunks()])
        columns = dict(zip(self.computed_tags, values.T, strict=True))
        if undefined := [name for name, column in columns.items() if np.isnan(column).all()]:
            raise InputError(
                f"The computed tag {undefined[0]!r} is undefined on every training row. Check its expression in "
                "params.yaml for a division by zero, the log or sqrt of a negative value, or an empty tag."
            )
        return np.array([_fit_limits(rows.time, column, self.step_)[:3] for column in columns.values()]).T

    @property
    def columns(self) -> list[str]:
        """The measured tags, `tags_`, and then the computed ones."""
        return [*self.tags_, *self.computed_tags]

    @property
    def column_limits(self) -> Array:
        """Rows of the lowest, the typical and the highest value of each of `columns`."""
        return np.hstack([[self.low_, self.typical_, self.high_], self.computed_limits_])

    @property
    def step_sizes(self) -> Array:
        """For each of `columns`, the change by which its effect is measured: a tenth of its range."""
        low, _, high = self.column_limits
        return np.where(high > low, (high - low) / 10, 1.0)

    def compute_columns(self, measured: Array, offsets: Array | None = None) -> tuple[Array, Array]:
        """Return all `columns` from the `measured` ones, and a mask of the undefined values, which become typical.

        Parameters:
            offsets: Added to the computed tags, with a column for each.
        """
        columns = dict(zip(self.tags_, measured.T, strict=True))
        is_undefined = np.zeros((len(measured), len(self.columns)), bool)
        for index, (name, expression) in enumerate(self.computed_tags.items()):
            values, (low, typical, high) = evaluate_expression(expression, columns), self.computed_limits_[:, index]
            is_undefined[:, len(self.tags_) + index] = np.isnan(values)
            values = np.where(np.isnan(values), typical, values) + (0 if offsets is None else offsets[:, index])
            columns[name] = _clip_to_range(values, low, high)
        return np.column_stack(list(columns.values())), is_undefined

    def read_columns(self, rows: ProcessRows, names: list[str]) -> Array:
        """Return the values of `names`, measured or computed, without cleaning."""
        values = evaluate_computed_tags(self.computed_tags, self.tags_, rows.select_tags(self.tags_).values)
        return values[:, [self.columns.index(name) for name in names]]

    def find_dependents(self, tag: str) -> list[str]:
        """Return the computed tags that read `tag`, directly or through others."""
        names = [tag]
        for name, expression in self.computed_tags.items():
            if set(names).intersection(list_references(expression)):
                names.append(name)
        return names[1:]

    @staticmethod
    def compute_max_gap(rows: ProcessRows) -> float:
        """Return the longest time between two rows of one segment, in seconds."""
        long_gap = 2 * float(np.quantile(np.diff(rows.time), 0.99))
        return max(MIN_GAP_STEPS * rows.step, min(long_gap, MAX_GAP_STEPS * rows.step))

    def fit_copy(self, rows: ProcessRows) -> Cleaner:
        return Cleaner(self.stop_rule, self.idle_rule, self.tag_delays, self.computed_tags).fit(rows)

    @property
    def lookback(self) -> float:
        """The seconds of history that can affect a cleaned row."""
        frozen_after = self.frozen_after_[np.isfinite(self.frozen_after_)].max(initial=0)
        settle = self.stop_rule.settle if self.stop_rule else 0
        lookahead = max(self.tag_delays.values(), default=0)
        return float(3 * self.max_hold_.max() + frozen_after + 4 * self.max_gap_ + settle + lookahead)

    def find_stopped_rows(self, rows: ProcessRows) -> Array:
        if self.stop_rule is None:
            return self.idle_rule.find_stopped_rows(rows) if self.idle_rule else np.zeros(len(rows), bool)
        column = rows.tags.index(self.stop_rule.tag)
        reading, age = _fill_forward(rows.time, rows.read_tag(self.stop_rule.tag)[:, None], np.zeros(len(rows), int))
        max_hold = self.max_hold_[column] if hasattr(self, "max_hold_") else np.inf
        return self.stop_rule.find_stopped_rows(
            rows.time, np.where(np.isfinite(age) & (age <= max_hold), reading, np.nan)[:, 0]
        )

    def transform(self, rows: ProcessRows) -> CleanRows:
        clean, held = self._clean_measured(rows)
        return self._append_computed(clean, held) if self.computed_tags else clean

    def _append_computed(self, clean: CleanRows, held: Array) -> CleanRows:
        """Each computed tag inherits the worst fault of the tags that it reads."""
        values, is_undefined = self.compute_columns(clean.values)
        # Cleaning may have replaced or clipped a zero divisor, so the readings as given must be defined too.
        is_undefined |= np.isnan(
            evaluate_computed_tags(self.computed_tags, self.tags_, np.where(np.isnan(held), clean.values, held))
        )
        padding, columns = ((0, 0), (0, len(self.computed_tags))), self.columns
        faults, lost = np.pad(clean.faults, padding), np.pad(clean.lost, padding) | is_undefined
        faults[is_undefined] = Condition.TAG_UNDEFINED
        for index, expression in enumerate(self.computed_tags.values(), len(self.tags_)):
            sources = [index, *map(columns.index, list_references(expression))]
            faults[:, index], lost[:, index] = faults[:, sources].max(axis=1), lost[:, sources].any(axis=1)
        return replace(clean, values=values, faults=faults, lost=lost)

    def _clean_measured(self, rows: ProcessRows) -> tuple[CleanRows, Array]:
        """Return the cleaned measured tags, and their latest readings before cleaning."""
        from pipeline.data.cleaning_loop import clean_readings

        time, stopped, indices = rows.time, self.find_stopped_rows(rows), np.arange(len(rows))
        is_new_batch = np.ones(len(rows), bool)
        is_new_batch[1:] = rows.batch[1:] != rows.batch[:-1]
        is_start = is_new_batch.copy()
        is_start[1:] |= time[1:] - time[:-1] > self.max_gap_
        if self.restarts_after_stop:  # Readings from a stop say nothing about the product.
            is_start[1:] |= stopped[:-1] & ~stopped[1:]
        start = np.maximum.accumulate(indices * is_start)
        batch_start = np.maximum.accumulate(indices * is_new_batch) if rows.batch[0] else start
        limits, span = np.empty((len(self.low_), 10)), self.high_ - self.low_
        limits.T[:6] = self.low_, self.typical_, self.high_, SPIKE_MARGIN * span, CLIP_MARGIN * span, self.max_jump_
        limits.T[6:9], limits.T[9] = (self.overdue_after_, self.max_hold_, self.frozen_after_), self.flicker_
        raw = np.require(self._delay_lab_tags(rows), float, ["C", "W"])  # numba compiles again for each other layout.
        if raw.shape[1] != len(limits):
            raise ValueError(f"`rows` has {raw.shape[1]} tags, but the cleaner was fitted on {len(limits)}.")
        values, faults, lost, held, counts = clean_readings(time.astype(float), raw, start, limits, FAULT_CODES)
        outage = np.zeros(len(rows), int)
        outage[counts[:, 0] > MAX_LOST_SHARE * len(limits)] = Condition.LAB_ONLY
        outage[counts.max(axis=1) == len(limits)] = Condition.TAGS_LOST
        outage[stopped] = Condition.STOPPED
        return CleanRows(time, values, start, batch_start, faults, lost, outage, rows.grade), held

    def _delay_lab_tags(self, rows: ProcessRows) -> Array:
        """Return the values as they were known at each row."""
        if not self.tag_delays:
            return rows.values
        values = rows.values.copy()
        for tag, column in zip(rows.tags, values.T, strict=True):
            if tag in self.tag_delays:
                column[:] = self._read_known_tag(rows, tag)
        return values


def select_running_results(dataset: Dataset) -> LabResults:
    """Return the final lab results that align with rows of a running plant."""
    results = dataset.results.drop_superseded()
    row_index = align_results(dataset.rows, results, Cleaner.compute_max_gap(dataset.rows) / 2)
    return results[(row_index >= 0) & ~Cleaner(dataset.stop_rule).find_stopped_rows(dataset.rows)[row_index]]


def _clip_to_range(values: Array, low: Array, high: Array) -> Array:
    return np.clip(values, low - CLIP_MARGIN * (high - low), high + CLIP_MARGIN * (high - low))


def _fill_forward(time: Array, values: Array, segment_start: Array) -> tuple[Array, Array]:
    """Return each tag's latest reading and its age in seconds, which is infinite if it precedes the segment."""
    present = np.isfinite(values)
    if present.all():
        return values, np.zeros(values.shape)
    last_index = np.maximum.accumulate(np.where(present, np.arange(len(time))[:, None], -1))
    age = np.where(last_index >= segment_start[:, None], time[:, None] - time[last_index], np.inf)
    return np.take_along_axis(values, last_index, axis=0), age


def _fit_limits(time: Array, values: Array, step: float) -> tuple[float, ...]:
    """Estimate one tag's limits.

    Returns its minimum, median and maximum, its largest normal jump, and the seconds after which a reading is overdue
    and after which it is frozen, and the largest change that is only a flicker.
    """
    present = np.isfinite(values)
    time, values = time[present], values[present]
    if len(values) < 5:
        typical = float(np.median(values)) if len(values) else 0.0
        return typical, typical, typical, np.inf, step, np.inf, 0.0
    windows = np.lib.stride_tricks.sliding_window_view(values, 5)[:: 1 + len(values) // MAX_FIT_ROWS]
    low, typical, high = np.quantile(np.median(windows, axis=1), [0, 0.5, 1])
    time, recent = time[-MAX_FIT_ROWS:], values[-MAX_FIT_ROWS:]
    changes = np.abs(np.diff(recent))
    max_jump = max(5 * float(np.quantile(changes, 0.9)), (high - low) / 4)
    # The median filter removed ordinary scatter along with the spikes, so widen the range again.
    inliers = values[(values >= low - max_jump) & (values <= high + max_jump)]
    intervals = np.diff(time)
    median_interval = float(np.median(intervals))
    is_sparse = median_interval > 1.5 * step or present.mean() < MIN_PRESENT_SHARE
    overdue_after = 1.5 * float(np.quantile(intervals, 0.99)) if is_sparse else step / 2
    frozen_after, flicker = np.inf, 0.0
    if np.mean(changes > 0) > MIN_CHANGING_SHARE:
        usual_change, resolution = float(np.median(changes)), float(changes[changes > 0].min())
        flicker = max(FLICKER_SHARE * usual_change, 1.5 * resolution * (usual_change > 3.5 * resolution))
        long_run = 5 * float(np.quantile(np.diff(time[1:][changes > 0]), 0.99))
        frozen_after = max(MIN_FROZEN_READINGS * median_interval, min(long_run, MAX_FROZEN_READINGS * median_interval))
    return inliers.min(), typical, inliers.max(), max_jump, overdue_after, frozen_after, flicker
