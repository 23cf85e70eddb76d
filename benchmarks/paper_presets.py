"""Each `paper` preset from `init` to a prediction: python benchmarks/paper_presets.py [granulation|pellets]...

The simulated plants are about the smallest that `init` accepts, so their errors say nothing about the methods.
"""

import sys
from dataclasses import replace

import pandas as pd
from commands import SEED, export_tables, init_workspace, run_labnow

from pipeline.simulate import examples

RESULT_COUNT, BATCH_COUNT = 32, 4


def create_small_granulator() -> examples.Example:
    """Without a lab delay, so that the folds are of whole batches."""
    example = examples.create_granulation_example(SEED)
    process, lab = (table[table["batch"] <= f"B{BATCH_COUNT:02}"] for table in (example.process, example.lab))
    return replace(example, process=process, lab=lab[:: len(lab) // RESULT_COUNT])


def create_small_furnace() -> examples.Example:
    """Only the rows that were sampled, since each row is a full-size record to pretrain on."""
    example = examples.create_pellets_example(SEED, samples=RESULT_COUNT)
    sampled = example.lab["time"].unique() - pd.Timedelta(example.prepare["ahead"])
    return replace(example, process=example.process.iloc[example.process["time"].searchsorted(sampled, "right") - 1])


PLANTS = {"granulation": create_small_granulator, "pellets": create_small_furnace}


def main() -> None:
    for name in sys.argv[1:] or PLANTS:
        example = PLANTS[name]()
        with export_tables(example.process, example.lab) as directory:
            init_workspace(directory, example, "paper")
            training = run_labnow(directory, "train")
            print(training.output, flush=True)
            run_labnow(directory, "predict process.csv --lab lab.csv -o out.csv")
            predictions = pd.read_csv(directory / "out.csv")["prediction"]
        print(
            f"{name}: {training.seconds:.0f} s, {training.peak_gigabytes:.1f} GB; "
            f"{predictions.count()} of {len(predictions)} rows predicted",
            flush=True,
        )


if __name__ == "__main__":
    main()
