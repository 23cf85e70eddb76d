"""The `train` stage: fit a candidate, and score it on results that its holdout model has not seen."""

import copy
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from pipeline.data.dataset import Dataset, ProcessRows
from pipeline.data.leaks import hold_interpolated_tags
from pipeline.ensemble.fitting import TrainingPeriod
from pipeline.ensemble.fold_fitting import ResultCache
from pipeline.ensemble.knowledge import apply_knowledge
from pipeline.ensemble.model import Model
from pipeline.ensemble.spec import ModelSpec
from pipeline.errors import InputError
from pipeline.evaluation.equation import fit_equation
from pipeline.evaluation.explanations import explain_model
from pipeline.evaluation.monitoring import fit_monitored_models
from pipeline.evaluation.scores import predict_holdout, score_holdout
from pipeline.inference.bundle import Candidate
from pipeline.inference.manifest import TrainingDetails
from pipeline.runner import Runner
from pipeline.settings import Cutoffs, TrainSettings

MIN_HOLDOUT_RESULTS = 5  # a heuristic floor: an RMSE on fewer says next to nothing


def train_candidate(
    spec: ModelSpec,
    dataset: Dataset,
    cutoffs: Cutoffs,
    settings: TrainSettings,
    runner: Runner,
    cache: ResultCache | None = None,
    signs: Mapping[str, str] | None = None,
) -> Candidate:
    """Fit `spec` on all results, and again up to the `cutoffs` for the headline score and for the gate.

    Parameters:
        signs: `gate.signs`, which constrain the learners where the recipe allows it.
    """
    selection_end = max(cutoffs.encoder, cutoffs.select)
    if (
        count := np.sum(dataset.results.drop_superseded().time > max(selection_end, cutoffs.train))
    ) < MIN_HOLDOUT_RESULTS:
        raise InputError(f"Only {count} lab results follow the dates in cutoffs.yaml. Run `labnow train` to set them.")
    spec = apply_knowledge(spec, dataset, cutoffs.select, settings.target_transform, signs or {}, runner)
    dataset = replace(dataset, results=dataset.results[dataset.results.time >= cutoffs.since])
    gate_end = {"gate holdout": cutoffs.train} if cutoffs.train > selection_end else {}
    ends = {"holdout": selection_end, **gate_end, "final": np.inf}
    *holdout_models, (model, period) = fit_monitored_models(spec, dataset, ends, settings, runner, cache, cutoffs.tune)

    def evaluate_models() -> Candidate:
        tested, tested_period = holdout_models[0]
        # In use, no reading leans towards a later one. The gate compares like with like, so it gets the rows as stored.
        rows, interpolated = hold_interpolated_tags(dataset.rows.select_tags(model.features.cleaner.tags_))
        headline = (
            (tested, _rebuild_holdout_inputs(tested, tested_period, rows, interpolated)) if interpolated else None
        )
        scored = [headline or holdout_models[0]]
        scored += holdout_models[-1:] if headline or gate_end else []
        with ThreadPoolExecutor(1) as background:
            pending = background.map(lambda fitted: predict_holdout(*fitted), scored)
            details = _describe_training(spec, model, period, dataset, interpolated)
            tables = list(pending)
        if (recent := tables[-1]).empty:
            raise InputError("No lab result after the dates in cutoffs.yaml falls on a running plant.")
        metrics = score_holdout(tables[0], dataset.label_noise)
        assert model.calibration
        model.weak, model.calibration = metrics.weak, model.calibration.add_test(model.target_transformer, tables[0])
        details.equation, predictions = fit_equation(spec, tested, tested_period, rows, tables[0])
        times = period.training.time
        training_period = float(times.min()), float(times.max())
        return Candidate(model, metrics, tables[0].assign(equation=predictions), recent, details, training_period)

    return runner.run_step("evaluate", evaluate_models)


def _rebuild_holdout_inputs(
    model: Model, period: TrainingPeriod, rows: ProcessRows, held_tags: list[str]
) -> TrainingPeriod:
    """Return `period` with the later samples' inputs from `rows`, in which the `held_tags` only look frozen."""
    cleaner = copy.copy(model.features.cleaner)
    cleaner.frozen_after_ = np.where(np.isin(cleaner.tags_, held_tags), np.inf, cleaner.frozen_after_)
    inputs = replace(model.features, cleaner=cleaner).build_inputs(rows, np.searchsorted(rows.time, period.later.time))
    return replace(period, later=replace(period.later, **vars(inputs)))


def _describe_training(
    spec: ModelSpec, model: Model, period: TrainingPeriod, dataset: Dataset, interpolated: list[str]
) -> TrainingDetails:
    names, weights = [folds[0].name for folds in model.members], model.meta_learner.weights_
    explanations, contradicted_signs = explain_model(model, dataset.rows, period.training, spec.tag_signs)
    return TrainingDetails(
        tags=explanations,
        constrained_signs={tag: "+" if sign > 0 else "-" for tag, sign in (spec.signs or {}).items()},
        contradicted_signs=contradicted_signs,
        weights=dict(zip(names, weights[0].tolist(), strict=True)),
        weights_without_lab=dict(zip(names, weights[-1].tolist(), strict=True)),
        results=len(dataset.results.drop_superseded()),
        aligned=len(period.samples),
        trusted=len(period.training),
        filled=int(period.samples.filled.sum()),
        interpolated_tags=interpolated,
    )
