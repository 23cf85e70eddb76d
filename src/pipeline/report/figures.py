"""Figures as inline SVG, so that pages need no external resources."""

import io
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from pipeline.data.clock import to_times

BLUE, ORANGE, GREY, INK = "#1f6fb2", "#d9730d", "#8a939c", "#1d2733"
MAX_POINTS = 800  # per series; keeps the SVG small
MAX_LABELLED_BATCHES = 20  # more labels would crowd the x axis
MAX_TREND_RESULTS = 300  # more would blur the trend
STYLE_LOCK = threading.Lock()  # Matplotlib's style is global.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "labnow",
    "text.parse_math": False,  # A tag may have dollar signs in its name.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass
class Chart:
    title: str
    caption: str = ""
    svg: str = ""
    wide: bool = False


@contextmanager
def draw_chart(
    chart: Chart, rows: int = 1, columns: int = 1, height: float = 3.4, font_size: int = 10, **options: Any
) -> Iterator[Any]:
    """Yield the axes of a new figure, and store its SVG in `chart.svg` on exit.

    Parameters:
        height: In inches.
        options: Passed to `Figure.subplots`.

    Example:
        >>> chart = Chart("Trend")
        >>> with draw_chart(chart) as axes:
        ...     _ = axes.plot([1, 2, 4])
        >>> chart.svg[:4]
        '<svg'
    """
    with STYLE_LOCK, matplotlib.rc_context(STYLE | {"font.size": font_size}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser picks the font.
        figure = Figure((10.5 if chart.wide else 5.1, height))
        FigureCanvasSVG(figure)
        yield figure.subplots(rows, columns, **options)
        TightLayoutEngine().execute(figure)  # As the figure's own engine, it would draw everything twice.
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    chart.svg = text.getvalue()[text.getvalue().index("<svg") :]


def downsample_rows(table: pd.DataFrame, max_rows: int = MAX_POINTS) -> pd.DataFrame:
    return table.iloc[:: 1 + len(table) // max_rows]


def to_local_times(seconds: pd.Series, zone: str | None) -> pd.DatetimeIndex:
    return to_times(seconds.to_numpy(float), zone).tz_localize(None)


def format_date_axis(axes: Any) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))


def _set_up_x_axis(axes: Any, table: pd.DataFrame) -> Any:
    """Format the x axis and return its values: times, or row numbers for a few batches, which omits idle time."""
    if not table["batch"].iloc[0] or table["batch"].nunique() > MAX_LABELLED_BATCHES:
        format_date_axis(axes)
        return table["time"].dt.tz_localize(None)
    positions = np.arange(len(table))
    starts = positions[table["batch"] != table["batch"].shift()]
    axes.set_xticks(starts, table["batch"].iloc[starts], ha="left")
    axes.grid(axis="x", color=GREY, linewidth=0.5)
    return positions


def plot_trend(table: pd.DataFrame, label: str) -> Chart:
    chart = Chart("Trend", "Predictions for results that were not trained on.", wide=True)
    if not table["batch"].iloc[0] and len(table) > MAX_TREND_RESULTS:
        table = table.tail(MAX_TREND_RESULTS)
        chart.caption = f"Predictions for the latest {MAX_TREND_RESULTS} results that were not trained on."
    table = downsample_rows(table)
    with draw_chart(chart) as axes:
        x = _set_up_x_axis(axes, table)
        axes.fill_between(x, table["lower"], table["upper"], color=BLUE, alpha=0.18, linewidth=0, label="90% range")
        axes.plot(x, table["prediction"], color=BLUE, linewidth=1.3, label="prediction")
        axes.plot(x, table["lab"].where(table["accepted"]), ".", color=INK, markersize=3.5, label="lab result")
        if not table["accepted"].all():
            axes.plot(x, table["lab"].mask(table["accepted"]), "x", color=ORANGE, label="set aside")
        axes.set_ylabel(label)
        axes.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    return chart


def plot_parity(table: pd.DataFrame, label: str) -> Chart:
    chart = Chart("Predicted against measured", "A perfect sensor would lie on the line.")
    table = downsample_rows(table)
    with draw_chart(chart) as axes:
        axes.plot(table["lab"], table["prediction"], ".", color=BLUE, alpha=0.5, markersize=4)
        axes.axline((table["lab"].mean(),) * 2, slope=1, color=GREY, linewidth=1)
        axes.set(xlabel=f"measured {label}", ylabel="predicted")
    return chart


def plot_error_by_band(table: pd.DataFrame, label: str) -> Chart:
    chart = Chart("Error by band", "Any sensor overrates the lowest results and underrates the highest a little.")
    bands = table.assign(error=table["prediction"] - table["lab"]).groupby(_assign_bins(table["lab"]))
    positions = np.arange(bands.ngroups)
    with draw_chart(chart) as axes:
        rmse = bands["error"].apply(lambda error: np.sqrt(np.mean(error**2)))
        axes.bar(positions - 0.2, rmse, 0.4, color=BLUE, label="RMSE")
        axes.bar(positions + 0.2, bands["error"].mean(), 0.4, color=ORANGE, label="bias")
        axes.set_xticks(positions, [f"{band.min():.4g}\nto {band.max():.4g}" for _, band in bands["lab"]], fontsize=8)
        axes.set(xlabel=f"measured {label}")
        axes.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return chart


def plot_errors_over_time(table: pd.DataFrame) -> list[Chart]:
    parts = table.groupby(_assign_bins(table["time"], int(np.clip(len(table) // 15, 2, 12))))
    midpoints = table.loc[[part.index[len(part) // 2] for _, part in parts]]
    x = np.arange(1, parts.ngroups + 1) if table["batch"].iloc[0] else midpoints["time"].dt.tz_localize(None)
    error_chart = Chart("Error over time", "RMSE in consecutive parts of the held-out period.")
    coverage_chart = Chart("Coverage of the 90% range", "The share of results inside the range, in the same parts.")
    series = [("prediction", "this model", BLUE), ("last_lab", "last lab", GREY), ("pls", "PLS", ORANGE)]
    with draw_chart(error_chart) as axes:
        for column, name, colour in series:
            mse = ((table[column] - table["lab"]) ** 2).groupby(parts.ngroup()).mean()
            axes.plot(x, np.sqrt(mse), "o-", color=colour, markersize=3, label=name)
        axes.set_ylim(0)
        axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
        axes.set_xlabel("part") if table["batch"].iloc[0] else format_date_axis(axes)
    with draw_chart(coverage_chart) as axes:
        inside = table["lab"].between(table["lower"], table["upper"]).groupby(parts.ngroup()).mean()
        axes.plot(x, 100 * inside, "o-", color=BLUE, markersize=3)
        axes.axhline(90, color=GREY, linewidth=1)
        axes.set(ylim=(0, 103), ylabel="%")
        axes.set_xlabel("part") if table["batch"].iloc[0] else format_date_axis(axes)
    return [error_chart, coverage_chart]


def plot_bars(chart: Chart, series: Mapping[str, Mapping[str, float]], label: str) -> Chart:
    """Draw grouped horizontal bars. `series` maps each of up to two legend labels to its values by name."""
    names = list(next(iter(series.values())))
    thickness = 0.8 / len(series)
    with draw_chart(chart, height=max(3.4, 0.24 * len(names) + 1)) as axes:
        for index, ((name, values), colour) in enumerate(zip(series.items(), (BLUE, GREY), strict=False)):
            positions = np.arange(len(names)) + index * thickness
            axes.barh(positions, list(values.values()), thickness, color=colour, label=name)
        axes.set_yticks(np.arange(len(names)) + 0.4 - thickness / 2, [shorten_label(name) for name in names])
        axes.set(xlabel=label)
        axes.invert_yaxis()
        if len(series) > 1:
            axes.legend(loc="lower right", ncols=2, bbox_to_anchor=(1, 1), fontsize=9)
    return chart


def shorten_label(name: str) -> str:
    return name if len(name) <= 30 else f"{name[:14]}…{name[-15:]}"


def _assign_bins(values: pd.Series, count: int = 5) -> pd.Series:
    """Return the index of the quantile bin of each value, for `count` bins of equal size."""
    return (values.rank(method="first") - 1) * count // len(values)
