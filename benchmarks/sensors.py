"""Several sensors on one export against one, on the small plant: python benchmarks/sensors.py [SENSOR_COUNT...]"""

import sys

import pandas as pd
from commands import (
    INIT_ARGUMENTS,
    SIMULATORS,
    add_analytes,
    compile_kernels,
    deliver_tables,
    export_tables,
    run_labnow,
    split_table,
)


def measure_runs(sensor_count: int) -> dict[str, float]:
    """The first training omits the last days, and the ordinary night adds one."""
    simulation, analytes = SIMULATORS["small"](), [f"analyte{number}" for number in range(2, sensor_count + 1)]
    days = simulation.process["time"].dt.floor("D").unique()
    process, lab = (
        split_table(table, *days[-3:]) for table in (simulation.process, add_analytes(simulation, analytes))
    )
    with export_tables(process[0], lab[0]) as directory:
        runs = {"init": run_labnow(directory, INIT_ARGUMENTS + "".join(f" --target {name}" for name in analytes))}
        runs["first training"] = run_labnow(directory, "train")
        runs["night without new data"] = run_labnow(directory, "nightly")
        deliver_tables(directory, process[1], lab[1], "next-day")
        runs["ordinary night"] = run_labnow(directory, "nightly")
    for name, text in {"night without new data": ": skipped;", "ordinary night": ": clean\n"}.items():
        assert runs[name].output.count(text) == sensor_count, runs[name].output
    return {name: run.seconds for name, run in runs.items()}


def main() -> None:
    compile_kernels()
    table = pd.DataFrame({"1 sensor, s": measure_runs(1)})
    for count in map(int, sys.argv[1:] or [10, 50]):
        table[f"{count}, s"] = measure_runs(count)
        table[f"{count}, ratio"] = table[f"{count}, s"] / table["1 sensor, s"]
        print(table.to_string(float_format="{:.2f}".format), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
