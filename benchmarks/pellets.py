"""The pellets recipe forward in time on the simulated plant: python benchmarks/pellets.py [SEED...]

The default seeds were not used in development. The two noise presets share a simulation, and so an autoencoder.
"""

import sys

import numpy as np
import pandas as pd

from pipeline.evaluation.scores import compute_error_metrics, compute_r2_ceiling
from pipeline.features.bed import BedView
from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.recipes.in_memory import read_dataset
from pipeline.recipes.pellets.comparison import predict_forward_split
from pipeline.recipes.pellets.trainer import PelletsTrainer
from pipeline.runner import Runner
from pipeline.simulate import examples, grate

NOISE_PRESETS = ("varied", "low-noise")


def predict_seed(seed: int) -> pd.DataFrame:
    simulation, encoder, tables = grate.simulate_grate(seed=seed), None, []
    for noise in NOISE_PRESETS:
        example = examples.create_grate_example(simulation, noise)
        trainer = PelletsTrainer(example.build_settings("default"), Runner())
        dataset = read_dataset(example.process, example.lab, trainer.settings.prepare)
        cutoff = find_selection_cutoff(dataset.results)
        encoder = encoder or trainer.build_encoder(dataset.truncate_at(cutoff))
        test, predictions = predict_forward_split(trainer, dataset, cutoff, encoder, with_references=False)
        truth = test.value
        # Centred, so that the differences between the seeds' means do not inflate the pooled R².
        table = pd.DataFrame(predictions | {"truth": truth}) - truth.mean()
        label_noise = simulation.compute_label_noise(noise)
        tables.append(table.assign(noise=noise, seed=seed, variance=label_noise**2))
        print(f"seed {seed}, {noise}: label noise {label_noise:.0f} N, as reported {dataset.label_noise:.0f} N")
    assert isinstance(encoder, BedView)
    print("  autoencoder:", encoder.losses[-1], encoder.model.constants)
    return pd.concat(tables)


def compute_scores(table: pd.DataFrame) -> pd.Series:
    models = table.columns.drop(["truth", "noise", "seed", "variance"], errors="ignore")
    r2 = {model: compute_error_metrics(table["truth"].to_numpy(), table[model].to_numpy())["r2"] for model in models}
    ceiling = compute_r2_ceiling(table["truth"].to_numpy(), np.sqrt(table["variance"].mean()))["r2_ceiling"]
    return pd.Series(r2 | {"ceiling": ceiling, "labnow / ceiling": r2["labnow"] / ceiling})


def main() -> None:
    pooled = pd.DataFrame()
    for seed in [int(argument) for argument in sys.argv[1:]] or range(1001, 1006):
        pooled = pd.concat([pooled, predict_seed(seed)])
        print(pooled.groupby("noise").apply(compute_scores).round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
