"""A member of the stack: a learner, a Kalman regressor, or a learner whose errors a Kalman regressor corrects."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from pipeline.arrays import Array
from pipeline.features.inputs import Inputs, Samples, View
from pipeline.learners.base import Learner
from pipeline.online.lab_history import SUMMARY_WIDTH, LabHistory
from pipeline.online.regressor import KalmanRegressor
from pipeline.online.tuning import KalmanConfig, build_kalman_regressor
from pipeline.serialization import Serializable

# Heuristics that trade time for accuracy: tune again once the results have grown by 20%, while there are few.
MIN_RETUNING_GROWTH, MAX_RETUNING_RESULTS = 1.2, 1000
# Heuristic: the latest results that initialise the filter on a learner's errors. It only has drift, which decays.
WARMUP_RESULTS = 500


def select_column_signs(view: View, tag_signs: Array) -> Array:
    """Return the sign of each column's tag, or 0 for a column without a tag."""
    return np.append(tag_signs, 0)[view.get_tag_indices()]


@dataclass
class Member(Serializable):
    """A base model of the stack. `samples.value` is on the transformed scale in all its methods.

    Parameters:
        view: The name of the view that gives the learner's inputs.
        kalman_config: Adds a Kalman regressor: on the errors of `learner` if there is one, otherwise on the target.
        tuning_count: The number of results that `tune_copy` was given.
        max_rows: Longer histories are subsampled to this many results.
        lab_history: Adds recent lab results to the inputs. Such a member has a learner or a Kalman regressor, not both.
        prior_weight: Its usual weight in the stack, towards which the validated one is shrunk. All or none have one.
        signed_view: Replaces the Kalman regressor's view under signs. Nested windows with weights of one sign cannot
            form a dead time.
    """

    name: str
    view: str
    learner: Learner | None = None
    kalman_config: KalmanConfig | None = None
    kalman: KalmanRegressor | None = None
    tuning_count: int = 0
    max_rows: int = 10**9
    lab_history: LabHistory | None = None
    prior_weight: float | None = None
    signed_view: str | None = None

    @property
    def is_tuned(self) -> bool:
        return bool(self.kalman) or not self.kalman_config

    def tune_copy(self, samples: Samples, views: dict[str, View]) -> Member:
        """Return a copy with a tuned Kalman regressor.

        With a learner, it is tuned on the errors that a fit on the first half of `samples` makes on the second half.
        """
        if (config := self.kalman_config) is None:
            return self
        column_groups = views[config.view].get_column_groups()
        if self.lab_history:
            samples = self._append_lab_inputs(LabHistory(), samples)[1]
            column_groups = [np.append(each, np.full(SUMMARY_WIDTH, each.max() + 1)) for each in column_groups]
        if self.learner:
            training, tuning = samples[: len(samples) // 2], samples[len(samples) // 2 :]
            target = tuning.value - replace(self, kalman_config=None).fit_copy(training, 0, 1).predict_static(tuning)
        else:
            tuning = self._limit_rows(samples)
            target = tuning.value
        kalman = build_kalman_regressor(config, tuning.x[config.view], target, tuning.time, column_groups)
        return replace(self, tuning_count=len(samples), kalman=kalman)

    def can_constrain(self, views: dict[str, View]) -> bool:
        names = [self.view, *([self.kalman_config.view] if self.kalman_config else [])]
        has_monotonic_views = all(views[name].get_tag_indices() is not None for name in names)
        return has_monotonic_views and not (self.learner and not self.learner.can_constrain)

    def constrain_copy(self, views: dict[str, View], tag_signs: Array) -> Member:
        """Return a copy that is monotonic in each tag whose sign is 1 or -1. A kernel must be tuned again."""

        def get_column_signs(view: str) -> Array:
            signs = select_column_signs(views[view], tag_signs)
            return np.pad(signs, (0, SUMMARY_WIDTH * bool(self.lab_history)))

        if self.signed_view and self.kalman_config:
            config = replace(self.kalman_config, view=self.signed_view)
            member = replace(self, view=self.signed_view, kalman_config=config, kalman=None, signed_view=None)
            return member.constrain_copy(views, tag_signs)
        member = self.copy()
        if self.learner:
            member.learner = self.learner.constrain_copy(get_column_signs(self.view))
        if self.kalman_config:
            member.kalman_config = replace(self.kalman_config, signs=get_column_signs(self.kalman_config.view))
            if member.kalman and not member.kalman.basis.kernels:
                member.kalman.signs = member.kalman_config.signs
            else:
                member.kalman = None
        return member

    def needs_tuning(self, result_count: int) -> bool:
        """Return whether to tune again: in a short history, the held-out results are too valuable to tune without."""
        return not self.learner and MIN_RETUNING_GROWTH * self.tuning_count < result_count <= MAX_RETUNING_RESULTS

    def copy_untuned(self) -> Member:
        return replace(self, kalman=None)

    def fit_copy(self, samples: Samples, seed: int, history_length: int) -> Member:
        member = self.copy()
        if self.lab_history:
            lab_history, samples = self._append_lab_inputs(LabHistory(), samples)
            member.lab_history = lab_history.keep_last(history_length)
        training = self._limit_rows(samples)
        if self.learner:
            member.learner = replace(self.learner, random_state=seed).fit(training.x[self.view], training.value)
        if member.kalman:
            member.kalman.reset_state()
            recent = samples[-WARMUP_RESULTS:] if self.learner else training
            member._update_kalman(recent, member.predict_static(recent), history_length)
        return member

    def extend_copy(self, samples: Samples, history_length: int) -> Member:
        """Continue the fit of a Kalman regressor without a learner on later `samples`."""
        member = self.copy()
        if self.lab_history:
            lab_history, samples = self._append_lab_inputs(self.lab_history, samples)
            member.lab_history = lab_history.keep_last(history_length)
        member._update_kalman(samples, np.zeros(len(samples)), history_length)
        return member

    def predict_static(self, inputs: Inputs) -> Array:
        """Return the part of the prediction that lab feedback does not change."""
        if self.learner and not self.lab_history:
            return self.learner.predict(inputs.x[self.view])
        return np.zeros(len(inputs))

    def partial_fit(self, samples: Samples, static_predictions: Array, pending_counts: Array) -> None:
        """`pending_counts` are those that `predict` takes for each of `samples` once all of them are learned."""
        if self.lab_history:
            self.lab_history, samples = self._append_lab_inputs(self.lab_history, samples, pending_counts)
        self._update_kalman(samples, static_predictions)

    def predict(self, inputs: Inputs, static_predictions: Array, pending_counts: Array) -> Array:
        """Add the part that lab feedback changes. See `KalmanRegressor.predict` for `pending_counts`."""
        if self.lab_history:
            cases = [self._predict_from_history(inputs, counts) for counts in np.atleast_2d(pending_counts)]
            return np.reshape(cases, pending_counts.shape)
        if self.kalman and self.kalman_config:
            x = inputs.x[self.kalman_config.view]
            return static_predictions + self.kalman.predict(x, inputs.time, pending_counts)
        return np.broadcast_to(static_predictions, pending_counts.shape)

    def copy(self) -> Member:
        return replace(self, kalman=copy.copy(self.kalman))

    def forget_drift(self) -> None:
        """Keep only what does not drift, so that feedback can restart at any time."""
        self.lab_history = self.lab_history and LabHistory()
        if self.kalman:
            self.kalman.forget_drift()

    def trim_history(self, history_length: int) -> None:
        self.lab_history = self.lab_history and self.lab_history.keep_last(history_length)
        if self.kalman:
            self.kalman.trim_history(history_length)

    def _update_kalman(self, samples: Samples, static_predictions: Array, history_length: int | None = None) -> None:
        if self.kalman and self.kalman_config:
            residuals = samples.value - static_predictions
            self.kalman.partial_fit(samples.x[self.kalman_config.view], residuals, samples.time, history_length)

    def _append_lab_inputs(
        self, lab_history: LabHistory, samples: Samples, pending_counts: Array | None = None
    ) -> tuple[LabHistory, Samples]:
        """Return the history with `samples`, and them with the results that were known when each was taken."""
        lab_history = lab_history.append_results(samples.value, samples.time, samples.reported)
        pending_counts = lab_history.count_pending(samples.time) if pending_counts is None else pending_counts
        x = lab_history.append_summaries(samples.x[self.view], pending_counts)
        return lab_history, replace(samples, x={self.view: x})

    def _predict_from_history(self, inputs: Inputs, pending_counts: Array) -> Array:
        assert self.lab_history
        x = self.lab_history.append_summaries(inputs.x[self.view], pending_counts)
        if self.kalman:
            return self.kalman.predict(x, inputs.time, pending_counts)
        assert self.learner
        return self.learner.predict(x)

    def _limit_rows(self, samples: Samples) -> Samples:
        """Subsample to `max_rows`: batches evenly, a continuous plant with a stride that grows from 1 at the newest."""
        if len(samples) <= self.max_rows:
            return samples
        steps = np.arange(self.max_rows)
        skipped = (len(samples) - self.max_rows) * (steps / (self.max_rows - 1)) ** (1 if samples.batch[0] else 2)
        return samples[(len(samples) - 1 - steps - skipped).round().astype(int)[::-1]]
