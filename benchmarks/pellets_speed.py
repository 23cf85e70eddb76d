"""`default` against `paper` on the 32 × 512 grid, in memory: python benchmarks/pellets_speed.py

`paper` runs in full except for its autoencoder, which gets one epoch on fewer records; that duration is scaled.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import read_dataset, train_in_memory
from pipeline.recipes.pellets.presets import PRESETS
from pipeline.runner import Runner
from pipeline.simulate import examples

SEED, RECORD_COUNT = 4001, 1000
GRID_ROWS: Final = 32


class TimingRunner(Runner):
    def __init__(self) -> None:
        self.step_seconds: dict[str, float] = {}

    def run_step[T](self, name: str, function: Callable[[], T]) -> T:
        start, result = time.perf_counter(), function()
        self.step_seconds[name] = time.perf_counter() - start
        return result


def main() -> None:
    example, full_preset, seconds = examples.create_pellets_example(SEED), PRESETS["paper"], {}
    PRESETS["paper"] = replace(full_preset, max_records=RECORD_COUNT, encoder_epochs=1)
    for preset in ("default", "paper"):
        settings, runner = example.build_settings(preset), TimingRunner()
        settings.encoder.rows = GRID_ROWS
        dataset, start = read_dataset(example.process, example.lab, settings.prepare), time.perf_counter()
        rmse = train_in_memory(create_trainer(settings, runner), dataset).metrics.rmse
        seconds[preset] = time.perf_counter() - start
        print(f"{preset}: {seconds[preset]:.0f} s as run, RMSE {rmse:.1f} N", flush=True)
    pretraining_set = dataset.truncate_at(find_selection_cutoff(dataset.results))
    record_ratio = min(len(pretraining_set.rows) - len(pretraining_set.results), full_preset.max_records) / RECORD_COUNT
    seconds["paper"] += runner.step_seconds["bed fields"] * (record_ratio - 1)
    seconds["paper"] += runner.step_seconds["pretrain the autoencoder"] * (
        record_ratio * full_preset.encoder_epochs - 1
    )
    speedup = seconds["paper"] / seconds["default"]
    print(f"paper, scaled: {seconds['paper']:.0f} s; default is {speedup:.0f} times faster")


if __name__ == "__main__":
    main()
