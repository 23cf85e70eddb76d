"""Where to cut the history: for the costly stages, for the holdout model that the gate scores, and at its start."""

from dataclasses import replace

import numpy as np

from pipeline.data.cleaning import select_running_results
from pipeline.data.dataset import Dataset, LabResults
from pipeline.ensemble.folds import HOLDOUT_SHARE, find_cutoff
from pipeline.ensemble.member import MIN_RETUNING_GROWTH
from pipeline.ensemble.model import Model
from pipeline.evaluation.candidate import MIN_HOLDOUT_RESULTS
from pipeline.evaluation.scores import compute_rmse
from pipeline.learners.linear import Ridge
from pipeline.policy.comparison import MIN_PAIRS
from pipeline.policy.drift import DriftReport
from pipeline.settings import Cutoffs

# These limits are heuristics.
MAX_PAIRS = 60  # results that the gate's holdout model goes without; more would handicap the challenger
MIN_WINDOW = 60  # results in a shortened history
WINDOW_ERROR_RATIO = 0.85  # that a shorter history must reach, since the best of several is chosen
MIN_TEST_RESULTS = 500  # that a `train.window` leaves for the headline score, whose RMSE then varies by about 3%


def find_selection_cutoff(results: LabResults) -> float:
    """Leaves out the latest 30% of results, or of batches."""
    results = results.drop_superseded()
    return find_cutoff(results.time, results.batch, 1 - HOLDOUT_SHARE)


def update_cutoffs(
    cutoffs: Cutoffs,
    dataset: Dataset,
    champion: Model | None = None,
    drift: DriftReport | None = None,
    window: float = 0,
) -> Cutoffs:
    """The costly stages' dates stand until the history has doubled, or until drift is found.

    Parameters:
        window: `train.window` in seconds. Each night scores all results after `select`, so that date follows it.
    """
    results = select_running_results(dataset)

    def is_valid(cutoff: float) -> np.bool:
        return (
            np.mean(results.time <= cutoff) >= (1 - HOLDOUT_SHARE) / 2
            and np.sum(results.time > cutoff) >= MIN_HOLDOUT_RESULTS
        )

    if not is_valid(cutoffs.select):
        cutoffs = replace(cutoffs, select=find_selection_cutoff(results), since=-np.inf)
    if not is_valid(cutoffs.encoder):
        cutoffs = replace(cutoffs, encoder=cutoffs.select)
    test_count = max(int(np.sum(results.time > results.time.max() - window)), MIN_TEST_RESULTS)
    if window and np.sum(results.time > cutoffs.select) > 2 * test_count:
        cutoffs = replace(cutoffs, select=max(cutoffs.select, _find_cutoff_before(results, test_count)))
    if MIN_RETUNING_GROWTH * np.sum(results.reported <= cutoffs.tune) < len(results) or (drift and drift.changed_at):
        cutoffs = replace(cutoffs, tune=float(np.ceil(max(results.reported.max(), dataset.rows.time[-1]))) + 1)
    gate_cutoff = find_gate_cutoff(results, champion.trained_until) if champion else None
    if champion and drift and gate_cutoff:
        if drift.changed_at:
            gate_cutoff = max(
                gate_cutoff,
                find_gate_cutoff(results, drift.changed_at - 1e-3) or _find_cutoff_before(results, MIN_PAIRS),
            )
            cutoffs = replace(cutoffs, select=gate_cutoff, since=find_training_start(champion, dataset, gate_cutoff))
        # The champion's encoder keeps its drift, so a new one stands until the new results have doubled.
        new_times = results.time[results.time > champion.trained_until]
        if drift.has_encoder_drift and np.sum(new_times <= gate_cutoff) >= 2 * np.sum(new_times <= cutoffs.encoder):
            cutoffs = replace(cutoffs, encoder=gate_cutoff, select=gate_cutoff)
    return replace(cutoffs, train=max(gate_cutoff or -np.inf, cutoffs.encoder, cutoffs.select))


def find_gate_cutoff(results: LabResults, since: float) -> float | None:
    """Leave out half of the results after `since`, but enough to judge on. None if there are too few."""
    count = int(np.sum(results.time > since))
    if count < MIN_PAIRS:
        return None
    return _find_cutoff_before(
        results,
        max(count // 2, MIN_PAIRS) if results.batch[0] else int(np.clip(count // 2, MIN_PAIRS, MAX_PAIRS)),
    )


def _find_cutoff_before(results: LabResults, count: int) -> float:
    """The last sampled time before the latest `count` results, and before the whole batch of the first of them."""
    ordered = results[np.argsort(results.time)]
    first = len(ordered) - count
    if ordered.batch[first]:
        first = int(np.argmax(ordered.batch == ordered.batch[first])) or first
        # A result without a delay is known just after its time. With it, the fit equals an earlier night's final one.
        return float(min(ordered.time[first - 1] + 1e-3, ordered.time[first - 1 : first + 1].mean()))
    return float(ordered.time[first - 1])


def find_training_start(champion: Model, dataset: Dataset, cutoff: float) -> float:
    """A shorter history, if a ridge on it predicts the last results before the cut-off clearly better."""
    results = dataset.results.drop_superseded()
    samples = champion.features.build_samples(dataset.rows, results[results.reported <= cutoff])
    x, y = samples.x[champion.members[0][0].view], champion.target_transformer(samples.value)
    end = len(samples) - max(MIN_PAIRS, min(len(samples) // 10, MAX_PAIRS))
    starts = [0, *(end - length for length in (end // 2, end // 4, end // 8) if length >= MIN_WINDOW)]
    if len(starts) == 1 or samples.batch[0]:
        return -np.inf
    errors = [compute_rmse(Ridge().fit(x[start:end], y[start:end]).predict(x[end:]) - y[end:]) for start in starts]
    best = int(np.argmin(errors))
    return float(samples.time[starts[best]]) if errors[best] < WINDOW_ERROR_RATIO * errors[0] else -np.inf
