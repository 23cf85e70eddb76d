"""How `init`, `train` and a night scale with a simulated plant's size: python benchmarks/scale.py [CASE...]"""

import io
import itertools
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from commands import INIT_ARGUMENTS, run_labnow

from pipeline.simulate import mixer

YEAR_ROWS, YEAR_RESULTS = 365 * 1440, 365 * 6  # a row each minute, and a result each four hours
INIT_ROWS = 2 * YEAR_ROWS  # `init` gets up to two years in one file; later rows are in the inbox, a file for each year
NEW_RESULT_COUNT = 12  # in the night's files
# The tags without an effect repeat after this many rows, since formatting numbers would take longer than the commands.
# It is prime, so that no two lab results meet the same values.
NOISE_PERIOD = 100_003
SEED = 4004


@dataclass
class PlantSize:
    row_count: int = 20_000
    tag_count: int = 20
    result_count: int = 1000
    sensor_count: int = 1
    window: str = "null"  # `train.window`

    @classmethod
    def from_years(cls, year_count: int, tag_count: int, window: str = "null") -> PlantSize:
        return cls(year_count * YEAR_ROWS, tag_count, year_count * YEAR_RESULTS, window=window)


CASES = {
    "base": PlantSize(),
    "rows": PlantSize(row_count=200_000),
    "tags": PlantSize(tag_count=200),
    "results": PlantSize(result_count=10_000),
    "sensors": PlantSize(sensor_count=10),
    "two-years": PlantSize.from_years(2, 200),
}
# These run only when they are named. Ten years of 40 tags are as many readings as two years of 200.
LARGE_CASES = {
    "ten-years-40-tags": PlantSize.from_years(10, 40),
    "ten-years": PlantSize.from_years(10, 200),  # It needs 45 GB of disk.
    **{f"age-{count}": PlantSize.from_years(count, 40, "90d") for count in (1, 2, 5, 10)},
}


def format_lines(table: pd.DataFrame) -> list[bytes]:
    """Return the lines of a CSV file, starting with its header."""
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), buffer := io.BytesIO())
    return buffer.getvalue().splitlines()


def write_exports(size: PlantSize, directory: Path) -> None:
    """Write the files for `init`, those for the inbox in `later`, and those for the night."""
    rows_per_result, effective_count = size.row_count // size.result_count, len(mixer.GAINS)
    simulation = mixer.simulate_mixer(size.result_count + NEW_RESULT_COUNT, SEED, effective_count, rows_per_result)
    process, lab, start = simulation.process, simulation.lab, simulation.process["time"][0]
    for table in (process, lab):  # Rescale the row interval from ten minutes to one.
        for column in table.select_dtypes("datetime"):
            table[column] = (start + (table[column] - start) / 10).dt.as_unit("s")
    for stem, results in (("lab", lab[:-NEW_RESULT_COUNT]), ("new-lab", lab[-NEW_RESULT_COUNT:])):
        (directory / f"{stem}.csv").write_bytes(b"\n".join([*format_lines(results), b""]))

    noise = mixer.simulate_mixer(min(len(process), NOISE_PERIOD), SEED + 1, size.tag_count, every=1).process
    noise_header, *noise_lines = format_lines(noise.iloc[:, 1 + effective_count :])
    repeated_lines, end = itertools.cycle(noise_lines), size.result_count * rows_per_result
    later_starts = range(INIT_ROWS, end, YEAR_ROWS)
    stems = ["process", *(f"later/{number}" for number in range(len(later_starts))), "new-process"]
    (directory / "later").mkdir()
    for stem, (first, stop) in zip(stems, itertools.pairwise([0, *later_starts, end, None]), strict=True):
        header, *lines = format_lines(process[first:stop])
        with (directory / f"{stem}.csv").open("wb", 2**24) as file:
            pairs = itertools.chain([(header, noise_header)], zip(lines, repeated_lines, strict=False))
            file.writelines(b"%b,%b\n" % pair for pair in pairs)


def measure_commands(size: PlantSize) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        write_exports(size, directory := Path(name))
        runs = {
            "init": [run_labnow(directory, f"{INIT_ARGUMENTS} --name q{index}") for index in range(size.sensor_count)]
        }
        (directory / "process.csv").unlink()
        for file in sorted(directory.glob("later/*")):
            file.rename(directory / "data/q0/process" / file.name)
        params = directory / "params.yaml"
        params.write_text(params.read_text("utf-8").replace(" window: null", f" window: {size.window}"), "utf-8")
        runs["train"] = [run_labnow(directory, "train")]
        for inbox in [*directory.glob("data/*/process"), *directory.glob("data/*/lab")]:
            (inbox / "tonight.csv").write_bytes((directory / f"new-{inbox.name}.csv").read_bytes())
        runs["night"] = [run_labnow(directory, "nightly")]
    seconds = {f"{command}, s": sum(run.seconds for run in runs[command]) for command in runs}
    gigabytes = {f"{command}, GB": max(run.peak_gigabytes for run in runs[command]) for command in runs}
    return vars(size) | seconds | gigabytes


def main() -> None:
    rows = {}
    for name in sys.argv[1:] or CASES:
        rows[name] = measure_commands((CASES | LARGE_CASES)[name])
        print(pd.DataFrame.from_dict(rows, "index").round(2).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
