"""The engineer's report: one HTML file that needs nothing else."""

from typing import Any

from pipeline.data.clock import format_minute, to_times
from pipeline.durations import describe_duration
from pipeline.evaluation.baselines import BIAS_FILTER_WEIGHT
from pipeline.inference.bundle import Candidate
from pipeline.report import figures
from pipeline.report.equation import format_equation
from pipeline.report.figures import Chart
from pipeline.report.identity import Identity, ModelState, render_banner
from pipeline.report.templates import render_template
from pipeline.report.verdict import judge_scores
from pipeline.settings import SensorSettings


def render_report(
    name: str,
    settings: SensorSettings,
    candidate: Candidate,
    notes: list[str],
    diagnostics: dict[str, Any],
    recipe_charts: list[Chart],
    identity: Identity | None = None,
) -> str:
    """`notes` are those of reading and validation. Without `identity`, the banner is that of a stage's output."""
    prepare, details = settings.prepare, candidate.details
    label = figures.shorten_label(prepare.target) + (f" ({prepare.units})" if prepare.units else "")
    table = candidate.holdout.assign(time=to_times(candidate.holdout["time"].to_numpy(), prepare.timezone))
    importance = {tag: explanation.importance for tag, explanation in list(details.tags.items())[:15]}
    weights = {"with fresh lab results": details.weights, "without": details.weights_without_lab}
    charts = [
        figures.plot_trend(table, label),
        figures.plot_parity(table, label),
        figures.plot_error_by_band(table, label),
        *figures.plot_errors_over_time(table),
        figures.plot_bars(
            Chart("Importance of the tags", "Mean absolute SHAP value, sampled, against typical readings."),
            {"": importance},
            label,
        ),
        figures.plot_bars(
            Chart("Stack weights", "As fitted on out-of-fold predictions."),
            weights if prepare.feedback else {"": details.weights},
            "weight",
        ),
    ]
    return render_template(
        "report.html",
        name=name,
        settings=settings,
        banner=render_banner(identity or Identity(ModelState.CANDIDATE)),
        verdict=judge_scores(candidate.metrics, details, prepare, settings.limits, settings.gate.max_rmse),
        equation_text=format_equation(details.equation, prepare.target) if details.equation else "",
        bias_weight=BIAS_FILTER_WEIGHT,
        metrics=candidate.metrics,
        details=details,
        delays={tag: explanation for tag, explanation in details.tags.items() if explanation.dead_time is not None},
        describe_duration=describe_duration,
        training_period=[format_minute(time, prepare.timezone) for time in candidate.training_period],
        test_period=[format_minute(time, prepare.timezone) for time in candidate.holdout["time"].iloc[[0, -1]]],
        notes=notes,
        tuning_notes=diagnostics.get("notes", []),
        charts=charts,
        recipe_charts=recipe_charts,
    )
