"""The bed model as a sensor runs it: measured inputs, nominal hidden values, and features of the fields."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.errors import InputError
from pipeline.features.combinations import LinearCombinations
from pipeline.features.fields import FieldScaler
from pipeline.features.inputs import View
from pipeline.physics.bed import DROP, INLET, MOISTURE, OXIDATION, TEMPERATURE, Bed, Solution, solve_bed
from pipeline.runner import Runner
from pipeline.serialization import Serializable
from pipeline.settings.furnace import PLAUSIBLE_RANGES, Furnace
from pipeline.threads import map_on_threads

SHALLOW = ["mean bed temperature", "share above 1000 °C", "oxidation rate"]
LAYERS = ("top", "upper", "lower", "bottom")
LAYER_QUANTITIES = ("peak", "heat above 1100 °C", "heat above 1250 °C", "unoxidised")
FIRING = [
    *(f"{quantity}, {layer}" for quantity in LAYER_QUANTITIES for layer in LAYERS),
    "moisture left after drying",
    *(f"windboxes warmer than modelled, {part}" for part in ("early", "middle", "late")),
]
DEEP = 16 * 64  # the autoencoder's positions times its features
SOLVES_PER_JOB = 50  # heuristic: larger jobs have less overhead, and smaller ones balance the workers better
MAX_CACHED_SOLVES = 12_000  # of 4 kB each, which bounds the cache to about 50 MB


class BedModel(Serializable):
    """The furnace's geometry and constants, from which the bed is solved for one process record.

    The view `inputs` gives such a record: SI values in the order of `Furnace.list_readings`.

    Parameters:
        tags: The columns of the cleaned rows.
        grid_rows: The solver's cells over the bed's depth. There are 16 times as many along the grate.
    """

    def __init__(self, furnace: Furnace, tags: list[str], grid_rows: int) -> None:
        boxes = furnace.windboxes
        self.inputs, self.grid_rows = LinearCombinations(tags, list(furnace.list_readings())), grid_rows
        ends = np.cumsum([box.length for box in boxes])
        gas = [[box.flow == "down", 0, 0, box.humidity, box.oxygen] for box in boxes]  # 0: set by `solve_record`
        self.windboxes = np.column_stack([ends, gas])
        self.measured_outlets = np.flatnonzero([box.outlet is not None for box in boxes])
        oxidising = np.flatnonzero([box.zone in furnace.oxidising for box in boxes])
        self.oxidation_span = np.append(0, ends)[[oxidising[0], oxidising[-1] + 1]] / ends[-1]
        self.constants = {key: getattr(furnace, key) for key in ("diameter", "voidage", "water", "feo")}
        self.input_kinds = [kind for _, kind, _ in furnace.list_readings()]

    def check_inputs(self, inputs: Array) -> None:
        for name, kind, value in zip(self.inputs.names, self.input_kinds, np.median(inputs, axis=0), strict=True):
            low, high = PLAUSIBLE_RANGES[kind]
            if not (low <= value <= high or (name == "hearth" and value == 0)):
                raise InputError(
                    f"params.yaml: the furnace's {name} comes to {value:.4g} in SI units, outside {low:g} to {high:g}. "
                    "Check its tags and its unit."
                )

    def solve_record(self, row: Array, grid_rows: int | None = None) -> Solution:
        windboxes, count, grid_rows = self.windboxes.copy(), len(self.windboxes), grid_rows or self.grid_rows
        windboxes[:, INLET] = np.clip(row[3 : 3 + count], *PLAUSIBLE_RANGES["temperature"])
        windboxes[:, DROP] = np.minimum(row[3 + count : 3 + 2 * count], PLAUSIBLE_RANGES["pressure"][1])
        speed, depth = np.clip(row[0], *PLAUSIBLE_RANGES["speed"]), np.clip(row[1], *PLAUSIBLE_RANGES["length"])
        return solve_bed(windboxes, Bed(speed, depth, max(row[2], 0), **self.constants), grid_rows, 16 * grid_rows)

    def get_outlets(self, inputs: Array) -> Array:
        return inputs[..., 3 + 2 * len(self.windboxes) :]

    def calibrate_constants(self, inputs: Array) -> Self:
        """Fit the bed's share of the differential, and the leak, to the measured windbox temperatures."""
        from scipy.optimize import minimize_scalar

        inputs = inputs[np.unique(np.linspace(0, len(inputs) - 1, 32).astype(int))]
        # Temperatures are taken above 25 °C, so that a leak of cold air scales them.
        measured, grid_rows = self.get_outlets(inputs) - 25, min(self.grid_rows, 32)

        def compute_rmse(pressure_share: float) -> float:
            self.constants |= {"pressure_share": float(pressure_share), "leak": 0.0}
            readings = map_on_threads(lambda index: self.solve_record(inputs[index], grid_rows).readings, len(inputs))
            modelled = np.array(readings)[:, self.measured_outlets] - 25
            hot_share = float(np.clip(np.sum(modelled * measured) / np.sum(modelled**2), 0.1, 1))
            self.constants["leak"] = 1 - hot_share
            return float(np.sqrt(np.mean((hot_share * modelled - measured) ** 2)))

        self.calibration_error_ = None
        if len(self.measured_outlets) > 1:
            optimum = minimize_scalar(compute_rmse, bounds=(0.1, 1), method="bounded", options={"xatol": 2e-3})
            self.calibration_error_ = compute_rmse(optimum.x)  # This also leaves the optimum in `constants`.
        return self

    def extract_features(self, solution: Solution, row: Array) -> Array:
        """Return the paper's three `SHALLOW` features, then the `FIRING` features of under- and over-firing."""
        temperature = np.ascontiguousarray(solution.fields[TEMPERATURE], float)
        first, last = (self.oxidation_span * temperature.shape[1]).astype(int)
        time_step = self.windboxes[-1, 0] / max(row[0], PLAUSIBLE_RANGES["speed"][0]) / temperature.shape[1]
        oxidation = solution.fields[OXIDATION][:, first:last].mean(axis=0)
        oxidation_rate = np.polyfit(np.arange(last - first) * time_step, oxidation, 1)[0]
        soaks = [np.sqrt(np.maximum(temperature - level, 0).sum(axis=1) * time_step) for level in (1100, 1250)]
        by_layer = np.reshape([solution.peak, *soaks, 1 - solution.final_oxidation], (4, len(LAYERS), -1)).mean(axis=2)
        # The residuals at the windboxes carry information on the unmeasured properties of the pellets.
        residuals = np.array_split(self.get_outlets(row) - solution.readings[self.measured_outlets], 3)
        moisture = solution.fields[MOISTURE][:, first].mean()
        shallow = [temperature.mean(), np.mean(temperature > 1000), oxidation_rate]
        mean_residuals = [section.sum() / max(len(section), 1) for section in residuals]
        return np.array([*shallow, *by_layer.ravel(), moisture, *mean_residuals])


def solve_as_jobs(solve_row: Callable[[Array], Array], inputs: Array, indices: range, runner: Runner) -> list[Array]:
    """Apply `solve_row` to the rows of `inputs` at `indices`, in parallel jobs."""
    chunks = {start: inputs[start : min(start + SOLVES_PER_JOB, indices.stop)] for start in indices[::SOLVES_PER_JOB]}
    jobs = {f"bed solves, from {start}": partial(_map_rows, solve_row, chunk) for start, chunk in chunks.items()}
    return [output for outputs in runner.run_parallel(jobs).values() for output in outputs]


def _map_rows(function: Callable[[Array], Array], rows: Array) -> list[Array]:
    return [function(row) for row in rows]


class BedView(View):
    """Shallow, firing and deep features, from one solve of the bed. It is the output of the `encoder` stage.

    Parameters:
        architecture: The name of the autoencoder's architecture.
        weights: Its pretrained weights.
        losses: Its losses in each epoch, for the report and as the reference for drift.
    """

    _runner: Runner | None = None

    def __init__(
        self,
        model: BedModel,
        scale: FieldScaler,
        architecture: str,
        weights: dict[str, Array],
        losses: list[dict[str, float]],
    ) -> None:
        self.model, self.scale, self.architecture, self.weights = model, scale, architecture, weights
        self.names = [*SHALLOW, *FIRING, *(f"deep {index}" for index in range(DEEP))]
        self.losses = losses

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        inputs = self.model.inputs.transform(clean, indices).astype(np.float32)
        keys, cache = [row.tobytes() for row in inputs], self.feature_cache
        by_key = {key: features for key in keys if (features := cache.pop(key, None)) is not None}
        missing_keys = [key for key in dict.fromkeys(keys) if key not in by_key]
        if missing_keys:
            rows = np.array([np.frombuffer(key, np.float32) for key in missing_keys])
            by_key |= zip(missing_keys, self._solve_rows(rows), strict=True)
        cache |= by_key
        for key in list(cache)[:-MAX_CACHED_SOLVES] if len(cache) > MAX_CACHED_SOLVES else []:
            cache.pop(key, None)
        return np.array([by_key[key] for key in keys]).reshape(len(keys), len(self.names))

    def set_runner(self, runner: Runner) -> None:
        self._runner = runner

    def _solve_rows(self, rows: Array) -> Sequence[Array]:
        _ = self._network  # built once, before the threads need it
        if self._runner is None or len(rows) <= SOLVES_PER_JOB:
            return map_on_threads(lambda index: self._compute_features(rows[index]), len(rows))
        return solve_as_jobs(self._compute_features, rows, range(len(rows)), self._runner)

    @property
    def feature_cache(self) -> dict[bytes, Array]:
        """Features by the bytes of their inputs, least recently used first."""
        return vars(self).setdefault("_feature_cache", {})

    def reconstruct_fields(self, solution: Solution) -> Array:
        """Return the autoencoder's reconstruction of the scaled fields."""
        import torch

        return self._network(torch.from_numpy(self.scale(solution))[None])[0].numpy()

    def _compute_features(self, row: Array) -> Array:
        """Process one record alone, so that its features do not depend on the other records."""
        import torch

        from pipeline.learners.autoencoder import to_sequence

        torch.set_num_threads(1)
        solution = self.model.solve_record(row.astype(float))
        encoding = to_sequence(self._network[0](torch.from_numpy(self.scale(solution))[None]))
        return np.concatenate([self.model.extract_features(solution, row), encoding.numpy().ravel()], dtype=np.float32)

    @cached_property
    def _network(self) -> Any:
        from pipeline.learners.autoencoder import build_autoencoder, load_weights

        return load_weights(build_autoencoder(self.architecture, self.model.grid_rows), self.weights)
