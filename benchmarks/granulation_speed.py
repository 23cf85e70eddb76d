"""`default` against the paper's stack in plain scikit-learn and Keras: python benchmarks/granulation_speed.py

The reference stack runs with fewer epochs and forest trees, and its duration is scaled to the paper's counts. It omits
the SHAP crosses and the searches, which labnow's duration includes. Both are scored on the last three of ten simulated
batches.
"""

import time
from typing import Any

import keras
import numpy as np
from commands import export_tables, init_workspace, measure_median_seconds, run_labnow
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import MinMaxScaler

import labnow
from pipeline.evaluation.scores import compute_rmse
from pipeline.learners.keras_training import BATCH, build_network
from pipeline.simulate import examples, granulator

SEED = 4001
EPOCHS, PAPER_EPOCHS = 20, 2000
TREES, PAPER_TREES = 50, 500


class TimedNetwork:
    def __init__(self, depth: int) -> None:
        self.model = build_network(len(granulator.TAGS), depth)
        self.epoch_end_times: list[float] = []

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: self.epoch_end_times.append(time.perf_counter()))
        self.model.fit(x, y, BATCH, EPOCHS, verbose=0, callbacks=[timer])

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.model.predict(x, 4096, verbose=0)[:, 0]


class ReferenceStack:
    """`fit` sets `scaled_seconds`, its estimated duration with `PAPER_EPOCHS` and `PAPER_TREES`."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self.scaler, self.scaled_seconds = MinMaxScaler().fit(x), 0.0
        self.folds: list[list[Any]] = []
        x, out_of_fold = self.scaler.transform(x), np.empty((len(y), 6))
        for training, validation in KFold(5, shuffle=True, random_state=0).split(x):
            forest = RandomForestRegressor(TREES, max_depth=15, min_samples_split=10, n_jobs=-1)
            boosting = LGBMRegressor(n_estimators=1000, max_depth=12, learning_rate=0.02, num_leaves=100, verbose=-1)
            self.folds.append([KNeighborsRegressor(12, weights="distance", p=1), forest, boosting])
            self.folds[-1] += [TimedNetwork(depth) for depth in (4, 5, 6)]
            for column, learner in enumerate(self.folds[-1]):
                start = time.perf_counter()
                learner.fit(x[training], y[training])
                self.scaled_seconds += (time.perf_counter() - start) * (PAPER_TREES / TREES if learner is forest else 1)
                if isinstance(learner, TimedNetwork):
                    self.scaled_seconds += (PAPER_EPOCHS - EPOCHS) * float(np.median(np.diff(learner.epoch_end_times)))
                out_of_fold[validation, column] = learner.predict(x[validation])
            forest.n_jobs = 1  # faster for a single row
        self.meta_learner = Ridge().fit(out_of_fold, y)

    def predict(self, x: np.ndarray) -> np.ndarray:
        x = self.scaler.transform(x)
        fold_means = np.mean([[learner.predict(x) for learner in fold] for fold in self.folds], axis=0)
        return self.meta_learner.predict(fold_means.T)


def main() -> None:
    table, example = granulator.simulate_granulator(seed=SEED), examples.create_granulation_example(SEED)
    is_training = table["batch"].isin(table["batch"].unique()[:7])
    training, test = table[is_training & ~table["spike"]], table[~is_training & ~table["spike"]]
    reference = ReferenceStack()
    reference.fit(training[granulator.TAGS].to_numpy(), training["moisture"].to_numpy())
    with export_tables(example.process[is_training], example.lab[is_training]) as directory:
        init_workspace(directory, example)
        seconds, sensor = run_labnow(directory, "train").seconds, labnow.load(directory)
    speedup = reference.scaled_seconds / seconds
    print(f"training: {seconds:.0f} s against {reference.scaled_seconds:.0f} s, {speedup:.0f} times faster")

    x = test[granulator.TAGS].to_numpy()
    rmse = compute_rmse(sensor.predict(example.process)["prediction"][test.index] - test["moisture"])
    print(f"RMSE: {rmse:.3f} against {compute_rmse(reference.predict(x) - test['moisture']):.3f}")

    reference_ms = 1e3 * measure_median_seconds(lambda: reference.predict(x[-1:]))
    batch = example.process[table["batch"] == table["batch"].max()]
    labnow_ms = 1e3 * measure_median_seconds(lambda: sensor.predict(batch, last=1))
    print(f"the last of a batch's {len(batch):,} rows: {labnow_ms:.0f} ms against {reference_ms:.0f} ms")


if __name__ == "__main__":
    main()
