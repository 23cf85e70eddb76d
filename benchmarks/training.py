"""`labnow train` against AutoGluon on the main tasks: python benchmarks/training.py DATA_DIRECTORY AUTOGLUON_PYTHON

The second argument is the interpreter of an environment with autogluon.tabular[lightgbm,catboost,xgboost,fastai].
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
from commands import INIT_ARGUMENTS, export_tables, measure_command, run_labnow
from tasks import MAIN_TASKS, Task

import labnow
from pipeline.evaluation.scores import compute_rmse

LAGS = (0, 1, 2, 4, 8, 16)
# The default preset, validated on the latest fifth and then refitted. Its import and its predictions are not timed.
AUTOGLUON_SCRIPT = """
import json, time, pandas as pd
from autogluon.tabular import TabularPredictor
training, start = pd.read_csv("training.csv"), time.perf_counter()
split, predictor = int(0.8 * len(training)), TabularPredictor("quality", "regression", path="autogluon", verbosity=0)
predictor.fit(training[:split], training[split:], time_limit=180, refit_full=True, set_best_to_refit_full=True)
seconds = time.perf_counter() - start
json.dump([seconds, predictor.predict(pd.read_csv("test.csv")).tolist()], open("autogluon.json", "w"))
"""


def measure_task(task: Task, autogluon_python: str) -> dict[str, float]:
    lab = task.training_lab
    lagged = pd.concat([task.tags.shift(lag).add_suffix(f" {lag}") for lag in LAGS], axis=1).copy()
    if task.has_feedback:
        lagged["last lab"] = task.lab.set_index("reported")["quality"].reindex(lagged.index, method="ffill")
    with export_tables(task.tags[: task.training_rows].reset_index(), lab) as directory:
        row = {"init": run_labnow(directory, INIT_ARGUMENTS).seconds, "train": run_labnow(directory, "train").seconds}
        predictions = labnow.load(directory).predict(task.tags, task.lab).set_index("time")["prediction"]
        training = lagged.loc[lab["time"]].assign(quality=lab["quality"].to_numpy())
        training.to_csv(directory / "training.csv", index=False)
        lagged.loc[task.test_truth.index].to_csv(directory / "test.csv", index=False)
        measure_command(directory, autogluon_python, "-c", AUTOGLUON_SCRIPT)
        row["AutoGluon"], autogluon_predictions = json.loads((directory / "autogluon.json").read_text())
    return row | {
        "RMSE": compute_rmse((predictions[task.test_truth.index] - task.test_truth).to_numpy()),
        "AutoGluon RMSE": compute_rmse(autogluon_predictions - task.test_truth),
    }


def main() -> None:
    table = pd.DataFrame()
    # With an empty cache, as on a new installation, the first task builds Prefect's database and the font list.
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for name, load_task in MAIN_TASKS.items():
            table[name] = measure_task(load_task(Path(sys.argv[1])), sys.argv[2])
    total = table.loc[["init", "train", "AutoGluon"]].sum(axis=1)
    print(table.assign(total=total).T.to_string(float_format="{:.4g}".format, na_rep=""))
    print(f"train over AutoGluon: {total['train'] / total['AutoGluon']:.2f}")


if __name__ == "__main__":
    main()
