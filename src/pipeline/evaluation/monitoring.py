"""Fit models together with what judges their rows: an input monitor each, and a forecaster for early batch stages."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.dataset import Dataset, ProcessRows
from pipeline.ensemble.calibration import fit_calibration
from pipeline.ensemble.fitting import TrainingPeriod, fit_models
from pipeline.ensemble.fold_fitting import ResultCache
from pipeline.ensemble.meta_learner import STD_PER_HALF_WIDTH
from pipeline.ensemble.model import Model
from pipeline.ensemble.spec import ModelSpec
from pipeline.evaluation.perturbation import PredictionContext
from pipeline.features.inputs import STAGE_VIEW, FeaturePipeline, Samples, TagView
from pipeline.features.monitor import MIN_FAULT_EFFECT, InputMonitor, fit_input_monitor, fit_start_range
from pipeline.features.stages import StageSummary, fit_stage_forecaster
from pipeline.runner import Runner
from pipeline.settings import TrainSettings

MAX_SAMPLES = 5000  # bounds the time to fit a monitor
MAX_RESPONSE_TAGS = 8  # likewise; the others count as taking effect at once
EARLY_QUANTILE = 0.02  # of the times into the batch at which the lab samples; earlier rows are at an early stage
MIN_STAGE_BATCHES = 10  # heuristic: two for each fold of a stage's ridge


def fit_monitored_models(
    spec: ModelSpec,
    dataset: Dataset,
    cutoffs: dict[str, float],
    settings: TrainSettings,
    runner: Runner,
    cache: ResultCache | None = None,
    tuning_cutoff: float = -np.inf,
) -> list[tuple[Model, TrainingPeriod]]:
    """As `fit_models`. Each model's monitor knows only its own training results, and has judged its later samples."""
    fitted = fit_models(spec, dataset, cutoffs, settings, runner, cache, tuning_cutoff)

    def attach_monitors() -> None:
        for model, period in fitted:
            _attach_monitor(model, period, dataset.rows, spec.tag_signs)

    runner.run_step("fit the input monitors", attach_monitors)
    return fitted


def _attach_monitor(model: Model, period: TrainingPeriod, rows: ProcessRows, tag_signs: Array) -> None:
    training, cleaner = period.training, model.features.cleaner
    values = model.target_transformer.inverse_transform(training.value)
    dated = training.reported[training.is_dated]
    model.calibration = fit_calibration(values, dated if len(dated) else training.reported)
    all_tags = FeaturePipeline(cleaner, {"tags": TagView(cleaner.columns, cleaner.columns)})

    def read_tags(indices: Array) -> Array:
        return all_tags.build_inputs(rows, indices[:: 1 + len(indices) // MAX_SAMPLES]).x["tags"].astype(float)

    indices = np.searchsorted(rows.time, training.time)
    monitor = _fit_monitor(model, rows, training, read_tags(indices))
    views = model.features.views
    if rows.batch[0]:
        starts = np.flatnonzero(np.append(True, rows.batch[1:] != rows.batch[:-1]))
        own_starts = starts[np.searchsorted(starts, indices, "right") - 1]
        # The first batch of the history may itself lack its start.
        first_rows, later_rows = np.unique(own_starts[own_starts > 0]), np.arange(indices.max())
        if len(first_rows) > 1:
            monitor.start_range = fit_start_range(read_tags(first_rows), read_tags(np.setdiff1d(later_rows, starts)))
        if summary := _attach_stage_forecaster(model, rows, training, own_starts, tag_signs):
            views = views | {STAGE_VIEW: summary}
    model.features = FeaturePipeline(cleaner, views, monitor)
    later = period.later
    judged = model.features.build_inputs(rows, np.searchsorted(rows.time, later.time), reuse=later.x)
    period.later = replace(later, **vars(judged))


def _fit_monitor(model: Model, rows: ProcessRows, training: Samples, values: Array) -> InputMonitor:
    features, transformer = model.features, model.target_transformer
    count = 4 if len(features.cleaner.tags_) < 50 else 2
    contexts = [
        PredictionContext(model, rows, time)
        for time in np.quantile(training.time, np.linspace(0.1, 1, count), method="lower")
    ]
    slope = transformer.compute_slope(transformer.inverse_transform(np.median(training.value, keepdims=True)))[0]
    error = STD_PER_HALF_WIDTH * model.meta_learner.widths_[0] / slope
    sensitivity = np.mean([np.abs(context.compute_gains()) for context in contexts], axis=0) / error
    step, effects = features.cleaner.step_, sensitivity * values.std(axis=0)
    ages = step * np.unique(np.geomspace(1, 1 + features.history / step, 16).round() - 1)
    # In a batch, running sums carry a fault to its end.
    remainders = np.full((len(ages), len(effects)), float(bool(training.batch[0] and features.history)))
    for tag in np.argsort(-effects)[:MAX_RESPONSE_TAGS] if features.history and not training.batch[0] else []:
        if effects[tag] > MIN_FAULT_EFFECT:
            response = contexts[-1].compute_step_response(tag, np.append(ages - step / 2, np.inf))
            pending = np.abs(response[:-1] - response[-1]) / max(np.abs(response).max(), 1e-300)
            remainders[:, tag] = np.maximum.accumulate(pending[::-1])[::-1]
    grades = sorted(set(training.grade.tolist()) - {""}) if training.grade is not None else []
    return fit_input_monitor(values, grades, sensitivity, ages, remainders, len(features.cleaner.computed_tags))


def _attach_stage_forecaster(
    model: Model, rows: ProcessRows, training: Samples, starts: Array, tag_signs: Array
) -> StageSummary | None:
    """`starts` has the index of the first row of each sample's batch."""
    cleaner, elapsed = model.features.cleaner, training.time - rows.time[starts]
    duration = float(np.quantile(elapsed, EARLY_QUANTILE, method="lower"))
    is_final = (elapsed >= duration) & (elapsed == pd.Series(elapsed).groupby(starts).transform("max").to_numpy())
    # A lab that samples all through the batch leaves no early stage, even if it skips the first rows.
    if duration < 3 * cleaner.step_ or is_final.sum() < max(MIN_STAGE_BATCHES, 0.2 * len(training)):
        return None
    summary = StageSummary(duration, cleaner.step_)
    indices = np.searchsorted(rows.time, rows.time[starts[is_final]] + summary.starts[:, None])
    x = FeaturePipeline(cleaner, {"x": summary}).build_inputs(rows, indices.ravel()).x["x"]
    model.stage_forecaster = fit_stage_forecaster(np.split(x, len(indices)), training.value[is_final], tag_signs)
    return summary
