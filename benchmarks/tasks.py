"""Soft-sensor tasks on measured plant data. docs/accuracy.md says where to get the files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.readers.export import read_export
from pipeline.settings import FileLayout


@dataclass
class Task:
    tags: pd.DataFrame
    truth: pd.Series
    training_rows: int
    lab_interval: int = 1  # rows between lab samples
    delay: str = "0min"
    has_feedback: bool = True  # whether lab results arrive after the training period

    def __post_init__(self) -> None:
        self.split_time = self.tags.index[self.training_rows]
        self.test_truth = self.truth[self.split_time :].dropna()
        lab = self.truth.iloc[:: self.lab_interval].dropna().rename("quality").reset_index()
        lab["reported"] = lab["time"] + pd.Timedelta(self.delay)
        self.training_lab = lab[lab["reported"] < self.split_time]
        self.lab = lab if self.has_feedback else self.training_lab

    def slice_rows(self, start: int, training_rows: int, test_rows: int) -> Task:
        rows = slice(start, start + training_rows + test_rows)
        return Task(self.tags[rows], self.truth[rows], training_rows, self.lab_interval, self.delay, self.has_feedback)


def read_table(*files: Path, step: str | None = None) -> pd.DataFrame:
    exports = [read_export(file, FileLayout(missing=[-200])) for file in files]
    table = pd.concat([export.numbers for export in exports])
    times = pd.date_range("2020-01-01", periods=len(table), freq=step) if step else exports[0].keys["time"]
    return table.set_axis(pd.DatetimeIndex(times, name="time"))


def load_debutanizer(data_directory: Path, lab_interval: int, delay: str) -> Task:
    table = read_table(data_directory / "debutanizer/debutanizer_data.txt", step="1min")
    return Task(table.iloc[:, :7], table.iloc[:, 7], 1604, lab_interval, delay)


def load_sru(
    data_directory: Path, column_index: int, lab_interval: int = 1, delay: str = "0min", has_feedback: bool = False
) -> Task:
    table = read_table(data_directory / "sru/SRU_data.txt", step="1min")
    return Task(table.iloc[:, :5], table.iloc[:, column_index], 8009, lab_interval, delay, has_feedback)


def load_turbine(data_directory: Path, target: str, lab_interval: int = 7, delay: str = "4h") -> Task:
    table = read_table(*(data_directory / f"gas-turbine/gt_{year}.csv" for year in range(2011, 2016)), step="1h")
    return Task(table.drop(columns=["CO", "NOX"]), table[target], 22191, lab_interval, delay)


def load_flotation(
    data_directory: Path, target: str = "% Silica Concentrate", lab_interval: int = 1, delay: str = "2h"
) -> Task:
    table = read_table(data_directory / "flotation/Data_grouped_by_date.csv")
    hundredths = 100 * table[target]
    is_measured = (hundredths - hundredths.round()).abs() < 1e-6  # Others are interpolated.
    return Task(table.iloc[:, :-2], table[target].where(is_measured), 2760, lab_interval, delay)


def load_air(data_directory: Path, target: str, lab_interval: int = 5, delay: str = "24h") -> Task:
    table = read_table(data_directory / "air-quality/AirQualityUCI.csv")
    tags = table.filter(regex=r"^(PT08.*|T|RH|AH)$")
    return Task(tags, table[target].where(tags.notna().all(axis=1)), 4400, lab_interval, delay)


def load_oil(data_directory: Path, column_index: int) -> Task:
    """Predict the varying tag at `column_index` from 30 others whose absolute correlation with it is under 0.9."""
    table = read_table(data_directory / "historian-export/real_process_data.csv")
    table = table.loc[:, (table.nunique() > 1000) & (table.isna().mean() < 0.01)]
    truth = table.iloc[:, column_index]
    others = table.loc[:, table.corrwith(truth).abs() < 0.9]
    input_indices = np.sort(np.random.default_rng(column_index).permutation(others.shape[1])[:30])
    return Task(others.iloc[:, input_indices], truth, 2000, 8, "1h")


type TaskLoader = Callable[[Path], Task]
MAIN_TASKS: dict[str, TaskLoader] = {
    "debutanizer": partial(load_debutanizer, lab_interval=1, delay="4min"),
    "debutanizer-sparse": partial(load_debutanizer, lab_interval=5, delay="15min"),
    "sru-so2": partial(load_sru, column_index=6),
    "turbine-nox": partial(load_turbine, target="NOX"),
    "flotation": load_flotation,
    "air-nox": partial(load_air, target="NOx(GT)"),
}
# Other targets, delays and short histories, against overfitting the method to the main tasks.
ADDITIONAL_TASKS: dict[str, TaskLoader] = {
    "debutanizer-rare": partial(load_debutanizer, lab_interval=11, delay="30min"),
    "sru-h2s-sparse": partial(load_sru, column_index=5, lab_interval=30, delay="30min", has_feedback=True),
    "sru-so2-short": lambda root: load_sru(root, 6, 10, "1h", True).slice_rows(3000, 2500, 2000),
    "turbine-co-short": lambda root: load_turbine(root, "CO", 23, "24h").slice_rows(15000, 5000, 4000),
    "turbine-nox-short": lambda root: load_turbine(root, "NOX", 13, "8h").slice_rows(4000, 2600, 3000),
    "flotation-iron-short": lambda root: load_flotation(root, "% Iron Concentrate", 4, "4h").slice_rows(
        300, 1100, 1000
    ),
    "flotation-short": lambda root: load_flotation(root).slice_rows(1500, 280, 300),
    "air-co": partial(load_air, target="CO(GT)", lab_interval=17, delay="6h"),
    "air-no2-short": lambda root: load_air(root, "NO2(GT)", 1, "3h").slice_rows(6000, 250, 250),
    **{f"oil-{index}": partial(load_oil, column_index=index) for index in (3, 11, 19, 27)},
}
