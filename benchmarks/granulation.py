"""The granulation recipe on ten simulated batches: python benchmarks/granulation.py [SEED...]

Runs the tables of `labnow compare` with the default preset. The default seeds were not used in development.
"""

import sys

import pandas as pd

from pipeline.online.ewma_fences import EwmaFences
from pipeline.recipes import create_trainer, get_recipe
from pipeline.recipes.base import build_features, fit_cleaner
from pipeline.recipes.in_memory import read_dataset
from pipeline.simulate import examples, granulator

BASE_LEARNERS = ["knn", "forest", "lightgbm", "dnn4", "dnn5", "dnn6"]


def score_seed(seed: int) -> dict[str, float]:
    example = examples.create_granulation_example(seed)
    settings = example.build_settings("default")
    dataset = read_dataset(example.process, example.lab, settings.prepare)
    _, samples = build_features(dataset, fit_cleaner(dataset, dataset.input_tags), dataset.input_tags)
    is_inlier = EwmaFences().find_inliers(samples)
    is_spike = granulator.simulate_granulator(seed=seed)["spike"].to_numpy()
    rows = pd.DataFrame(get_recipe(settings.recipe).compare(create_trainer(settings), dataset, 0, None).rows)
    models = rows[rows["table"] == "models"].set_index(["split", "model"]).sort_index()
    paper_scores, batch_rmse = models.loc["paper"], models.loc["honest", "rmse"]
    return {
        "spikes removed": 1 - is_inlier[is_spike].mean(),
        "good rows removed": 1 - is_inlier[~is_spike].mean(),
        "paper's split: stack adjusted R2": paper_scores.loc["stack", "test_adjusted_r2"],
        "paper's split: stack RMSE": paper_scores.loc["stack", "test_rmse"],
        "paper's split: best base learner": paper_scores.loc[BASE_LEARNERS, "test_rmse"].min(),
        **{f"batches left out: {model}": batch_rmse[model] for model in ("stack", "labnow", "labnow without roles")},
        "batches left out: best base learner": batch_rmse[BASE_LEARNERS].min(),
        "labnow / stack": batch_rmse["labnow"] / batch_rmse["stack"],
        "labnow without roles / stack": batch_rmse["labnow without roles"] / batch_rmse["stack"],
    }


def main() -> None:
    table = pd.DataFrame()
    for seed in [int(argument) for argument in sys.argv[1:]] or range(1001, 1006):
        table[seed] = pd.Series(score_seed(seed))
        print(table.assign(mean=table.mean(axis=1)).round(4).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
