"""Find from the data which tags matter, and on what timescale."""

import itertools
from collections.abc import Collection, Mapping

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import Cleaner
from pipeline.data.dataset import Dataset
from pipeline.features.inputs import FeaturePipeline, Samples
from pipeline.features.windows import Window, WindowMeans
from pipeline.learners.base import Scaler
from pipeline.learners.linear import Ridge
from pipeline.learners.trees import ExtraTrees

# Window edges, in the unit of `find_window_unit`. Narrow windows resolve dead times, and nested ones time constants.
FINE_EDGES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64)
COARSE_EDGES = (0, 1, 2, 4, 8, 16, 32, 64)
NESTED_EDGES = (4, 12, 32)
# After a stated dead time only the time constant is unknown, so a few nested windows replace the narrow ones.
DELAYED_EDGES = (2, 4, 8, 16, 32)
# Heuristics that trade detail for training time: the columns of the lag view, and the results that a search uses.
MAX_COLUMNS, MAX_SAMPLES = 320, 4000
# Heuristic: each tripling of the unit must lower the RMSE by this factor, since it loses resolution in dead times.
MIN_IMPROVEMENT = 1.05


def build_windows(edges: tuple[int, ...], unit: float) -> list[Window]:
    return [(min_age * unit, max_age * unit) for min_age, max_age in itertools.pairwise(edges)]


def build_window_view(
    cleaner: Cleaner,
    inputs: list[str],
    windows: list[Window],
    dead_times: Mapping[str, float] | None = None,
    delayed_windows: list[Window] | None = None,
) -> WindowMeans:
    """A tag in `dead_times` gets `delayed_windows`, by default `windows`, moved back by its dead time in seconds."""
    dead_times, columns = dead_times or {}, []
    for tag in inputs:
        delay = dead_times.get(tag, 0.0)
        own_windows = delayed_windows if delayed_windows and tag in dead_times else windows
        columns += [(tag, (min_age + delay, max_age + delay)) for min_age, max_age in own_windows]
    view = WindowMeans(cleaner.columns, columns, cleaner.step_)
    view.warmup = max([view.warmup, *dead_times.values()])
    return view


def build_lag_view(
    cleaner: Cleaner, inputs: list[str], unit: float, dead_times: Mapping[str, float], is_nested: bool = False
) -> WindowMeans:
    """Return the view with the finest windows that fit in `MAX_COLUMNS`, or else with the coarsest.

    If `is_nested`, every window reaches to the present. Independent weights on such windows favour an impulse response
    that decays smoothly: the "tuned/correlated" prior of Chen, Ohlsson and Ljung (2012).
    """

    def build_nested(edges: tuple[int, ...]) -> list[Window]:
        return sorted({(0.0, cleaner.step_), *((0.0, edge * unit) for edge in edges if edge)})

    if is_nested:
        choices = [build_nested(FINE_EDGES), build_nested(COARSE_EDGES)]
    else:
        narrow = [build_windows(edges, unit) for edges in (FINE_EDGES, COARSE_EDGES)]
        choices = [*(list(dict.fromkeys(windows + build_nested(NESTED_EDGES))) for windows in narrow), narrow[-1]]
    windows = next((each for each in choices if len(each) * len(inputs) <= MAX_COLUMNS), choices[-1])
    return build_window_view(cleaner, inputs, windows, dead_times, build_nested(DELAYED_EDGES))


def select_informative_tags(dataset: Dataset, cleaner: Cleaner, max_tags: int, kept: Collection[str]) -> list[str]:
    """Return the tags that vary. Of more than `max_tags`, keep those ranked highest by a forest or by correlation.

    The tags in `kept` and the computed ones are always returned, even beyond `max_tags`.
    """
    varies = dict(zip(cleaner.tags_, cleaner.high_ > cleaner.low_, strict=True))
    inputs = [tag for tag in dataset.input_tags if varies[tag] or tag in kept] or dataset.input_tags
    inputs = [*inputs, *dataset.computed_tags]
    if len(inputs) <= max_tags:
        return inputs
    samples = build_search_samples(dataset, cleaner, inputs, build_windows((0, 1, 4, 16, 64, 256), cleaner.step_))
    x, y = Scaler(samples.x["x"])(samples.x["x"]), samples.value - samples.value.mean()
    forest = ExtraTrees(n_estimators=100, min_samples_leaf=5, max_features=0.1).fit_native(x, y)
    # Changes from one result to the next reveal tags that slow drift would hide.
    changes = np.diff(x, axis=0)
    changes /= np.linalg.norm(changes, axis=0) + 1e-12
    scores = [forest.feature_importances_, np.abs(x.T @ y), np.abs(changes.T @ np.diff(y))]
    ranks = [np.argsort(np.argsort(-score.reshape(len(inputs), -1).max(axis=1))) for score in scores]
    is_kept = np.array([tag in kept or tag in dataset.computed_tags for tag in inputs])
    order = np.argsort(np.where(is_kept, -1, np.min(ranks, axis=0)), kind="stable")
    return [inputs[index] for index in np.sort(order[: max(max_tags, is_kept.sum())])]


def find_window_unit(dataset: Dataset, cleaner: Cleaner, inputs: list[str]) -> float:
    """Return the width of the narrowest window: the row interval times the power of three that validates best.

    The windows may reach back over a tenth of the history, or over twice the mean duration of a batch.
    """
    batch_count = np.count_nonzero(dataset.rows.batch[1:] != dataset.rows.batch[:-1]) + 1
    max_lookback = (
        np.ptp(dataset.results.time) / 10 if batch_count == 1 else 2 * np.ptp(dataset.rows.time) / batch_count
    )
    units = [cleaner.step_ * 3**power for power in range(7)]
    units = [unit for unit in units if COARSE_EDGES[-1] * unit <= max_lookback]
    if len(units) <= 1:
        return cleaner.step_
    samples = (build_search_samples(dataset, cleaner, inputs, build_windows(COARSE_EDGES, unit)) for unit in units)
    errors = np.array(list(map(_compute_detrended_rmse, samples)))
    return units[int(np.argmin(errors * MIN_IMPROVEMENT ** np.arange(len(units))))]


def build_search_samples(dataset: Dataset, cleaner: Cleaner, inputs: list[str], windows: list[Window]) -> Samples:
    """Return subsampled window means as the view "x", with lab values winsorised against outliers."""
    results = dataset.results.drop_superseded()
    features = FeaturePipeline(cleaner, {"x": build_window_view(cleaner, inputs, windows)})
    samples = features.build_samples(dataset.rows, results[:: 1 + len(results) // MAX_SAMPLES])
    samples.value = np.clip(samples.value, *np.quantile(samples.value, [0.03, 0.97]))
    return samples


def remove_drift(table: Array) -> Array:
    """Subtract from each result's row the mean of those around it."""
    from scipy.ndimage import uniform_filter1d

    return table - uniform_filter1d(table, max(31, len(table) // 20), axis=0)


def _compute_detrended_rmse(samples: Samples) -> float:
    """Cross-validate a ridge on three consecutive blocks, after removing slow drift from inputs and target."""
    table = remove_drift(np.column_stack([samples.x["x"], samples.value]).astype(float))
    x, y, blocks = table[:, :-1], table[:, -1], np.arange(len(table)) * 3 // len(table)
    test_masks = [blocks == block for block in range(3)]
    errors = [Ridge().fit(x[~test], y[~test]).predict(x[test]) - y[test] for test in test_masks]
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))
