"""Each feature through each interface: python benchmarks/interfaces.py [small|large|granulation|pellets]...

The first training omits a simulated plant's last days, and each night adds one. serving.py measures the HTTP API.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
from commands import (
    LABNOW_COMMAND,
    SIMULATORS,
    compile_kernels,
    deliver_tables,
    export_tables,
    init_workspace,
    measure_command,
    measure_median_seconds,
    run_labnow,
    split_table,
)

import labnow
from flows.workspace.paths import Workspace
from flows.workspace.settings import get_prefect_server

STARTUP_COMMANDS = {
    "--help": [*LABNOW_COMMAND, "--help"],
    "history": [*LABNOW_COMMAND, "history"],
    "import pandas": [sys.executable, "-c", "import pandas"],
}


def measure_interfaces(name: str) -> dict[str, float]:
    simulation = SIMULATORS[name]()
    days = simulation.process["time"].dt.floor("D").unique()
    process, lab = (split_table(table, *days[-3:]) for table in (simulation.process, simulation.lab))
    with export_tables(process[0], lab[0]) as directory:
        init_workspace(directory, simulation)
        row = {}
        row["first train"] = run_labnow(directory, "train").seconds
        row["train, nothing changed"] = run_labnow(directory, "train").seconds
        row["dvc repro, nothing changed"] = measure_command(directory, sys.executable, "-m", "dvc", "repro").seconds
        row["night, no new data"] = run_labnow(directory, "nightly").seconds
        row["ordinary night"] = measure_night(directory, process[1], lab[1], "x")
        with (server := get_prefect_server(Workspace(directory))).open_connection():
            server.wait_until_ready()
            row["next night, Prefect up"] = measure_night(directory, process[2], lab[2], "y")
        row["inspect"] = run_labnow(directory, "inspect process.csv").seconds
        row["predict, all rows"] = run_labnow(directory, "predict process.csv --lab lab.csv -o out.csv").seconds
        sensor = labnow.load(directory)
        row["Python, a day's last row"] = measure_median_seconds(lambda: sensor.predict(process[2], lab[2], last=1))
        row["Python, a day with its results"] = measure_median_seconds(lambda: sensor.predict(process[2], lab[2]), 5)
        for label, command in STARTUP_COMMANDS.items():
            run_command = partial(subprocess.run, command, cwd=directory, check=True, capture_output=True)
            row[label] = measure_median_seconds(run_command, 7)
    ratios = {f"{night} / first train": row[night] / row["first train"] for night in row if "night" in night}
    return {"rows": len(process[0]), "tags": len(sensor.manifest.tags)} | row | ratios


def measure_night(directory: Path, process: pd.DataFrame, lab: pd.DataFrame, file_stem: str) -> float:
    """Write `process` and `lab` to the inboxes, and return the duration of a night in seconds."""
    deliver_tables(directory, process, lab, file_stem)
    spec_file = next(directory.glob("work/*/design.npz"))
    spec_mtime, night = spec_file.stat().st_mtime, run_labnow(directory, "nightly")
    assert ": clean" in night.output, night.output  # a step of the `train` stage
    if spec_file.stat().st_mtime != spec_mtime:
        print(f"Night {file_stem} also ran the `select` stage: {night.output.splitlines()[-1]}")
    return night.seconds


def main() -> None:
    compile_kernels()
    columns = {}
    for name in sys.argv[1:] or SIMULATORS:
        columns[name] = pd.Series(measure_interfaces(name))
        print(pd.concat(columns, axis=1).to_string(float_format="{:.3f}".format, na_rep=""), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
