"""Linear combinations of tags, and feature selection by collinearity and by recursive elimination."""

from functools import partial

import numpy as np

from pipeline.arrays import Array, Splits
from pipeline.data.cleaning import CleanRows
from pipeline.features.inputs import View
from pipeline.learners.base import Scaler
from pipeline.learners.trees import RandomForest
from pipeline.runner import Runner
from pipeline.settings.furnace import UNITS, Furnace, Reading

# Heuristic: a lower limit drops more columns, and more information.
MAX_CORRELATION = 0.9


class LinearCombinations(View):
    """Each column is a weighted sum of tags plus a constant; a pressure differential is its absolute value."""

    def __init__(self, tags: list[str], readings: list[tuple[str, str | None, Reading]]) -> None:
        self.names = [name for name, _, _ in readings]
        self.weights, self.constants = np.zeros((len(tags), len(readings))), np.zeros(len(readings))
        self.unsigned = np.array([kind == "pressure" for _, kind, _ in readings])
        for column, (_, kind, reading) in enumerate(readings):
            factor, offset = UNITS[kind][reading.unit] if kind else (1, 0)
            for group, sign in ((reading.tags, 1), (reading.minus, -1)):
                for tag in group:
                    self.weights[tags.index(tag), column] += sign * factor / len(group)
            self.constants[column] = ((reading.value or 0) + reading.offset) * factor + offset

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        # Not a matrix product, whose rounding would depend on how many rows there are.
        combined = np.einsum("rt,tc->rc", clean.values[indices], self.weights) + self.constants
        return np.where(self.unsigned, np.abs(combined), combined)


def substitute_differentials(inputs: list[str], furnace: Furnace) -> list[tuple[str, str | None, Reading]]:
    """Return readings for `inputs`, with each windbox's pressure differential instead of its two pressures."""
    pressures = [(name, kind, reading) for name, kind, reading in furnace.list_readings() if kind == "pressure"]
    differentials = {str(reading): (name, kind, reading) for name, kind, reading in pressures if reading.tags}.values()
    replaced = {tag for *_, reading in differentials for tag in (*reading.tags, *reading.minus)}
    return [*differentials, *((tag, None, Reading(tags=[tag], unit="")) for tag in inputs if tag not in replaced)]


def select_noncollinear_columns(x: Array, y: Array) -> Array:
    """Return column indices. Of columns that correlate above `MAX_CORRELATION`, the one closest to `y` is kept."""
    scaled = Scaler(x)(x)
    correlation = np.abs(scaled.T @ scaled) / len(x)
    selected: list[int] = []
    for column in np.argsort(-np.abs(scaled.T @ (y - y.mean())), kind="stable"):
        if correlation[column, column] > 0 and not (correlation[column, selected] > MAX_CORRELATION).any():
            selected.append(column)
    return np.sort(selected).astype(int)


def eliminate_features(
    x: Array, y: Array, splits: Splits, tolerance: float, tree_count: int, drop_share: float, runner: Runner
) -> tuple[Array, Array]:
    """Return the columns with the best cross-validated hit rate, and rows of (column count, hit rate).

    Source: recursive feature elimination (Guyon and others, 2002), here with a random forest's importances.

    Parameters:
        tolerance: The largest absolute error that counts as a hit.
        drop_share: The share of the columns that each round drops; at least one is dropped.
    """
    columns, rounds = np.arange(x.shape[1]), []
    while len(columns):
        score_split = partial(_score_forest, x[:, columns], y, tree_count)
        prefix = f"eliminate, {len(columns)} tags"
        jobs = {f"{prefix} {number}": partial(score_split, *split) for number, split in enumerate(splits, 1)}
        errors, importances = zip(*runner.run_parallel(jobs).values(), strict=True)
        rounds.append((columns, float(np.mean(np.abs(np.concatenate(errors)) <= tolerance))))
        ranking = np.argsort(np.sum(importances, axis=0), kind="stable")
        columns = np.sort(columns[ranking[max(1, int(drop_share * len(columns))) :]])
    best_columns, _ = min(rounds, key=lambda entry: (-entry[1], len(entry[0])))
    return best_columns, np.array([(len(columns), hit_rate) for columns, hit_rate in rounds])


def _score_forest(x: Array, y: Array, tree_count: int, train: Array, test: Array) -> tuple[Array, Array]:
    forest = RandomForest(n_estimators=tree_count, max_features=0.33, min_samples_leaf=3).fit_native(x[train], y[train])
    return forest.predict(x[test]) - y[test], forest.feature_importances_
