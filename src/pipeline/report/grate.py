"""Figures about pellets and the bed."""

from typing import Any

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.dataset import LabResults
from pipeline.data.specimens import STRENGTH_THRESHOLDS, summarize_specimens
from pipeline.features.bed import BedView
from pipeline.physics.bed import OXIDATION, TEMPERATURE, Solution
from pipeline.report.figures import BLUE, GREY, ORANGE, Chart, draw_chart

CHANNELS = {"temperature (°C)": "inferno", "gas velocity (m/s)": "viridis", "oxygen fraction": "cividis"}
POSITION_LABEL = "metres along the grate"


def plot_strengths(specimens: LabResults) -> Chart:
    samples, values = summarize_specimens(specimens), specimens.value
    caption = (
        f"{np.mean(values > 2000):.1%} of the pellets are above 2000 N and {np.mean(values < 1000):.1%} under 1000 N. "
        "MLCS is the mean of a sample's weakest sixth."
    )
    chart = Chart("Strength distributions", caption, wide=True)
    with draw_chart(chart, 2, 3, height=4.6) as (top, bottom):
        labels = ["one pellet (N)", "mean of a sample (N)", "MLCS (N)"]
        for axes, label, column in zip(top, labels, [values, samples["mean"], samples["weakest-sixth"]], strict=True):
            axes.hist(column, 40, color=BLUE)
            axes.set_xlabel(label)
        for axes, threshold in zip(bottom, STRENGTH_THRESHOLDS, strict=True):
            counts = samples[f"under {threshold}"].value_counts()
            axes.bar(counts.index, counts, color=GREY)
            axes.set_xlabel(f"pellets under {threshold} N in a sample")
        top[0].set_ylabel("count")
        bottom[0].set_ylabel("samples")
    return chart


def _draw_field(axes: Any, bed: BedView, field: Array, **style: Any) -> Any:
    extent = (0, bed.model.windboxes[-1, 0], 1, 0)
    return axes.imshow(field, aspect="auto", extent=extent, interpolation="none", **style)


def plot_temperature(bed: BedView, solution: Solution) -> Chart:
    chart = Chart("The bed's temperature now", "From the bed model, not measured.", wide=True)
    with draw_chart(chart, height=2.2) as axes:
        image = _draw_field(axes, bed, solution.fields[TEMPERATURE], cmap="inferno")
        axes.figure.colorbar(image, label="°C", pad=0.01)
        axes.set_yticks([0, 1], ["top", "bottom"])
        axes.set_xlabel(POSITION_LABEL)
    return chart


def plot_fields(bed: BedView, solution: Solution) -> Chart:
    caption = (
        "At the latest lab result. The mean field is most of each picture, so the others show what differs from it."
    )
    chart = Chart("Bed fields and their reconstruction", caption, wide=True)
    deviations = solution.fields[:3] - bed.scale.mean, bed.reconstruct_fields(solution) * bed.scale.spread
    with draw_chart(chart, 3, 3, height=5, sharex=True, sharey=True) as panels:
        for channel, (row, (label, colour_map)) in enumerate(zip(panels, CHANNELS.items(), strict=True)):
            row[0].figure.colorbar(_draw_field(row[0], bed, solution.fields[channel], cmap=colour_map))
            row[0].set_ylabel(label, fontsize=9)
            row[0].set_yticks([0, 1], ["top", "bottom"])
            limit = np.abs(deviations[0][channel]).max()
            for axes, deviation in zip(row[1:], deviations, strict=True):
                axes.figure.colorbar(_draw_field(axes, bed, deviation[channel], cmap="RdBu_r", vmin=-limit, vmax=limit))
        titles = ["solved", "less the mean field", "reconstructed"]
        for top, bottom, title in zip(panels[0], panels[-1], titles, strict=True):
            top.set_title(title)
            bottom.set_xlabel(POSITION_LABEL)
    return chart


def plot_oxidation(bed: BedView, solution: Solution) -> Chart:
    caption = "Bed means. The oxidation rate is the slope in the shaded part."
    chart = Chart("FeO and oxidation along the grate", caption)
    degree, length = solution.fields[OXIDATION].mean(axis=0), bed.model.windboxes[-1, 0]
    positions = np.linspace(0, length, len(degree))
    with draw_chart(chart) as axes:
        axes.axvspan(*(bed.model.oxidation_span * length), color=GREY, alpha=0.15, linewidth=0)
        axes.plot(positions, 100 * degree, color=BLUE, label="oxidation degree")
        axes.plot(positions, 100 * bed.model.constants["feo"] * (1 - degree), color=ORANGE, label="FeO")
        axes.set(xlabel=POSITION_LABEL, ylabel="%")
        axes.legend()
    return chart


def plot_elimination(curve: Array, tolerance: float) -> Chart:
    chart = Chart("Recursive feature elimination", f"The share of a forest's predictions within ±{tolerance:g}.")
    with draw_chart(chart) as axes:
        axes.plot(curve[:, 0], 100 * curve[:, 1], "o-", color=BLUE, markersize=3)
        axes.set(xlabel="tags", ylabel="hit rate (%)")
    return chart


def plot_losses(epoch_losses: list[dict[str, float]]) -> Chart:
    chart = Chart("Pretraining the autoencoder", "Each field's held-out error is a share of the mean field's.")
    table = pd.DataFrame(epoch_losses).set_index("epoch")
    with draw_chart(chart) as axes:
        axes.semilogy(table, label=list(table))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.set(xlabel="epoch", ylabel="mean squared error")
        axes.legend()
    return chart


def plot_attention(bed: BedView, weights: Array) -> Chart:
    chart = Chart("Attention along the grate", "The BiGRU's mean attention to each position, over recent results.")
    width = bed.model.windboxes[-1, 0] / weights.shape[1]
    with draw_chart(chart) as axes:
        axes.bar((np.arange(weights.shape[1]) + 0.5) * width, weights.mean(axis=0), 0.9 * width, color=BLUE)
        axes.set(xlabel=POSITION_LABEL, ylabel="attention")
    return chart
