"""Statistical tests on tables of predictions, which have the columns `time`, `lab`, `accepted` and `prediction`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.evaluation.scores import compute_rmse
from pipeline.online.kalman import JUMP_RATIOS, JUMP_RUN_LENGTH, JUMP_Z_SCORES

# These limits are heuristics; benchmarks/drift.py and benchmarks/shuffled.py measure what they lead to.
MIN_PAIRS = 10
BETTER_P, BETTER_RATIO = 0.1, 0.99  # lenient, since the shadow undoes a wrong promotion
WORSE_P, WORSE_RATIO = 0.025, 1.1
CORRELATION_P = 0.001  # strict, since shuffled results get a new try every night
LOST_TRACK_WINDOW = 12  # results


@dataclass(frozen=True)
class Comparison:
    results: int
    challenger: float  # RMSE
    champion: float
    p_better: float  # the one-sided p-value of the challenger's advantage

    @property
    def better(self) -> bool:
        return self.p_better < BETTER_P and self.challenger < BETTER_RATIO * self.champion

    @property
    def clearly_worse(self) -> bool:
        return self.p_better > 1 - WORSE_P and self.challenger > WORSE_RATIO * self.champion

    def __str__(self) -> str:
        return f"RMSE {self.challenger:.4g} against {self.champion:.4g} on {self.results} results"


def compare_errors(challenger: Array, champion: Array) -> Comparison:
    """A paired t-test on two series of errors in time order, with the effective sample size of an AR(1) process.

    It is the test of Diebold and Mariano (1995) on absolute errors, since squares would let one outlier decide.

    Example:
        >>> errors = np.random.default_rng(0).normal(size=50)
        >>> compare_errors(0.5 * errors, errors).better
        True
    """
    from scipy.special import stdtr

    advantage = np.abs(champion) - np.abs(challenger)
    centered = advantage - advantage.mean()
    p_better = 0.5
    if centered.any():
        autocorrelation = np.clip(centered[1:] @ centered[:-1] / (centered @ centered), 0, 0.999)
        count = max(len(advantage) * (1 - autocorrelation) / (1 + autocorrelation), 3)
        p_better = float(stdtr(count - 1, -advantage.mean() / advantage.std(ddof=1) * np.sqrt(count)))
    elif advantage.any():
        p_better = float(advantage[0] < 0)
    return Comparison(len(advantage), compute_rmse(challenger), compute_rmse(champion), p_better)


def compare_predictions(challenger: pd.DataFrame, champion: pd.DataFrame) -> Comparison | None:
    """Compare on the results in both tables, less those that both set aside. None if fewer than `MIN_PAIRS`."""
    pairs = challenger.merge(champion, on="time", suffixes=("", "_other"))
    pairs = pairs[pairs["accepted"] | pairs["accepted_other"].astype(bool)]
    if len(pairs) < MIN_PAIRS:
        return None
    errors = (np.asarray(pairs[name] - pairs["lab"], float) for name in ("prediction", "prediction_other"))
    return compare_errors(*errors)


def correlates_with_lab(table: pd.DataFrame) -> bool:
    """Whether Spearman's correlation of predictions and results is significant, as it is not for shuffled results."""
    from scipy.stats import spearmanr

    pairs = table.loc[table["accepted"], ["prediction", "lab"]]
    if len(pairs) < 4 or pairs.nunique().min() < 2:
        return False
    return bool(spearmanr(pairs["prediction"], pairs["lab"], alternative="greater").pvalue < CORRELATION_P)


def is_as_accurate(table: pd.DataFrame, reference: pd.DataFrame) -> bool:
    """Whether the RMSE is within 1.5 times that in `reference`, and under 0.6 of its results' standard deviation."""
    limit = min(1.5 * _compute_accepted_rmse(reference), 0.6 * float(reference["lab"][reference["accepted"]].std()))
    return _compute_accepted_rmse(table) <= limit


def has_lost_track(table: pd.DataFrame, column: str, reference: pd.DataFrame) -> bool:
    """Whether in some window, bias aside, `column` errs twice as much as in `reference`, and more than a constant."""
    table = table[table["accepted"]]
    if len(table) < MIN_PAIRS:
        return False
    errors, lab = (
        np.lib.stride_tricks.sliding_window_view(values.to_numpy(float), min(LOST_TRACK_WINDOW, len(table)))
        for values in (table[column] - table["lab"], table["lab"])
    )
    deviation = np.median(np.abs(errors - np.median(errors, axis=1, keepdims=True)), axis=1)
    return bool(np.any((deviation > 2 * _compute_accepted_rmse(reference)) & (errors.std(1) > lab.std(1))))


def has_unit_jump(record: pd.DataFrame, reference: pd.DataFrame) -> bool:
    """Whether the latest results that nobody has confirmed are all far from their predictions, by ratio and by error.

    They must also have been set aside or lie beyond the results in `reference`; otherwise a tag may be at fault.
    """
    latest = record.tail(2 * JUMP_RUN_LENGTH)
    lab, prediction = latest["lab"].abs(), latest["prediction"].abs()
    is_far = (lab > JUMP_RATIOS[1] * prediction) | (prediction > JUMP_RATIOS[1] * lab)
    is_far &= (latest["lab"] - latest["prediction"]).abs() > JUMP_Z_SCORES[0] * _compute_accepted_rmse(reference)
    known = reference["lab"][reference["accepted"]]
    is_unfamiliar = ~latest["accepted"].astype(bool) | ~latest["lab"].between(known.min(), known.max())
    return len(latest) >= JUMP_RUN_LENGTH and bool((is_far & is_unfamiliar & ~latest["confirmed"].astype(bool)).all())


def _compute_accepted_rmse(table: pd.DataFrame) -> float:
    return compute_rmse((table["prediction"] - table["lab"])[table["accepted"]])
