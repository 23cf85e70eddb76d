"""Run labnow's commands in subprocesses, and measure their duration and memory."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from flows.adapters.processes import build_environment
from flows.ingest.tracking import start_archive
from flows.workspace.creation import create_sensors
from flows.workspace.planning import plan_sensor
from pipeline.simulate import examples, mixer

type Simulation = mixer.MixerSimulation | examples.Example

LABNOW_COMMAND = [sys.executable, "-m", "labnow"]
INIT_ARGUMENTS = "init . --process process.csv --lab lab.csv --target quality --reported reported"
SEED = 4002
SIMULATORS: dict[str, Callable[[], Simulation]] = {
    "small": lambda: mixer.simulate_mixer(384, SEED),
    "large": lambda: mixer.simulate_mixer(11_000, SEED, tags=30, every=12),
    "granulation": lambda: examples.create_granulation_example(SEED),
    "pellets": lambda: examples.create_pellets_example(SEED),
}


@dataclass
class Measurement:
    seconds: float
    cpu_seconds: float  # of the process tree
    peak_gigabytes: float  # of resident memory, summed over the process tree
    output: str


def list_process_tree(pid: int | None = None) -> list[psutil.Process]:
    """Return the process `pid`, by default the current one, and its descendants."""
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def get_child_cpu_seconds() -> float:
    """Of all descendants that have ended."""
    return (times := os.times()).children_user + times.children_system


def measure_command(directory: Path, *command: str) -> Measurement:
    with tempfile.TemporaryFile("w+") as log:
        start, cpu_start, peak_bytes = time.perf_counter(), get_child_cpu_seconds(), 0
        process = subprocess.Popen(command, cwd=directory, env=build_environment(), stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired, psutil.Error):
                process.wait(0.25)
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in list_process_tree(process.pid)))
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    assert process.returncode == 0, output
    return Measurement(seconds, get_child_cpu_seconds() - cpu_start, peak_bytes / 1e9, output)


def run_labnow(directory: Path, arguments: str) -> Measurement:
    return measure_command(directory, *LABNOW_COMMAND, *arguments.split())


def measure_median_seconds(function: Callable[[], object], repeat_count: int = 15) -> float:
    """Time `repeat_count` calls of `function`, after one warm-up call."""
    function()
    return float(np.median(timeit.repeat(function, number=1, repeat=repeat_count)))


@contextmanager
def export_tables(process: pd.DataFrame, lab: pd.DataFrame) -> Iterator[Path]:
    """Yield a temporary directory with the files that `INIT_ARGUMENTS` names."""
    with tempfile.TemporaryDirectory() as directory:
        process.to_csv(Path(directory, "process.csv"), index=False)
        lab.to_csv(Path(directory, "lab.csv"), index=False)
        yield Path(directory)


def split_table(table: pd.DataFrame, *boundaries: pd.Timestamp) -> list[pd.DataFrame]:
    """Partition the rows at `boundaries`, by the time at which each becomes available."""
    partition_indices = pd.Index(boundaries).searchsorted(table["reported" if "reported" in table else "time"], "right")
    return [table[partition_indices == index] for index in range(len(boundaries) + 1)]


def deliver_tables(directory: Path, process: pd.DataFrame, lab: pd.DataFrame, file_stem: str) -> None:
    """Write `process` and `lab` to the inboxes of the workspace in `directory`."""
    for kind, table in (("process", process), ("lab", lab)):
        table.to_csv(next(directory.glob(f"data/*/{kind}")) / f"{file_stem}.csv", index=False)


def add_analytes(simulation: Simulation, names: list[str]) -> pd.DataFrame:
    """Return the lab table with a column for each of `names`: a noisy random mix of the tags."""
    sampled, rng = simulation.process.set_index("time").loc[simulation.lab["time"]].to_numpy(), np.random.default_rng(0)
    row_count, tag_count = sampled.shape
    columns = {name: sampled @ rng.normal(size=tag_count) / tag_count + rng.normal(size=row_count) for name in names}
    return simulation.lab.assign(**{name: column.round(3) for name, column in columns.items()})


def init_workspace(directory: Path, simulation: Simulation, preset: str = "default") -> None:
    """Create a sensor from the files in `directory`; for an `Example`, as `labnow demo` does."""
    if isinstance(simulation, examples.Example):
        files: dict[str, Sequence[Path]] = {kind: [directory / f"{kind}.csv"] for kind in ("process", "lab")}
        blocks = simulation.blocks | {"preset": preset}
        plan = plan_sensor(simulation.name, files["process"], files["lab"], simulation.prepare, {}, blocks)
        create_sensors(directory, [plan], files, start_archive)
    else:
        run_labnow(directory, f"{INIT_ARGUMENTS} --preset {preset}")


def compile_kernels() -> None:
    """numba compiles once for each installation, which would otherwise count towards the first measurement."""
    simulation = mixer.simulate_mixer(100, SEED)
    with export_tables(simulation.process, simulation.lab) as directory:
        for arguments in (INIT_ARGUMENTS, "train", "predict process.csv --lab lab.csv -o out.csv"):
            run_labnow(directory, arguments)
