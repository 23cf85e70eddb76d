"""Figures and tables about retraining."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pipeline.evaluation.scores import compute_rmse
from pipeline.policy.replay import ReplayResult
from pipeline.policy.state import Outcome
from pipeline.report.figures import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Chart,
    downsample_rows,
    draw_chart,
    format_date_axis,
    to_local_times,
)
from pipeline.report.tables import Tables


def plot_track_records(records: Mapping[str, pd.DataFrame], zone: str | None) -> Chart:
    """The predictions behind a decision."""
    chart = Chart("Predictions on results that were not trained on", wide=True)
    longest = max(records.values(), key=len).tail(150)
    with draw_chart(chart, height=2.8) as axes:
        axes.plot(
            to_local_times(longest["time"], zone), longest["lab"], ".", color=INK, markersize=4, label="lab result"
        )
        for (name, record), color in zip(records.items(), (BLUE, ORANGE), strict=False):
            shown = record[record["time"] >= longest["time"].min()]
            axes.plot(to_local_times(shown["time"], zone), shown["prediction"], color=color, linewidth=1.2, label=name)
        format_date_axis(axes)
        axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    return chart


def plot_policies(records: Mapping[str, pd.DataFrame], promotions: list[float], zone: str | None) -> Chart:
    window = max(10, len(records["never"]) // 10)
    caption = f"RMSE over the last {window} results. The dotted lines are labnow's promotions."
    chart = Chart("Retraining policies", caption, wide=True)
    with draw_chart(chart) as axes:
        for (name, record), color in zip(records.items(), (GREY, ORANGE, BLUE), strict=True):
            error = np.sqrt(((record["prediction"] - record["lab"]) ** 2).rolling(window, window // 2).mean())
            shown = downsample_rows(record.assign(error=error))
            axes.plot(to_local_times(shown["time"], zone), shown["error"], color=color, linewidth=1.3, label=name)
        for time in to_local_times(pd.Series(promotions, dtype=float), zone):
            axes.axvline(time, color=BLUE, linewidth=0.8, linestyle=":")
        format_date_axis(axes)
        axes.set(ylim=0, ylabel="RMSE")
        axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    return chart


def tabulate_replay(replay: ReplayResult, zone: str | None, approval: str = "auto") -> Tables:
    """`approval` is the `gate.approval` under which the replay ran."""
    promotions = replay.find_nights(Outcome.PROMOTED)
    counts = [(0, 0), (len(replay.decisions), 0), (len(promotions), len(replay.find_nights(Outcome.ROLLED_BACK)))]
    rows = [
        {"table": "policies", "split": "honest", "policy": policy}
        | {"rmse": compute_rmse(record["prediction"] - record["lab"]), "promotions": promoted, "rollbacks": undone}
        for (policy, record), (promoted, undone) in zip(replay.records.items(), counts, strict=True)
    ]
    note = (
        "The first version learns from the first half of the results, and the later ones are scored. "
        f"Nights with new results, and so with a training: {len(replay.decisions)}."
    )
    return Tables(
        rows,
        [plot_policies(replay.records, promotions, zone)],
        [note],
        name_key="policy",
        terms={
            "never": "The first version stays live. With `gate.approval: manual`, none replaces it until you say so.",
            "always": "Each night's candidate goes live, without the gate. No setting does this.",
            "labnow": "A candidate goes live if it passes the gate, under today's `gate` settings.",
        },
        choices={("policies", "never"): "gate.approval: manual", ("policies", "labnow"): f"gate.approval: {approval}"},
        sample_times={("policies", "honest"): replay.records["never"]["time"].to_numpy()},
    )
