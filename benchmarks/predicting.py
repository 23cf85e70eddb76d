"""`predict` on a year of one-minute rows, against reading the file: python benchmarks/predicting.py [DAYS]

Each sensor has the `default` preset and a lab result every four hours, and is trained on the days before that year.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from commands import measure_command, run_labnow

import labnow
from pipeline.data.process import join_process
from pipeline.data.readers.export import read_export
from pipeline.settings import FileLayout
from pipeline.simulate import mixer

SEED, TAG_COUNTS, TRAINING_DAYS = 4004, (20, 200), 60
ROWS_PER_RESULT, RESULTS_PER_DAY = 240, 6


def prepare_plant(directory: Path, tag_count: int, day_count: int) -> None:
    """Write process.csv and lab.csv, and save a sensor that is trained on earlier days under `workspace`."""
    plant = mixer.simulate_mixer((TRAINING_DAYS + day_count) * RESULTS_PER_DAY, SEED, tag_count, ROWS_PER_RESULT)
    process, lab = plant.process, plant.lab
    process["time"] = pd.date_range("2024-01-01", periods=len(process), freq="min", unit="s")
    lab["time"] = process["time"][::ROWS_PER_RESULT].to_numpy()
    lab["reported"] = lab["time"] + pd.Timedelta("2h")
    result_count = TRAINING_DAYS * RESULTS_PER_DAY
    row_count = result_count * ROWS_PER_RESULT
    labnow.fit(process[:row_count], lab[:result_count], target="quality", reported="reported").save(
        directory / "workspace"
    )
    pyarrow.csv.write_csv(pa.table(process[row_count:]), directory / "process.csv")
    lab[result_count:].to_csv(directory / "lab.csv", index=False)


def measure_call(function: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds of wall time and of CPU time."""
    start, cpu_start = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - start, time.process_time() - cpu_start


def print_ratios(durations: dict[str, tuple[float, float]]) -> None:
    """Compare the first of `durations` with each of the others."""
    (case, (seconds, cpu_seconds)), *readers = durations.items()
    print(f"  {case}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU")
    for reader, (reading, cpu_reading) in readers:
        ratios = f"{seconds / reading:.1f} times, {cpu_seconds / cpu_reading:.1f} in CPU time"
        print(f"    against {reader}, {reading:.2f} s: {ratios}", flush=True)


def measure_python(directory: Path) -> None:
    sensor, file = labnow.load(directory / "workspace"), directory / "process.csv"
    calls: dict[str, Callable[[], object]] = {
        "sensor.predict(FILE, LAB)": lambda: sensor.predict(file, directory / "lab.csv"),
        "labnow's reader": lambda: join_process([read_export(file, FileLayout())]),
        "pandas.read_csv": lambda: pd.read_csv(file, parse_dates=["time"]),
        "pyarrow.csv.read_csv": lambda: pyarrow.csv.read_csv(file),
    }
    print_ratios({name: measure_call(call) for name, call in calls.items()})


def measure_commands(directory: Path) -> None:
    """Each time includes the start of Python and the imports."""
    scripts = {
        "pandas": "import pandas; pandas.read_csv('process.csv', parse_dates=['time'])",
        "pyarrow": "import pyarrow.csv; pyarrow.csv.read_csv('process.csv')",
    }
    measurements = {
        "labnow predict": run_labnow(directory, "-C workspace predict process.csv --lab lab.csv -o out.csv"),
        "labnow inspect": run_labnow(directory, "inspect process.csv"),
    } | {name: measure_command(directory, sys.executable, "-c", script) for name, script in scripts.items()}
    print_ratios({name: (each.seconds, each.cpu_seconds) for name, each in measurements.items()})
    print(f"    peak memory of predict: {measurements['labnow predict'].peak_gigabytes:.1f} GB")


def main() -> None:
    day_count = int(sys.argv[1]) if len(sys.argv) > 1 else 365
    for tag_count in TAG_COUNTS:
        with tempfile.TemporaryDirectory() as name:
            prepare_plant(directory := Path(name), tag_count, day_count)
            megabytes = (directory / "process.csv").stat().st_size / 1e6
            print(f"{day_count} days of {tag_count} tags, {megabytes:.0f} MB")
            measure_python(directory)
            measure_commands(directory)


if __name__ == "__main__":
    main()
