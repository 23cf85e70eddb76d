"""Baselines for accuracy.py: the last lab value, and fixed models with a filtered bias."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tasks import Task


def predict_baselines(task: Task) -> dict[str, pd.Series]:
    tags = task.tags.ffill().fillna(task.tags[: task.split_time].median())
    lagged = pd.concat({lag: tags.shift(lag).bfill() for lag in range(13)}, axis=1)
    training = task.training_lab

    def forward_fill_results(values: pd.Series) -> pd.Series:
        """Give each process row the entry of `values` for the latest lab result reported by then."""
        return values.set_axis(task.lab["reported"]).reindex(tags.index, method="ffill")

    def predict_with_bias(model: object, x: pd.DataFrame, **grid: object) -> pd.Series:
        search = GridSearchCV(model, grid, cv=TimeSeriesSplit(4), scoring="neg_mean_squared_error")
        search.fit(x.loc[training["time"]].to_numpy(), training["quality"])
        uncorrected = pd.Series(search.predict(x.to_numpy()), x.index)
        residuals = task.lab["quality"] - uncorrected[task.lab["time"]].to_numpy()
        return uncorrected + forward_fill_results(residuals.ewm(alpha=0.3).mean()) * task.has_feedback

    return {
        "last lab": forward_fill_results(task.lab["quality"]),
        "PLS + bias": predict_with_bias(PLSRegression(), tags, n_components=range(1, min(tags.shape[1], 10) + 1)),
        "lagged ridge + bias": predict_with_bias(
            make_pipeline(StandardScaler(), Ridge()), lagged, ridge__alpha=np.logspace(-1, 5, 7)
        ),
        "LightGBM + bias": predict_with_bias(LGBMRegressor(verbose=-1, n_jobs=1, min_child_samples=10), tags),
    }
