"""Folds without leakage: forward in time, or with whole batches left out."""

from itertools import pairwise

import numpy as np

from pipeline.arrays import Array, Splits
from pipeline.features.inputs import Samples

# The latest share of the results, held out for the score. Heuristic: more steadies the score and weakens its model.
HOLDOUT_SHARE = 0.3
# The share on which the first forward fold is fitted. Heuristic: less gives more validation results, from worse fits.
FIRST_FOLD_SHARE = 0.35
# Heuristic: four batches leave one to hold out and three to cross-validate on. Fewer are split by time instead.
MIN_BATCHES = 4
MIN_TRAINING_RESULTS = 5  # heuristic: a forward fold with fewer is dropped, since its errors would say little


def find_cutoff(time: Array, batch: Array, share: float) -> float:
    """Return the time by which `share` of the results, or of the batches, have been sampled. No batch is split.

    Example:
        >>> find_cutoff(np.arange(8.0), np.array(list("aabbccdd")), share=0.7)
        5.0
    """
    order = np.argsort(time, kind="stable")
    time, batch = time[order], batch[order]
    batch_ends = time[np.append(batch[1:] != batch[:-1], True)]
    candidates = batch_ends if len(batch_ends) >= MIN_BATCHES else time
    return float(candidates[np.clip(round(share * len(candidates)) - 1, 0, len(candidates) - 2)])


def find_forward_cutoffs(samples: Samples, fold_count: int) -> list[float]:
    shares = np.linspace(FIRST_FOLD_SHARE, 1, fold_count, endpoint=False)
    cutoffs = {find_cutoff(samples.time, samples.batch, share) for share in shares}
    return sorted(cutoff for cutoff in cutoffs if np.sum(samples.reported <= cutoff) >= MIN_TRAINING_RESULTS)


def has_enough_batches(samples: Samples) -> bool:
    return len(np.unique(samples.batch)) >= MIN_BATCHES - 1


def assign_batch_folds(samples: Samples, fold_count: int) -> Array:
    """Return each result's fold index. Consecutive batches stay together, since they share their raw material."""
    _, starts, batch_indices = np.unique(samples.batch, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(starts))[batch_indices] * min(fold_count, len(starts)) // len(starts)


def assign_random_folds(size: int, fold_count: int, seed: int) -> Array:
    """Return random fold indices. On rows, as in the papers, neighbours leak; so only comparisons use it on rows."""
    return np.random.default_rng(seed).permutation(size) % fold_count


def to_splits(fold_indices: Array) -> Splits:
    test_masks = [fold_indices == fold for fold in np.unique(fold_indices)]
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks]


def build_search_splits(samples: Samples, fold_count: int, repeats: int = 1, shuffled: bool = False) -> Splits:
    """Return training and test indices for a search: by batch if there are enough, otherwise forward in time.

    Parameters:
        repeats: How often the batches or rows are grouped anew. Forward folds are not repeated.
        shuffled: Split by random rows instead, as the papers do.
    """
    if shuffled or has_enough_batches(samples):
        groups = np.arange(len(samples)) if shuffled else np.unique(samples.batch, return_inverse=True)[1]
        assignments = [assign_random_folds(int(groups.max()) + 1, fold_count, seed)[groups] for seed in range(repeats)]
        return [split for fold_indices in assignments for split in to_splits(fold_indices)]
    return [
        (np.flatnonzero(samples.reported <= start), np.flatnonzero((samples.time > start) & (samples.time <= end)))
        for start, end in pairwise([*find_forward_cutoffs(samples, fold_count), np.inf])
    ]
