"""The tables of `labnow compare` and `labnow replay`."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.clock import format_iso, format_minute
from pipeline.evaluation.scores import compute_error_metrics
from pipeline.report.figures import BLUE, Chart, draw_chart
from pipeline.settings import PrepareSettings

SPLITS = {"honest": "honest split", "paper": "the paper's random split, which leaks between neighbouring rows"}
COLUMNS = {  # by key in a row: the heading, whether it is in the target's units, and the meaning
    "rmse": ("RMSE", True, "The root of the mean squared error. Lower is better; the tables are sorted by it."),
    "mae": ("MAE", True, "The mean absolute error."),
    "mape": ("MAPE (%)", False, "The mean absolute error as a percentage of the lab value."),
    "r2": ("R²", False, "The share of the lab values' variance that is explained: 1 is all, 0 none, under 0 worse."),
    "adjusted_r2": ("adjusted R²", False, "R² with a penalty for the number of inputs."),
    "test_rmse": ("test RMSE", True, "The RMSE on the rows that the split keeps out of the cross-validation."),
    "test_adjusted_r2": ("test adjusted R²", False, "The adjusted R² on the rows of the test RMSE."),
    "hit_rate": ("hit rate", False, "The share of predictions within `select.hit_within` of the lab value."),
    "label_noise": ("label noise", True, "The scatter of a lab result that sampling alone causes."),
    "r2_ceiling": ("R² ceiling", False, "The highest R² that the label noise allows."),
    "promotions": ("promotions", False, "How often a new version went live."),
    "rollbacks": ("rollbacks", False, "How often the previous version was brought back."),
}


@dataclass(frozen=True)
class Section:
    """One table on one split, as text, with the lowest RMSE first."""

    heading: str
    scope: str
    columns: list[str]
    cells: list[list[str]]
    best_count: int  # of the first rows, which tie
    advice: str


@dataclass
class Tables:
    """Scores, by table and split.

    Parameters:
        name_key: The key of a row that names what it scores.
        terms: The meaning of each name.
        choices: By table and name, the setting in params.yaml that applies it.
        sample_times: By table and split, when the scored lab results were sampled.
    """

    rows: list[dict[str, Any]] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    name_key: str = "model"
    terms: dict[str, str] = field(default_factory=dict)
    choices: dict[tuple[str, str], str] = field(default_factory=dict)
    sample_times: dict[tuple[str, str], Array] = field(default_factory=dict)

    def add_row(
        self, table: str, model: str, split: str, truth: Array, prediction: Array, **extra_columns: Any
    ) -> None:
        scores = compute_error_metrics(truth, prediction)
        self.rows.append({"table": table, "model": model, "split": split, **scores, **extra_columns})

    def list_records(self, settings: PrepareSettings) -> list[dict[str, Any]]:
        """The rows for `--json`, in their own order, each with its scope."""
        records = []
        for row in self.rows:
            times, best = self.sample_times[key := (row["table"], row["split"])], self._sort_rows(*key)[0]
            start, end = (format_iso(time, settings.timezone) for time in (times.min(), times.max()))
            scope = {"results": len(np.unique(times)), "start": start, "end": end, "units": settings.units}
            choice = {"best": row["rmse"] == best["rmse"], "setting": self._get_choice(row)}
            records.append(row | scope | choice | {"simulated": settings.simulated})
        return records

    def list_sections(self, settings: PrepareSettings) -> list[Section]:
        """Of each table, the honest split comes first."""
        present = {(row["table"], row["split"]) for row in self.rows}
        keys = [(table, split) for table in dict.fromkeys(row["table"] for row in self.rows) for split in SPLITS]
        return [self._build_section(*key, settings) for key in keys if key in present]

    def list_terms(self) -> dict[str, str]:
        keys = {key for row in self.rows for key in row}
        return self.terms | {heading: meaning for key, (heading, _, meaning) in COLUMNS.items() if key in keys}

    def _build_section(self, table: str, split: str, settings: PrepareSettings) -> Section:
        rows, times = self._sort_rows(table, split), self.sample_times[table, split]
        keys = [key for key in rows[0] if key in COLUMNS]
        units = f" ({settings.units})" if settings.units else ""
        start, end = (format_minute(time, settings.timezone) for time in (times.min(), times.max()))
        best_rows = [row for row in rows if row["rmse"] == rows[0]["rmse"]]
        has_splits = any(row["split"] != split for row in self.rows)
        return Section(
            heading=f"{table}: {SPLITS[split]}" if has_splits else table,
            scope=f"{len(np.unique(times)):,} lab results from {start} to {end}. "
            f"Errors are in {settings.units or f'the units of {settings.target}'}.",
            columns=[self.name_key, *(COLUMNS[key][0] + units * COLUMNS[key][1] for key in keys)],
            cells=[
                [row[self.name_key], *cells]
                for row, *cells in zip(rows, *(_format_column([row[key] for row in rows]) for key in keys), strict=True)
            ],
            best_count=len(best_rows),
            advice=self._describe_choice(rows, best_rows),
        )

    def _describe_choice(self, rows: list[dict[str, Any]], best_rows: list[dict[str, Any]]) -> str:
        if rows[0]["split"] != "honest":
            return "Choose by the honest split: these scores are better than they will be in service."
        names = ", ".join(row[self.name_key] for row in best_rows)
        text = f"Best: {names}." if len(best_rows) == 1 else f"These tie for best: {names}."
        if not (choice := next(filter(self._get_choice, rows), None)):
            return f"{text} This table is for reference; no setting applies its rows."
        if choice not in best_rows:
            text += f" No setting applies that. The best that has one is {choice[self.name_key]}."
        return f"{text} For {choice[self.name_key]}, the setting is `{self._get_choice(choice)}`."

    def _get_choice(self, row: dict[str, Any]) -> str | None:
        return self.choices.get((row["table"], row[self.name_key]))

    def _sort_rows(self, table: str, split: str) -> list[dict[str, Any]]:
        rows = [row for row in self.rows if (row["table"], row["split"]) == (table, split)]
        return sorted(rows, key=lambda row: (np.isnan(row["rmse"]), row["rmse"]))


def format_exclusion(names: list[str]) -> str:
    """The setting that leaves these members out of the stack."""
    return f"train.without: {json.dumps(names)}"


def format_section(section: Section) -> str:
    """For a terminal."""
    frame = pd.DataFrame(section.cells, columns=section.columns)
    frame[""] = ["best" * (index < section.best_count) for index in range(len(frame))]
    return "\n".join([section.scope, *map(str.rstrip, frame.to_string(index=False).splitlines()), section.advice])


def _format_column(values: list[float]) -> list[str]:
    """Use the same decimals throughout, enough for four digits of a typical value."""
    magnitudes = [abs(value) for value in values if isinstance(value, float) and np.isfinite(value) and value]
    decimals = int(np.clip(3 - np.floor(np.log10(np.median(magnitudes))), 0, 12)) if magnitudes else 0
    return [f"{value:,.{decimals}f}" if np.isfinite(value) else "" for value in values]


def compute_adjusted_r2(truth: Array, prediction: Array, feature_count: int) -> float:
    return 1 - (1 - compute_error_metrics(truth, prediction)["r2"]) * (len(truth) - 1) / max(
        len(truth) - feature_count - 1, 1
    )


def plot_metric_boxes(title: str, caption: str, truth: Array, predictions: dict[str, Array], groups: Array) -> Chart:
    """How each model's errors spread over the parts."""
    chart = Chart(title, caption, wide=True)
    scores = {
        name: [
            compute_error_metrics(truth[groups == index], prediction[groups == index]) for index in np.unique(groups)
        ]
        for name, prediction in predictions.items()
    }
    with draw_chart(chart, 1, 4, height=1 + 0.26 * len(scores), sharey=True) as panels:
        for axes, (key, label) in zip(
            panels, {"rmse": "RMSE", "mae": "MAE", "mape": "MAPE (%)", "r2": "R²"}.items(), strict=True
        ):
            values = [[score[key] for score in group_scores] for group_scores in scores.values()]
            axes.boxplot(values, orientation="horizontal", medianprops={"color": BLUE}, flierprops={"markersize": 3})
            axes.set_xlabel(label)
        panels[0].set_yticks(range(1, len(scores) + 1), list(scores))
        panels[0].invert_yaxis()
    return chart
