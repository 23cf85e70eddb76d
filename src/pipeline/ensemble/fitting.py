"""The stacking engine: fit every learner on every fold, then a meta-learner on their out-of-fold predictions."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from pipeline.data.cleaning import Cleaner
from pipeline.data.dataset import Dataset, ProcessRows
from pipeline.durations import parse_duration
from pipeline.ensemble.fold_fitting import Fold, FoldResult, ResultCache, fit_folds
from pipeline.ensemble.folds import assign_batch_folds, find_forward_cutoffs, has_enough_batches, to_splits
from pipeline.ensemble.member import Member
from pipeline.ensemble.meta_learner import MetaLearner, OutOfFoldPredictions
from pipeline.ensemble.model import Model
from pipeline.ensemble.spec import ModelSpec
from pipeline.errors import InputError
from pipeline.features.inputs import FeaturePipeline, Samples
from pipeline.online.feedback_log import FeedbackLog
from pipeline.online.lab_filter import LabOutlierFilter
from pipeline.runner import Runner
from pipeline.settings import TrainSettings

# `max_lab_delay` is a week, or three times the 99th percentile of the delays if that is longer. Heuristic: a longer
# limit feeds back later results, and makes a predictor keep more rows and checkpoints.
MIN_DELAY_LIMIT, DELAY_LIMIT_FACTOR = 7 * 86400.0, 3
MIN_VALIDATION_RESULTS = 3  # heuristic: a bare minimum for fitting weights and a range width
# The z-score beyond which a result counts less. A heuristic: one in twenty normal errors exceeds it. It applies only
# in use, since delaying real steps in the validation too gave the stack worse weights on measured data.
ROBUST_LIMIT = 2.0
RETIRED_MEMBERS = {"ridge", "forest", "tracked pls"}  # of `auto`; stored settings may still leave them out

FoldPlan = tuple[list[Fold], list[Fold]]  # the folds that validate a model, and those whose members it uses


@dataclass
class TrainingPeriod:
    """The data as a model that is trained until `cutoff` sees it."""

    name: str
    cutoff: float
    features: FeaturePipeline
    samples: Samples  # before and after the cut-off, with the values as reported
    screened: Samples  # the same without rejected results, on the transformed scale
    lab_filter: LabOutlierFilter | None  # in its state at the cut-off
    last_sampled: float
    later: Samples  # those reported after the cut-off

    @property
    def training(self) -> Samples:
        return self.screened[self.screened.reported <= self.cutoff]


def fit_models(
    spec: ModelSpec,
    dataset: Dataset,
    cutoffs: dict[str, float],
    settings: TrainSettings,
    runner: Runner,
    cache: ResultCache | None = None,
    tuning_cutoff: float = -np.inf,
) -> list[tuple[Model, TrainingPeriod]]:
    """Fit one stacked model for each cut-off, on the results reported by then.

    Source: Wolpert (1992), "Stacked generalization".

    Parameters:
        cutoffs: Each model's name and cut-off time, earliest first.
        cache: Fold results of an earlier run, which are reused and then replaced.
        tuning_cutoff: See `Cutoffs.tune`.
    """
    spec = replace(spec, members=_exclude_members(spec.members, settings.without))
    histories = [dataset.rows.slice_history(cutoff, parse_duration(settings.window)) for cutoff in cutoffs.values()]
    cleaners = runner.run_step("clean", lambda: [_fit_cleaner(spec, rows) for rows in histories])

    def build_periods() -> list[TrainingPeriod]:
        pairs = zip(cutoffs.items(), cleaners, strict=True)
        return [_build_period(spec, dataset, settings, name, cutoff, cleaner) for (name, cutoff), cleaner in pairs]

    periods = runner.run_step("generate features", build_periods)
    fold_count = settings.folds or spec.fold_count
    if has_enough_batches(periods[0].training) and not spec.has_adaptive_members:
        # A batch fold is also fitted on later batches, so it is validated without lab feedback.
        plans, fold_feedback = [_plan_batch_folds(period, fold_count) for period in periods], False
    else:
        plans, fold_feedback = _plan_forward_folds(periods, fold_count), spec.feedback
    folds = {fold.name: replace(fold, tuning_cutoff=tuning_cutoff) for plan in plans for fold in chain(*plan)}
    history_length = _compute_history_length(periods[0].samples)
    fold_spec = replace(spec, feedback=fold_feedback)
    fold_results = fit_folds(fold_spec, list(folds.values()), settings.seed, history_length, runner, cache)

    def assemble_models() -> list[tuple[Model, TrainingPeriod]]:
        return [
            (_assemble_model(spec, fold_results, fold_feedback, history_length, settings, period, plan), period)
            for period, plan in zip(periods, plans, strict=True)
        ]

    return runner.run_step("fit meta-learner and ranges", assemble_models)


def _exclude_members(members: list[Member], without: list[str]) -> list[Member]:
    names = [member.name for member in members]
    if set(without) - set(names) - RETIRED_MEMBERS or set(names) <= set(without):
        raise InputError(f"params.yaml: `without` is {without}; it may name some, but not all, of {names}.")
    return [member for member in members if member.name not in without]


def _fit_cleaner(spec: ModelSpec, rows: ProcessRows) -> Cleaner:
    return spec.features.cleaner.fit_copy(rows.select_tags(spec.features.cleaner.tags_))


def _build_period(
    spec: ModelSpec, dataset: Dataset, settings: TrainSettings, name: str, cutoff: float, cleaner: Cleaner
) -> TrainingPeriod:
    features = FeaturePipeline(cleaner, spec.features.views)
    # A correction made after the cut-off is not known before it.
    earlier = dataset.results[dataset.results.reported <= cutoff].drop_superseded()
    later = dataset.results.drop_superseded()
    later = later[(later.reported > cutoff) & ~np.isin(later.time, earlier.time)]
    if settings.window:
        earlier = earlier[earlier.time >= earlier.time.max() - parse_duration(settings.window)]
    earlier_samples = features.build_samples(spec.get_training_rows(dataset, cutoff), earlier)
    samples = Samples.concatenate([earlier_samples, features.build_samples(dataset.rows, later)])
    is_reported = samples.reported <= cutoff
    lab_filter = spec.lab_filter and spec.lab_filter.copy()
    training = spec.prepare_labels(samples[is_reported], lab_filter)
    holdout = spec.prepare_labels(samples[~is_reported], lab_filter and lab_filter.copy())
    screened = Samples.concatenate([training, holdout])
    return TrainingPeriod(
        name, cutoff, features, samples, screened, lab_filter, float(earlier.time.max()), samples[~is_reported]
    )


def _plan_batch_folds(period: TrainingPeriod, fold_count: int) -> FoldPlan:
    """Leave out whole batches. The same folds validate the model and supply its members, which are averaged."""
    samples = period.training
    folds = [
        Fold(f"{period.name} fold {number}", samples[train], samples[test], np.ones(len(test), bool), keep_members=True)
        for number, (train, test) in enumerate(to_splits(assign_batch_folds(samples, fold_count)), 1)
    ]
    return folds, folds


def _plan_forward_folds(periods: list[TrainingPeriod], fold_count: int) -> list[FoldPlan]:
    """Validate forward in time. The model of one period is also a validation fold for the later periods."""
    first = periods[0]
    inner_cutoffs = find_forward_cutoffs(first.training, fold_count)
    if not inner_cutoffs:
        raise InputError(
            f"Only {len(first.training)} lab results are reported before the validation cut-off, too few or too late "
            "to validate on. Add more history, or check the lab delay and `window`."
        )
    inner = [replace(first, name=f"fold {number}", cutoff=cutoff) for number, cutoff in enumerate(inner_cutoffs, 1)]
    folds = []
    for index, period in enumerate(sequence := inner + periods):
        start, end = period.cutoff, sequence[min(index + 1, len(sequence) - 1)].cutoff
        validation = period.screened[(period.screened.reported > start) & (period.screened.reported <= end)]
        folds.append(Fold(period.name, period.training, validation, validation.time > start, index >= len(inner)))
    return [(folds[:index], [folds[index]]) for index in range(len(inner), len(folds))]


def _collect_out_of_fold(
    folds: list[Fold], fold_results: dict[str, list[FoldResult]], feedback: bool
) -> OutOfFoldPredictions:
    predictions, ages, pending_counts = [], [], []
    for fold in folds:
        fold_pending_counts, fold_ages = fold.build_lab_age_cases(feedback)
        predictions.append(np.stack([result.predictions for result in fold_results[fold.name]], axis=2))
        ages.append(fold_ages[:, fold.scored])
        # The fold's counts include each result itself and all later ones; only the earlier ones are of interest.
        pending_counts.append(np.maximum(fold_pending_counts[0] - np.arange(len(fold.scored), 0, -1), 0)[fold.scored])
    truth = np.concatenate([fold.validation.value[fold.scored] for fold in folds])
    batch = np.concatenate([fold.validation.batch[fold.scored] for fold in folds])
    return OutOfFoldPredictions(truth, np.hstack(predictions), np.hstack(ages), np.hstack(pending_counts), batch)


def _assemble_model(
    spec: ModelSpec,
    fold_results: dict[str, list[FoldResult]],
    fold_feedback: bool,
    history_length: int,
    settings: TrainSettings,
    period: TrainingPeriod,
    plan: FoldPlan,
) -> Model:
    validation_folds, member_folds = plan
    out_of_fold = _collect_out_of_fold(validation_folds, fold_results, fold_feedback)
    if len(out_of_fold.truth) < MIN_VALIDATION_RESULTS:
        raise InputError("The lab delay leaves too few results to validate on. Add more history, or check the delay.")
    results_by_member = zip(*(fold_results[fold.name] for fold in member_folds), strict=True)
    known = period.samples[period.samples.reported <= period.cutoff]
    low, high = settings.bounds
    is_non_negative = low is None and known.value.min() >= 0 and (high is None or high > 0)
    priors = [member.prior_weight for member in spec.members if member.prior_weight]
    prior_weights = np.array(priors) if priors else None
    model = Model(
        period.features,
        spec.target_transformer,
        period.lab_filter,
        [[result.member for result in results if result.member] for results in results_by_member],
        MetaLearner(spec.meta_method, prior_weights).fit(out_of_fold, fold_feedback),
        FeedbackLog.create_empty().append_results(period.training),
        spec.feedback,
        history_length,
        trained_until=float(known.reported.max()),
        last_sampled=period.last_sampled,
        max_lab_delay=max(MIN_DELAY_LIMIT, DELAY_LIMIT_FACTOR * float(np.quantile(known.reported - known.time, 0.99))),
        bounds=np.array([-np.inf if low is None else low, np.inf if high is None else high]),
        arrival_log=FeedbackLog.create_empty().append_results(known),
        non_negative_until=np.inf if is_non_negative else -np.inf,
    )
    if model.lab_members.any():
        lab_out_of_fold = replace(out_of_fold, predictions=out_of_fold.predictions[..., model.lab_members])
        model.lab_meta_learner = MetaLearner(spec.meta_method).fit(lab_out_of_fold, fold_feedback)
    model = model.copy()  # The members may be shared with a cache or another period.
    for member in chain.from_iterable(model.members):
        if member.kalman:
            member.kalman.robust_limit = ROBUST_LIMIT
    model.trim_history()
    return model


def _compute_history_length(samples: Samples) -> int:
    """Return how many states to keep: the usual maximum of results in the lab at once, with a heuristic margin."""
    pending_counts = np.arange(len(samples)) - np.searchsorted(samples.reported, samples.time, "right")
    return 2 * int(np.quantile(pending_counts, 0.99)) + 16
