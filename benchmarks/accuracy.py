"""`auto` with default settings on measured plant data: python benchmarks/accuracy.py DATA_DIRECTORY [TASK...]"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from baselines import predict_baselines
from tasks import ADDITIONAL_TASKS, MAIN_TASKS, Task

from pipeline.data.dataset import Dataset
from pipeline.evaluation.scores import compute_rmse
from pipeline.inference.predictor import predict_all
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import read_dataset, replay_in_memory, train_in_memory
from pipeline.report.nights import tabulate_replay
from pipeline.settings import SensorSettings

ALL_TASKS = MAIN_TASKS | ADDITIONAL_TASKS


def build_settings(task: Task) -> SensorSettings:
    return SensorSettings.with_defaults(
        {"prepare": {"target": "quality", "tags": list(task.tags), "reported": "reported"}}
    )


def build_dataset(task: Task, lab: pd.DataFrame) -> Dataset:
    return read_dataset(task.tags, lab, build_settings(task).prepare)


def predict_test_period(task: Task, lab: pd.DataFrame) -> pd.DataFrame:
    """Train on the data before `task.split_time`, and predict the rows of `task.test_truth`."""
    dataset, trainer = build_dataset(task, lab), create_trainer(build_settings(task))
    model = train_in_memory(trainer, dataset.truncate_at(task.split_time.timestamp() - 1)).model
    values = predict_all(model, dataset.rows, dataset.results)[0].values
    return pd.DataFrame(values, task.tags.index, ["prediction", "lower", "upper"]).loc[task.test_truth.index]


def score_task(task: Task, with_outliers: bool) -> dict[str, float | str]:
    """If `with_outliers`, also give the relative RMSE after multiplying 2% of the lab results by 10."""
    baselines = predict_baselines(task)
    baseline_rmses = {name: compute_rmse((values - task.test_truth).dropna()) for name, values in baselines.items()}
    best_baseline = min(baseline_rmses, key=baseline_rmses.__getitem__)

    def compute_test_rmse(table: pd.DataFrame) -> float:
        return compute_rmse(table["prediction"].fillna(baselines["last lab"]) - task.test_truth)

    start = time.perf_counter()
    predictions = predict_test_period(task, task.lab)
    rmse = compute_test_rmse(predictions)
    row: dict[str, float | str] = {
        "results": len(task.training_lab),
        "rmse": rmse,
        "best baseline": best_baseline,
        "ratio": rmse / baseline_rmses[best_baseline],
        "ratio to last lab": rmse / baseline_rmses["last lab"],
        "coverage": task.test_truth.between(predictions["lower"], predictions["upper"]).mean(),
        "seconds": time.perf_counter() - start,
    }
    if with_outliers:
        is_outlier = np.random.default_rng(0).random(len(task.lab)) < 0.02
        corrupted_lab = task.lab.assign(quality=task.lab["quality"] * np.where(is_outlier, 10, 1))
        row["2% ten-fold"] = compute_test_rmse(predict_test_period(task, corrupted_lab)) / rmse
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("tasks", nargs="*", help=", ".join(ALL_TASKS))
    parser.add_argument("--replay", type=float, metavar="DAYS", help="compare retraining policies instead")
    options = parser.parse_args()
    tasks = {name: ALL_TASKS[name](options.data_directory) for name in options.tasks or ALL_TASKS}
    if options.replay:
        for name, task in tasks.items():
            trainer = create_trainer(build_settings(task))
            replay = replay_in_memory(trainer, build_dataset(task, task.lab), 86400 * options.replay)
            print(name, pd.DataFrame(tabulate_replay(replay, None).rows), sep="\n")
        return
    table = pd.DataFrame.from_dict(
        {name: score_task(task, name in MAIN_TASKS) for name, task in tasks.items()}, "index"
    )
    print(table.to_string(float_format="{:.4g}".format))
    groups = np.where(table.index.isin(MAIN_TASKS), "main", "additional")
    print("geometric means:", np.exp(np.log(table["ratio"]).groupby(groups).mean()).round(3).to_dict())


if __name__ == "__main__":
    main()
