"""Cross-validated searches over learners' parameters and feature sets."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.arrays import Array, Splits
from pipeline.learners.base import Learner
from pipeline.runner import Runner

# Fixed, so that the result does not depend on the core count. Heuristic: more run in parallel, but less informed.
TRIALS_PER_ROUND = 4


def predict_folds(learner: Learner, x: Array, y: Array, splits: Splits) -> list[Array]:
    """Predict each split's test rows. Equal splits share a fit: with a batch in each fold, all repeats are equal."""
    keys = [(train.tobytes(), test.tobytes()) for train, test in splits]
    distinct = dict(zip(keys, splits, strict=True)).items()
    predictions = {key: replace(learner).fit(x[train], y[train]).predict(x[test]) for key, (train, test) in distinct}
    return [predictions[key] for key in keys]


def compute_fold_errors(learner: Learner, x: Array, y: Array, splits: Splits) -> Array:
    """Return the mean squared error of each fold."""
    pairs = zip(predict_folds(learner, x, y, splits), splits, strict=True)
    return np.array([np.mean((predictions - y[test]) ** 2) for predictions, (_, test) in pairs])


def run_grid_search(
    grids: Mapping[str, tuple[Learner, dict[str, list[Any]]]], x: Array, y: Array, splits: Splits, runner: Runner
) -> dict[str, Learner]:
    """Return, for each name, its learner with the parameters in its grid that give the lowest mean squared error."""
    from sklearn.model_selection import ParameterGrid

    candidates: dict[str, dict[str, Learner]] = {}  # by learner name, then by job name
    jobs: dict[str, Callable[[], Array]] = {}
    for name, (learner, grid) in grids.items():
        points = enumerate(ParameterGrid(grid), 1)
        candidates[name] = {f"grid search, {name} {number}": replace(learner, **point) for number, point in points}
        if len(candidates[name]) > 1:
            jobs |= {job: partial(compute_fold_errors, item, x, y, splits) for job, item in candidates[name].items()}
    errors = runner.run_parallel(jobs)
    return {
        name: by_job[min(by_job, key=lambda job: np.mean(errors.get(job, 0)))] for name, by_job in candidates.items()
    }


def run_bayesian_search[T: Learner](
    learner_class: type[T],
    ranges: dict[str, tuple[float, float]],
    x: Array,
    y: Array,
    splits: Splits,
    trial_count: int,
    seed: int,
    runner: Runner,
) -> T:
    """Return a learner with the parameters of the lowest mean RMSE, by Optuna's tree-structured Parzen estimator.

    Source: Bergstra and others (2011), "Algorithms for hyper-parameter optimization".

    Parameters:
        ranges: The bounds of each parameter. Two integers make it an integer.
    """
    import optuna
    from optuna.distributions import FloatDistribution, IntDistribution

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space: dict[str, Any] = {}
    for name, bounds in ranges.items():
        distribution: Any = IntDistribution if all(isinstance(bound, int) for bound in bounds) else FloatDistribution
        space[name] = distribution(*bounds)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, trial_count // 2))
    study = optuna.create_study(sampler=sampler)
    for start in range(0, trial_count, TRIALS_PER_ROUND):
        trials = [study.ask(space) for _ in range(min(TRIALS_PER_ROUND, trial_count - start))]
        learners = {f"Optuna, trial {trial.number + 1}": learner_class(**trial.params) for trial in trials}
        jobs = {name: partial(compute_fold_errors, learner, x, y, splits) for name, learner in learners.items()}
        for trial, errors in zip(trials, runner.run_parallel(jobs).values(), strict=True):
            study.tell(trial, float(np.sqrt(errors).mean()))
    return learner_class(**study.best_params)
