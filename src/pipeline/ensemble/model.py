"""A trained soft sensor."""

import copy
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from pipeline.arrays import Array
from pipeline.data.conditions import Condition
from pipeline.data.validation import compute_plausible_range
from pipeline.ensemble.calibration import Calibration
from pipeline.ensemble.member import Member
from pipeline.ensemble.meta_learner import STD_PER_HALF_WIDTH, MetaLearner
from pipeline.features.inputs import LAB_VIEW, STAGE_VIEW, FeaturePipeline, Inputs, Samples
from pipeline.features.stages import StageForecaster
from pipeline.features.target import TargetTransformer
from pipeline.online.feedback_log import FeedbackLog
from pipeline.online.lab_filter import LabOutlierFilter
from pipeline.online.lab_log import WINDOW, LabLog
from pipeline.serialization import Serializable

OVERTAKEN_WIDTHS = 1.5  # heuristic: about a 99% range, in units of the 90% one


@dataclass
class Model(Serializable):
    """A fitted stack with its feature pipeline and its lab feedback state, as `fit_models` builds it.

    `partial_fit` changes the model, so callers work on a `copy`.
    """

    features: FeaturePipeline
    target_transformer: TargetTransformer
    lab_filter: LabOutlierFilter | None
    members: list[list[Member]]  # for each member its fold models, which are averaged
    meta_learner: MetaLearner
    feedback_log: FeedbackLog
    feedback: bool
    history_length: int  # states to keep: more than there are ever results in the lab at once
    trained_until: float  # when the last training result was reported
    last_sampled: float
    max_lab_delay: float  # a result that takes longer than this to arrive is not fed back
    bounds: Array
    weak: bool = False
    calibration: Calibration | None = None
    stage_forecaster: StageForecaster | None = None
    lab_log: LabLog = field(default_factory=LabLog.create_empty)
    arrival_log: FeedbackLog = field(default_factory=FeedbackLog.create_empty)  # of all results, also unused ones
    # Predictions stay at or above zero until then: when the lab first reported a negative value, if it has.
    non_negative_until: float = -np.inf
    # A copy that also learns from rows whose tags are faulty or far from the familiar, and predicts such rows. The
    # model itself has learned nothing wrong by the time that the tags are repaired.
    excursion: Model | None = None
    lab_meta_learner: MetaLearner | None = None  # combines `lab_members`, for rows that have lost their tags

    @property
    def lab_members(self) -> Array:
        """A mask of the members that use no tag."""
        return np.array([fold_models[0].view == LAB_VIEW for fold_models in self.members])

    def copy(self) -> Model:
        return replace(
            self,
            lab_filter=self.lab_filter and self.lab_filter.copy(),
            members=[[member.copy() for member in fold_models] for fold_models in self.members],
            meta_learner=copy.copy(self.meta_learner),
            lab_meta_learner=copy.copy(self.lab_meta_learner),
            excursion=self.excursion and self.excursion.copy(),
        )

    def copy_without_lab_inputs(self) -> Model:
        """Return a model for the effect of a lasting change, which members that take in lab results understate."""
        has_lab_inputs = np.array([bool(fold_models[0].lab_history) for fold_models in self.members])
        if has_lab_inputs.all() or not has_lab_inputs.any():
            return self
        excursion = self.excursion and self.excursion.copy_without_lab_inputs()
        return replace(self, meta_learner=self.meta_learner.copy_without(has_lab_inputs), excursion=excursion)

    def copy_without_drift(self) -> Model:
        """Return a copy without the state of recent drift, to predict times before `trained_until`."""
        model = replace(self.copy(), feedback_log=FeedbackLog.create_empty(), arrival_log=FeedbackLog.create_empty())
        if model.lab_filter:
            model.lab_filter.kalman.forget_drift()
        for member in chain.from_iterable(model.members):
            member.forget_drift()
        for meta_learner in filter(None, (model.meta_learner, model.lab_meta_learner)):
            meta_learner.reset_state()
        return model

    def is_plausible(self, value: float) -> bool:
        if self.lab_filter:
            return bool(self.lab_filter.copy().check_plausibility(np.array([value]), np.zeros(1, bool))[0])
        low, high = compute_plausible_range(self.target_transformer.fitted_range)
        return low <= value <= high

    def partial_fit(self, samples: Samples) -> Array:
        """Learn from the lab results, and return whether each was believed."""
        accepted = np.ones(len(samples), bool)
        is_excursion = samples.is_dated & samples.is_excursion
        is_familiar = samples.is_dated & samples.is_valid & ~is_excursion
        self.arrival_log = self.arrival_log.append_results(samples[samples.is_dated])
        is_used = is_excursion | is_familiar
        if self.lab_filter and is_used.any():
            accepted[is_used] = self.lab_filter.screen_results(samples[is_used])
        if is_excursion.any() and not self.excursion:
            self.excursion = replace(self.copy(), lab_filter=None)
        if self.excursion:
            self.excursion.arrival_log = self.arrival_log
            self.excursion._learn_results(samples[is_used], accepted[is_used])
        self._learn_results(samples[is_familiar], accepted[is_familiar])
        is_negative = accepted & is_used & (samples.value < 0)
        self.non_negative_until = float(np.min(samples.reported[is_negative], initial=self.non_negative_until))
        return accepted

    def _learn_results(self, samples: Samples, accepted: Array) -> None:
        if not len(samples):
            return
        target = self.target_transformer(samples.value)
        predictions = np.empty((len(samples), len(self.members)))
        if accepted.any():
            predictions[accepted] = self._update_members(replace(samples, value=target)[accepted])
        pending_counts = self.feedback_log.count_pending(samples.time)
        if not accepted.all():
            predictions[~accepted] = self.predict_members(samples[~accepted], pending_counts[~accepted])
        errors = target - self.target_transformer(self._combine_members(samples, predictions, pending_counts)[:, 0])
        z_scores = errors / (self.calibration.error_scale if self.calibration else 1)
        entries = LabLog(samples.reported, samples.value, z_scores, accepted, samples.novelty, samples.causes)
        self.lab_log = LabLog.concatenate([self.lab_log, entries])

    def _update_members(self, samples: Samples) -> Array:
        """Return what `predict_members` gives for each of `samples` at its own time."""
        self.feedback_log = self.feedback_log.append_results(samples)
        max_pending_counts = np.arange(len(samples), 0, -1) + self.history_length - 1
        pending_counts = np.minimum(self.feedback_log.count_pending(samples.time), max_pending_counts)
        stacked = np.zeros((len(samples), len(self.members)))
        for column, fold_models in enumerate(self.members):
            for member in fold_models:
                static_predictions = member.predict_static(samples)
                member.partial_fit(samples, static_predictions, pending_counts)
                stacked[:, column] += member.predict(samples, static_predictions, pending_counts) / len(fold_models)
        age = self.feedback_log.compute_age(samples.time, pending_counts)
        self.meta_learner.partial_fit(stacked, samples.value, age, pending_counts)
        if self.lab_meta_learner:
            self.lab_meta_learner.partial_fit(stacked[:, self.lab_members], samples.value, age, pending_counts)
        return stacked

    def predict(self, inputs: Inputs) -> Array:
        """Return rows of prediction, lower and upper limit. Each uses only the results reported by its time."""
        return self.apply_floor(self.predict_without_floor(inputs), inputs.time)

    def apply_floor(self, values: Array, time: Array) -> Array:
        return np.maximum(values, self.get_floor(time)[:, None])

    def predict_without_floor(self, inputs: Inputs) -> Array:
        return self.predict_with_overrides(inputs)[0]

    def predict_with_overrides(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return the values before the floor, and a mask of the rows with familiar tags that `excursion` changed."""
        if not self.excursion:
            return self._predict_own(inputs), np.zeros(len(inputs), bool)
        values, is_familiar = np.zeros((len(inputs), 3)), ~inputs.is_excursion
        if is_familiar.any():
            values[is_familiar] = self._predict_own(inputs if is_familiar.all() else inputs[is_familiar])
        own, uses_excursion = values[:, 0].copy(), ~is_familiar
        if self.lab_meta_learner:
            uses_excursion |= self.lab_log.is_outdone(self.excursion.lab_log, inputs.time)
        if uses_excursion.any():
            values[uses_excursion] = self.excursion._predict_own(
                inputs if uses_excursion.all() else inputs[uses_excursion]
            )
        if (
            self.lab_meta_learner
            and (rows := self.find_overtaken(inputs.time) & inputs.is_valid & ~uses_excursion).any()
        ):
            values[rows] = self._limit_overtaken(self.excursion, inputs[rows], values[rows])
        return values, is_familiar & (np.abs(own - values[:, 0]) > 1e-9 * np.abs(values[:, 0]))

    def _limit_overtaken(self, excursion: Model, inputs: Inputs, values: Array) -> Array:
        """Keep a prediction near the results that it lacks: the quality may really have moved during the excursion.

        If a tag was wrong instead, `excursion` is too, but the range of the lab alone holds the truth.
        """
        assert excursion.lab_meta_learner
        offsets = np.array([[-1], [1]]) * OVERTAKEN_WIDTHS * excursion.lab_meta_learner.widths_[0]
        limits = self.target_transformer.inverse_transform(excursion._predict_from_lab(inputs)[0] + offsets)
        limits = np.clip([*limits, excursion._predict_own(inputs)[:, 0]], *self.bounds)
        shift = np.clip(values[:, 0], limits.min(axis=0), limits.max(axis=0)) - values[:, 0]
        return np.clip(
            values + np.column_stack([shift, 2 * np.minimum(shift, 0), 2 * np.maximum(shift, 0)]), *self.bounds
        )

    def find_overtaken(self, time: Array) -> Array:
        """Return whether the newest accepted result at each time is one that only `excursion` has learned."""
        logs = self.feedback_log, (self.excursion or self).feedback_log
        own_age, other_age = (log.compute_age(time, log.count_pending(time)) for log in logs)
        return other_age < own_age

    def mark_unanswerable(self, inputs: Inputs) -> Inputs:
        """A row that would rest on the lab alone is down if the lab is silent too."""
        if not (is_lab_only := inputs.condition == Condition.LAB_ONLY).any():
            return inputs
        if self.lab_meta_learner and self.calibration:
            is_lab_only &= self.compute_silence(inputs.time) > self.calibration.max_silence
        return replace(inputs, condition=np.where(is_lab_only, Condition.TAGS_LOST, inputs.condition))

    def get_floor(self, time: Array) -> Array:
        return np.where(time < self.non_negative_until, 0, -np.inf)

    def compute_silence(self, time: Array) -> Array:
        """Return the seconds since the last lab result was reported."""
        return (
            time
            - self.arrival_log.reported[np.maximum(np.searchsorted(self.arrival_log.reported, time, "right") - 1, 0)]
        )

    def _predict_own(self, inputs: Inputs) -> Array:
        pending_counts = self.feedback_log.count_pending(inputs.time)
        predictions = self.predict_members(inputs, pending_counts, self.meta_learner.active_members)
        return self._combine_members(inputs, predictions, pending_counts)

    def _combine_members(self, inputs: Inputs, predictions: Array, pending_counts: Array) -> Array:
        age = self.feedback_log.compute_age(inputs.time, pending_counts)
        estimates = self.meta_learner.predict(predictions, age, pending_counts)
        if self.lab_meta_learner and (is_lab_only := inputs.condition == Condition.LAB_ONLY).any():
            estimates[:, is_lab_only] = self._predict_from_lab(inputs[is_lab_only])
        if self.stage_forecaster and (is_early := inputs.x[STAGE_VIEW][:, 0] >= 0).any():
            center, width = self.stage_forecaster.predict(inputs.x[STAGE_VIEW][is_early])
            estimates[:, is_early] = center, width, width
        center, below, above = estimates
        factor = np.ones(len(inputs))
        if self.calibration and self.feedback:
            factor = self.calibration.compute_width_factors(self.compute_silence(inputs.time))
        # The inverse transform of `center` is the median. The mean is the average at ± one standard deviation.
        std = STD_PER_HALF_WIDTH * (below + above) / 2
        points = center + np.array([-std, std, -factor * below, factor * above])
        minus_std, plus_std, lower, upper = self.target_transformer.inverse_transform(points)
        return np.clip(np.column_stack([(minus_std + plus_std) / 2, lower, upper]), *self.bounds)

    def _predict_from_lab(self, inputs: Inputs) -> Array:
        """As `MetaLearner.predict`, from `lab_members`."""
        assert self.lab_meta_learner
        pending_counts = self.feedback_log.count_pending(inputs.time)
        predictions = self.predict_members(inputs, pending_counts, self.lab_members)[:, self.lab_members]
        age = self.feedback_log.compute_age(inputs.time, pending_counts)
        return self.lab_meta_learner.predict(predictions, age, pending_counts)

    def predict_members(self, inputs: Inputs, pending_counts: Array, mask: Array | None = None) -> Array:
        """Return a column for each member, on the transformed scale. It is zero for those that `mask` excludes."""
        predictions = np.zeros((len(inputs), len(self.members)))
        for column, fold_models in enumerate(self.members):
            for member in fold_models if mask is None or mask[column] else []:
                prediction = member.predict(inputs, member.predict_static(inputs), pending_counts)
                predictions[:, column] += prediction / len(fold_models)
        return predictions

    def trim_history(self) -> None:
        self.feedback_log = self.feedback_log.keep_last(self.history_length)
        self.arrival_log = self.arrival_log.keep_last(self.history_length)
        self.lab_log = self.lab_log[-WINDOW - self.history_length :]
        for meta_learner in filter(None, (self.meta_learner, self.lab_meta_learner)):
            meta_learner.trim_history(self.history_length)
        if self.excursion:
            self.excursion.trim_history()
        for member in chain.from_iterable(self.members):
            member.trim_history(self.history_length)

    def copy_with_feedback(self, samples: Samples) -> tuple[Model, Array]:
        """Return a copy that predicts these later `samples` as it would have in use, and which it accepted."""
        model = self.copy()
        if self.feedback:
            return model, model.partial_fit(samples)
        return model, self.lab_filter.copy().screen_results(samples) if self.lab_filter else np.ones(len(samples), bool)
