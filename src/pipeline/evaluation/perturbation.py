"""Predict again from a row's history, with some of its tags changed."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.data.dataset import ProcessRows
from pipeline.ensemble.model import Model
from pipeline.features.inputs import Inputs

DAY = 86400.0


class PredictionContext:
    """The cleaned history behind the prediction at `time`, which can be perturbed and predicted from again."""

    def __init__(self, model: Model, rows: ProcessRows, time: float) -> None:
        self.model, self._served_model, features = model.copy_without_lab_inputs(), model, model.features
        rows = rows.slice_time(time - features.lookback, time).select_tags(features.cleaner.tags_)
        clean = features.cleaner.transform(rows)
        first = max(clean.batch_start[-1], int(np.searchsorted(clean.time, time - features.history)) - 1)
        self.time, self.values = clean.time[first:], clean.values[first:]
        self.inputs = features.build_inputs(rows, np.array([len(rows) - 1]))

    def build_perturbed_inputs(self, scale: Array, offset: Array, step_age: Array | None = None) -> Inputs:
        """Inputs for cases in which the history of each of the cleaner's `columns` is `scale * history + offset`.

        With `step_age`, a case's offset applies only to that many of the latest seconds. Computed tags follow their
        operands, unless a `scale` differs from one: Shapley values replace each column on its own.
        """
        case_count, row_count, cleaner = len(scale), len(self.time), self.model.features.cleaner
        applies = 1 if step_age is None else (self.time[-1] - self.time <= step_age[:, None])[:, :, None]
        values = (self.values * scale[:, None] + offset[:, None] * applies).reshape(case_count * row_count, -1)
        if cleaner.computed_tags and (scale == 1).all():
            offsets, count = values - np.tile(self.values, (case_count, 1)), len(cleaner.tags_)
            values = cleaner.compute_columns(values[:, :count], offsets[:, count:])[0]
        spacing = np.ceil(np.ptp(self.time) / DAY + 1) * DAY  # whole days, which keeps the time of day
        time = (self.time + spacing * np.arange(case_count)[:, None]).ravel()
        start, unused = np.repeat(np.arange(case_count) * row_count, row_count), np.zeros(len(time), bool)
        grade = None if self.inputs.grade is None else self.inputs.grade.repeat(len(time))
        clean = CleanRows(time, values, start, start, unused, unused, unused, grade)
        x = self.model.features.transform_views(clean, np.arange(1, case_count + 1) * row_count - 1)
        # Dated so that the model uses every lab result that it has taken in.
        now = np.full(case_count, max(self.time[-1], self.model.feedback_log.reported[-1]))
        return replace(self.inputs[np.zeros(case_count, int)], x=x, time=now)

    def predict(self, scale: Array, offset: Array, step_age: Array | None = None) -> Array:
        return self.model.predict_without_floor(self.build_perturbed_inputs(scale, offset, step_age))[:, 0]

    def predict_change(self, offset: Array) -> tuple[float, float]:
        """Return the prediction as it is served, and as it would be after a lasting `offset` of each tag."""
        inputs = self.build_perturbed_inputs(np.ones((2, len(offset))), np.array([0 * offset, offset]))
        before, after = self.model.predict_without_floor(inputs)[:, 0]
        served = self._served_model.predict_without_floor(inputs[:1])[0, 0]
        return float(served), float(np.clip(served + (after - before), *self.model.bounds))

    def compute_step_response(self, tag_index: int, step_age: Array) -> Array:
        """How far the prediction has moved, `step_age` seconds after a rise in one tag."""
        low, _, high = self.model.features.cleaner.column_limits
        offset = np.zeros((len(step_age) + 1, len(low)))
        offset[:, tag_index] = (high[tag_index] - low[tag_index]) / 10
        before, *after = self.predict(np.ones(offset.shape), offset, np.append(-1, step_age))
        return np.array(after) - before

    @cached_property
    def stepped_inputs(self) -> Inputs:
        """Inputs for a lasting rise in each tag, and then for a lasting fall in each."""
        delta = np.diag(self.model.features.cleaner.step_sizes)
        offset = np.concatenate([delta, -delta])
        return self.build_perturbed_inputs(np.ones(offset.shape), offset)

    def differentiate_outputs(self, outputs: Array) -> Array:
        """Central differences of `outputs` at `stepped_inputs`, with a row for each tag."""
        raised, lowered = np.split(outputs, 2)
        return ((raised - lowered).T / (2 * self.model.features.cleaner.step_sizes)).T

    def compute_gains(self) -> Array:
        """The change in the prediction for a lasting rise of one unit in each tag."""
        return self.differentiate_outputs(self.model.predict_without_floor(self.stepped_inputs)[:, 0])

    def compute_shapley_values(self, seed: int = 0) -> Array:
        """Each tag's share of the distance from the prediction at typical values, by one antithetic permutation."""
        typical = self.model.features.cleaner.column_limits[1]
        order = np.random.default_rng(seed).permutation(len(typical))
        included = np.arange(len(typical) + 1)[:, None] > order
        scale = np.concatenate([included, ~included]).astype(float)
        forward, backward = np.split(self.predict(scale, (1 - scale) * typical), 2)
        return (np.diff(forward) - np.diff(backward))[order] / 2
