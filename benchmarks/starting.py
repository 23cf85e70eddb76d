"""`labnow.fit` beside `init` and `train`, on the small plant: python benchmarks/starting.py"""

import sys

import pandas as pd
from commands import INIT_ARGUMENTS, SIMULATORS, compile_kernels, export_tables, measure_command, run_labnow

import labnow

FIT = """
import labnow
sensor = labnow.fit("process.csv", "lab.csv", target="quality", reported="reported")
sensor.predict("process.csv", "lab.csv").to_parquet("fit.parquet")
"""


def main() -> None:
    compile_kernels()
    simulation = SIMULATORS["small"]()
    with export_tables(simulation.process, simulation.lab) as directory:
        fit = measure_command(directory, sys.executable, "-c", FIT).seconds
        commands = sum(run_labnow(directory, arguments).seconds for arguments in (INIT_ARGUMENTS, "train"))
        expected = labnow.load(directory).predict(directory / "process.csv", directory / "lab.csv")
        difference = (pd.read_parquet(directory / "fit.parquet")["prediction"] - expected["prediction"]).abs().max()
    print(f"fit {fit:.1f} s, init and train {commands:.1f} s: {fit / commands:.2f}; they differ by {difference:g}")


if __name__ == "__main__":
    main()
