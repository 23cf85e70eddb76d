"""Figures about batches and crosses."""

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.report.figures import BLUE, GREY, INK, ORANGE, Chart, downsample_rows, draw_chart, shorten_label

MAX_BATCHES, MAX_TAGS = 12, 6  # panels that stay legible in one chart


def plot_outliers(table: pd.DataFrame, label: str) -> Chart:
    """Plot the batch with the most outliers. `table` is the output of `EwmaFences`."""
    table = table.assign(out=~table["deviation"].between(table["low"], table["high"]))
    name = table.groupby("batch")["out"].sum().idxmax()
    caption = f"{table['out'].sum():,} of {len(table):,} labels lie beyond the fences. Shown: batch {name}."
    chart, batch = Chart("Outlier detection", caption, wide=True), table[table["batch"] == name].sort_values("time")
    batch = batch.assign(minute=(batch["time"] - batch["time"].min()) / 60)
    inliers, outliers = batch[~batch["out"]].iloc[:: 1 + len(batch) // 500], batch[batch["out"]]
    with draw_chart(chart, 1, 3, width_ratios=[3, 3, 1.5]) as (trend_axes, deviation_axes, histogram_axes):
        for axes, column in ((trend_axes, "value"), (deviation_axes, "deviation")):
            axes.plot(inliers["minute"], inliers[column], ".", color=GREY, markersize=2, label="label")
            axes.plot(outliers["minute"], outliers[column], "x", color=ORANGE, label="outlier")
            axes.set_xlabel("minutes")
        trend_axes.plot(inliers["minute"], inliers["average"], color=BLUE, linewidth=1, label="EWMA")
        trend_axes.set_ylabel(shorten_label(label))
        trend_axes.legend()
        for fence in batch[["low", "high"]].iloc[0][lambda fences: np.isfinite(fences)]:
            deviation_axes.axhline(fence, color=INK, linewidth=0.8, linestyle="--")
        deviation_axes.set_ylabel("deviation, and its fences")
        histogram_axes.hist(inliers["deviation"], 25, color=BLUE)
        histogram_axes.set(xlabel="deviations kept", yticks=[])
    return chart


def plot_interactions(values: Array, rows: Array, names: list[str]) -> Chart:
    """Plot the SHAP interaction `values` (row, tag, tag) of the main tags, coloured by their readings in `rows`."""
    caption = "Main effects lie on the diagonal. A dot is a row: red where the tag at the left is high, blue where low."
    chart = Chart("SHAP interaction values", caption, wide=True)
    top = np.argsort(-np.abs(values.sum(axis=2)).mean(axis=0))[:MAX_TAGS]
    stride = 1 + len(rows) // 80
    values, ranks = values[::stride], rows[::stride].argsort(axis=0).argsort(axis=0)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
    with draw_chart(chart, 1, len(top), sharey=True, sharex=True, squeeze=False) as panels:
        for axes, second in zip(panels[0], top, strict=True):
            heights = np.arange(len(top)) + jitter[:, None]
            axes.scatter(values[:, top, second], heights, 5, ranks[:, top], cmap="coolwarm", linewidths=0)
            axes.set_title(shorten_label(names[second]), fontsize=9)
        panels[0, 0].set_yticks(range(len(top)), [shorten_label(names[index]) for index in top])
        panels[0, 0].invert_yaxis()
    return chart


def plot_batches(table: pd.DataFrame, columns: dict[str, str], label: str) -> Chart:
    """Plot a panel for each of the latest batches. `columns` maps each prediction column to its legend label."""
    batches = list(table.sort_values("time").groupby("batch", sort=False))[-MAX_BATCHES:]
    chart = Chart("Measured against predicted, by batch", "Each batch was left out of the training.", wide=True)
    column_count = min(4, len(batches))
    row_count = -(-len(batches) // column_count)
    with draw_chart(chart, row_count, column_count, height=0.6 + 2.3 * row_count, sharey=True, squeeze=False) as panels:
        for axes, (name, batch) in zip(panels.flat, batches, strict=False):
            batch = downsample_rows(batch, 200)
            minutes = (batch["time"] - batch["time"].min()) / 60
            axes.plot(minutes, batch["lab"], ".", color=INK, markersize=2.5, label="measured")
            for (column, title), colour in zip(columns.items(), (BLUE, ORANGE), strict=False):
                style = "-" if len(batch) > 1 else "o"
                axes.plot(minutes, batch[column], style, color=colour, linewidth=1.2, label=title)
            axes.set(title=shorten_label(name), xlabel="minutes")
        for axes in panels.flat[len(batches) :]:
            axes.set_visible(False)
        panels[0, 0].set_ylabel(shorten_label(label))
        panels[0, 0].legend(fontsize=8)
    return chart


def plot_batch_progress(trend: pd.DataFrame, results: pd.DataFrame, label: str) -> Chart:
    """Plot the current batch over the earlier ones, against the time since the start of each."""
    batches = list(trend.groupby("batch", sort=False))
    chart = Chart(f"Batch {batches[-1][0]} so far", "The grey lines are the batches before it.", wide=True)
    with draw_chart(chart, height=2.6) as axes:
        for index, (name, batch) in enumerate(batches):
            is_current, start = index == len(batches) - 1, batch["time"].min()
            batch = downsample_rows(batch, 200)
            colour, width = (BLUE, 2.5) if is_current else (GREY, 1.0)
            axes.plot((batch["time"] - start) / 60, batch["prediction"], color=colour, linewidth=width)
            if is_current:
                lab = downsample_rows(results[results["time"] >= start], 100)
                axes.plot((lab["time"] - start) / 60, lab["lab"], ".", color=INK, markersize=4, label=name)
        axes.set(xlabel="minutes into the batch", ylabel=shorten_label(label))
    return chart
