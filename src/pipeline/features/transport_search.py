"""Find the transport delays that explain what a model of the recent past leaves unexplained."""

from dataclasses import replace

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import Cleaner, CleanRows
from pipeline.data.dataset import Dataset
from pipeline.features.dynamics import COARSE_EDGES, build_search_samples, build_windows, remove_drift
from pipeline.features.transport import WINDOWS, TransportDelay
from pipeline.learners.linear import Ridge

# All are heuristics. The dead times that are tried run from MIN_ROWS to a share of the history, each 5% after the last.
MIN_ROWS, MAX_HISTORY_SHARE, GRID_RATIO = 12, 0.1, 1.05
MAX_ROWS, MAX_RESULTS, MIN_RESULTS = 50_000, 600, 60  # the maxima bound the time
MAX_DELAYS, REFINED_TAG_COUNT = 3, 3
MIN_FLOW_VARIATION = 0.05  # a flow that varies by less, relative to its mean, moves no delay out of its window
# A delay is chosen on the first two thirds of the results. On the rest it must correlate with the errors by this much,
# which lowers the RMSE by 5%, and by this many standard errors.
SEARCH_SHARE, MIN_CORRELATION, MIN_Z_SCORE = 2 / 3, 0.31, 3.0
MIN_FLOW_ADVANTAGE = 1.05  # by which the correlation with a flow must exceed that of a constant dead time


def find_transport_delays(dataset: Dataset, cleaner: Cleaner, inputs: list[str]) -> list[TransportDelay]:
    rows = dataset.rows[-MAX_ROWS:]
    results = dataset.results[dataset.results.time >= rows.time[0]].drop_superseded()
    max_seconds = MAX_HISTORY_SHARE * len(rows) * cleaner.step_
    if rows.batch[0] or len(results) < MIN_RESULTS or max_seconds < 2 * MIN_ROWS * cleaner.step_ or not inputs:
        return []
    recent = replace(dataset, rows=rows, results=results[:: 1 + len(results) // MAX_RESULTS])
    samples = build_search_samples(recent, cleaner, inputs, build_windows(COARSE_EDGES, cleaner.step_))
    if len(samples) < MIN_RESULTS:
        return []
    search = _DelaySearch(
        cleaner.transform(rows.select_tags(cleaner.tags_)),
        np.searchsorted(rows.time, samples.time),
        [cleaner.columns.index(tag) for tag in inputs],
        MIN_ROWS * cleaner.step_,
        max_seconds,
    )
    x, y = remove_drift(samples.x["x"].astype(float)), remove_drift(samples.value)
    errors = y - Ridge().fit(x, y).predict(x)
    delays: list[TransportDelay] = []
    while len(delays) < MAX_DELAYS and (delay := search.find_delay(errors)):
        delays.append(delay)
        x = np.hstack([x, remove_drift(delay.compute_means(search.clean, search.indices, WINDOWS))])
        # The delay's columns come first, so that a strong penalty on the many others does not leave its effect behind.
        delayed = x[:, -len(delays) * len(WINDOWS) :]
        rest = y - Ridge().fit(delayed, y).predict(delayed)
        errors = rest - Ridge().fit(x, rest).predict(x)
    return delays


class _DelaySearch:
    def __init__(
        self, clean: CleanRows, indices: Array, tag_indices: list[int], min_seconds: float, max_seconds: float
    ) -> None:
        self.clean, self.indices, self.tag_indices, self.min_seconds = clean, indices, tag_indices, min_seconds
        self.factors = GRID_RATIO ** np.arange(np.log(max_seconds / min_seconds) / np.log(GRID_RATIO))
        self.split = int(SEARCH_SHARE * len(indices))
        means, stds = clean.values.mean(axis=0), clean.values.std(axis=0)
        is_flow = (clean.values.min(axis=0) >= 0) & (stds > MIN_FLOW_VARIATION * means)
        self.flows = {index: float(means[index]) for index in tag_indices if is_flow[index]}

    def find_delay(self, errors: Array) -> TransportDelay | None:
        """Return the delay that correlates best with the earlier `errors`, if the later ones confirm it."""
        constant = [
            self._scan(TransportDelay(index, self.min_seconds), self.factors, errors) for index in self.tag_indices
        ]
        constant.sort(key=lambda pair: -abs(pair[0]))
        nearby = GRID_RATIO ** np.arange(-8, 9)
        varying = [
            self._scan(replace(delay, flow_index=index, usual_flow=flow), nearby, errors)
            for _, delay in constant[:REFINED_TAG_COUNT]
            for index, flow in self.flows.items()
        ]
        candidates = [constant[0], *((correlation / MIN_FLOW_ADVANTAGE, delay) for correlation, delay in varying)]
        best = max(candidates, key=lambda pair: abs(pair[0]))[1]
        correlation, best = self._scan(best, GRID_RATIO ** np.linspace(-1, 1, 9), errors)
        feature, later = self._build_features(best, np.ones(1))[self.split :], errors[self.split :]
        # Autocorrelation in both series leaves fewer independent results (Bartlett, 1935).
        persistence = max(
            float(_correlate(feature[1:], feature[:-1, 0])[0] * _correlate(later[1:, None], later[:-1])[0]), 0
        )
        standard_error = np.sqrt((1 + persistence) / (1 - persistence + 1e-9) / len(later))
        confirmed = np.sign(correlation) * _correlate(feature, later)[0]
        return best if confirmed > max(MIN_CORRELATION, MIN_Z_SCORE * standard_error) else None

    def _scan(self, delay: TransportDelay, factors: Array, errors: Array) -> tuple[float, TransportDelay]:
        correlations = _correlate(self._build_features(delay, factors)[: self.split], errors[: self.split])
        best = int(np.abs(correlations).argmax())
        return float(correlations[best]), delay.scale_copy(float(factors[best]))

    def _build_features(self, delay: TransportDelay, factors: Array) -> Array:
        return remove_drift(delay.compute_means(self.clean, self.indices, np.outer(factors, WINDOWS[0])))


def _correlate(x: Array, y: Array) -> Array:
    x, y = x - x.mean(axis=0), y - y.mean()
    return y @ x / (np.linalg.norm(x, axis=0) * np.linalg.norm(y) + 1e-12)
