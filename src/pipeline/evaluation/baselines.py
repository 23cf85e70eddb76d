"""What a plant would use without labnow. Each baseline has the same information as the model at each time."""

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.ensemble.fitting import TrainingPeriod
from pipeline.ensemble.model import Model
from pipeline.features.inputs import Samples
from pipeline.learners.linear import PartialLeastSquares
from pipeline.online.feedback_log import FeedbackLog
from pipeline.online.tuning import KalmanConfig, build_kalman_regressor

BIAS_FILTER_WEIGHT = 0.3  # of the newest residual; a typical setting of an industrial bias update


def predict_last_lab(samples: Samples, feedback: bool) -> Array:
    """The newest reported result. An unknown delay is taken as zero, but a batch gets none of its own results."""
    usable = samples[samples.is_dated] if feedback else samples
    return _get_newest_known(usable, usable.value, _get_query_times(samples, feedback))


def predict_from_lab_alone(model: Model, period: TrainingPeriod) -> Array:
    """A Kalman filter of the accepted results, with a level for each grade, tuned as the model's own filters are."""
    training, samples, screened = period.training, period.samples, period.screened
    grades = np.unique(training.grade) if training.grade is not None else None

    def encode_grades(part: Samples) -> Array:
        return np.zeros((len(part), 1)) if part.grade is None else part.grade[:, None] == grades

    config = KalmanConfig("", gain_count=0, segment_count=4, max_iterations=25)
    kalman = build_kalman_regressor(config, encode_grades(training), training.value, training.time, [])
    usable = screened[screened.is_dated | (screened.reported <= period.cutoff) | (not model.feedback)]
    kalman.partial_fit(encode_grades(usable), usable.value, usable.time)
    pending_counts = (
        FeedbackLog.create_empty().append_results(usable).count_pending(_get_query_times(samples, model.feedback))
    )
    center = kalman.predict(encode_grades(samples), samples.time, pending_counts)
    # As for the model, the mean on the original scale is the average at ± one standard deviation.
    std = np.std((center - model.target_transformer(samples.value))[np.isin(samples.time, training.time)])
    return model.target_transformer.inverse_transform(center + np.outer([-1, 1], std)).mean(axis=0)


def _get_query_times(samples: Samples, feedback: bool) -> Array:
    if feedback or not samples.batch[0]:
        return samples.time
    return pd.Series(samples.time).groupby(samples.batch).transform("min").to_numpy()


def predict_pls(model: Model, period: TrainingPeriod) -> Array:
    """PLS on the current tags and, with feedback, a filtered residual as its bias, as is usual in industry."""
    samples, training = period.samples, period.training
    target = model.target_transformer.inverse_transform(training.value)
    uncorrected = PartialLeastSquares().fit(training.x["tags"], target).predict(samples.x["tags"])
    return add_filtered_bias(uncorrected, period) if model.feedback else uncorrected


def add_filtered_bias(uncorrected: Array, period: TrainingPeriod) -> Array:
    """Correct the predictions of `period.samples` by an exponential filter of the errors reported by then."""
    samples = period.samples
    accepted = np.isin(samples.time, period.screened.time) & samples.is_dated
    bias = pd.Series((samples.value - uncorrected)[accepted]).ewm(alpha=BIAS_FILTER_WEIGHT).mean().to_numpy()
    return uncorrected + _get_newest_known(samples[accepted], bias, samples.time)


def _get_newest_known(samples: Samples, values: Array, time: Array) -> Array:
    """For each `time`, the entry of `values` for the latest sample whose result had been reported."""
    log = FeedbackLog.create_empty().append_results(samples)
    newest = np.maximum.accumulate(np.where(samples.time == log.newest_sampled[1:], np.arange(len(samples)), 0))
    return values[newest[np.maximum(len(samples) - 1 - log.count_pending(time), 0)]]
