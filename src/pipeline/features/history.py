"""Features of a batch since its start. A hold-up, such as moisture, is the integral of inflow minus outflow."""

from itertools import combinations

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.features.inputs import View

# The rows averaged for a filtered value and for a starting value. Heuristics: more give less noise, and more lag.
FILTER_ROWS, START_ROWS = 10, 3
Flux = tuple[str, str | None, str | None]  # a * (b - c)


def list_pair_products(inputs: list[str]) -> list[Flux]:
    return [(first, second, None) for first, second in combinations(inputs, 2)]


def list_balance_fluxes(roles: dict[str, str]) -> list[Flux]:
    """Return airflow × temperature drop: the heat that the air gives up, which evaporates the sprayed water."""
    exit_temperatures = [roles[role] for role in ("outlet_temperature", "product_temperature") if role in roles]
    return [(roles["airflow"], roles["inlet_temperature"], temperature) for temperature in exit_temperatures]


class BatchHistory(View):
    """Filtered tags, running sums of tags and fluxes, the elapsed time, and starting values, also times that time.

    Parameters:
        tags: The columns of the cleaned rows.
        inputs: The tags to filter and to integrate.
        fluxes: Triples of tags (a, b, c), for which a * (b - c) is integrated; None counts as zero.
        starts: The tags whose starting values are used.
        step: The row interval, in seconds.
        longest: The duration of the longest training batch. The view looks back at most three times as far.
    """

    def __init__(
        self, tags: list[str], inputs: list[str], fluxes: list[Flux], starts: list[str], step: float, longest: float
    ) -> None:
        self.columns = np.array([tags.index(tag) for tag in inputs])
        self.start_columns = np.array([tags.index(tag) for tag in starts], int)
        flux_columns = [tags.index(tag) if tag else -1 for flux in fluxes for tag in flux]  # -1: a column of zeros
        self.fluxes = np.array(flux_columns, int).reshape(-1, 3)
        self.step, self.lookback = step, 3 * longest
        flux_names = [f"{a} × ({b} − {c})" if c else f"{a} × {b}" for a, b, c in fluxes]
        blocks = [inputs, [*inputs, "1"], flux_names, starts, starts]
        templates = ["filtered {}", "sum of {}", "sum of {}", "starting {}", "time × starting {}"]
        self.names = [
            template.format(name) for template, block in zip(templates, blocks, strict=True) for name in block
        ]
        self.column_kinds = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        time, values = clean.time, np.column_stack([clean.values, np.zeros(len(clean))])
        first = np.maximum(clean.batch_start[indices], np.searchsorted(time, time[indices] - self.lookback))
        a, b, c = self.fluxes.T
        fluxes = values[:, a] * (values[:, b] - values[:, c])
        rates = np.column_stack([values[:, self.columns], np.ones(len(time)), fluxes])
        intervals = np.where(clean.batch_start == np.arange(len(time)), 0, np.diff(time, prepend=time[0]))
        integrals = np.cumsum(rates * intervals[:, None], axis=0)
        cumulative_sums = np.concatenate([np.zeros((1, values.shape[1])), np.cumsum(values, axis=0)])

        def compute_mean(begin: Array, end: Array) -> Array:
            return (cumulative_sums[end] - cumulative_sums[begin]) / (end - begin)[:, None]

        filter_start = np.maximum(first, np.searchsorted(time, time[indices] - (FILTER_ROWS - 0.5) * self.step))
        starting = compute_mean(first, np.minimum(first + START_ROWS, indices + 1))[:, self.start_columns]
        elapsed = (time[indices] - time[first])[:, None]
        filtered = compute_mean(filter_start, indices + 1)[:, self.columns]
        return np.hstack([filtered, integrals[indices] - integrals[first], starting, elapsed * starting])

    def get_column_groups(self) -> list[Array]:
        return [self.column_kinds]


def compute_max_batch_duration(time: Array, batch: Array, max_gap: float) -> float:
    """Return the duration of the longest batch. Without batch names, a gap over `max_gap` separates batches."""
    ends = np.flatnonzero(batch[1:] != batch[:-1] if batch[0] else np.diff(time) > max_gap)
    return float(np.max(time[np.append(ends, -1)] - time[np.append(0, ends + 1)]))
