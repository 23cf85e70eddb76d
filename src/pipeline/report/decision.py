"""A night's decision and a candidate's scores, as Markdown for Prefect's UI."""

import re
from collections.abc import Iterable

from pipeline.inference.manifest import Manifest
from pipeline.policy.comparison import BETTER_P, WORSE_P
from pipeline.policy.state import Decision, Evidence, Outcome
from pipeline.report.verdict import format_amount, judge_scores

OUTCOME_TITLES = {
    Outcome.PROMOTED: "promoted {version}, which is now live",
    Outcome.KEPT: "kept {version} live",
    Outcome.ROLLED_BACK: "rolled back to {version}, which is now live",
    Outcome.SKIPPED: "skipped, {version} stays live",
    Outcome.BLOCKED: "blocked, {version} stays live",
}


def format_decision(decision: Decision, sensor: str, units: str) -> str:
    """The outcome with the live version, then the warnings, the reason, the changes and the figures."""
    evidence, warnings, changes = decision.evidence, decision.evidence.warnings or [], decision.changes or []
    title = f"{decision.outcome}, no version is live"
    if decision.version:
        title = OUTCOME_TITLES[decision.outcome].format(version=decision.version)
    title += f"; {decision.proposed} awaits approval" if decision.proposed else ""
    # The reason repeats the changes and the warnings, for the log and the webhook.
    reason = decision.reason.replace(" ".join(warnings), "").replace(f"Changed: {'; '.join(changes)}.", "")
    if evidence.results and not (changes or decision.proposed or decision.outcome == Outcome.ROLLED_BACK):
        changes = ["Only the data, which has grown. Settings, libraries and earlier lab results are the same."]
    sections = {
        "Warnings": format_list(warnings),
        "Reason": escape_markdown(reason.strip()),
        "What changed": format_list(changes),
        "Figures": _format_table(_list_figures(evidence, units)),
    }
    heading = f"# {escape_markdown(sensor)}: {title}"
    return "\n\n".join([heading, *(f"## {name}\n\n{text}" for name, text in sections.items() if text)])


def format_scores(manifest: Manifest, sensor: str) -> str:
    settings, metrics = manifest.settings, manifest.metrics
    verdict = judge_scores(metrics, manifest.details, settings.prepare, settings.limits, settings.gate.max_rmse)
    errors = {
        "The candidate": metrics.rmse,
        "The candidate without lab feedback": metrics.rmse_without_feedback,
        "Holding the last lab value": metrics.rmse_last_lab,
        "Filtering the lab results": metrics.rmse_lab_only,
        "PLS": metrics.rmse_pls,
        "The average": metrics.rmse_average,
    }
    rows = {name: format_amount(error, settings.prepare.units) for name, error in errors.items() if error is not None}
    parts = [
        f"# {escape_markdown(sensor)}: the candidate's scores",
        "The gate had not judged it yet. These are not the live version's scores.",
        f"## {verdict.title}",
        format_list(verdict.objections),
        escape_markdown(" ".join(verdict.lines)),
        _format_table(rows, ("Method", "Error (RMSE)")),
    ]
    return "\n\n".join(filter(None, parts))


def format_list(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape_markdown(item)}" for item in items)


def escape_markdown(text: str) -> str:
    r"""Return `text` on one line, with each character that may be markup escaped. Unlike a code block, it wraps.

    Example:
        >>> print(escape_markdown("<b>*flow*</b>"))
        \<b\>\*flow\*\</b\>
    """
    escaped = re.sub(r"[\\`*_\[\]<>|&~#$]|^[-+]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)  # It would start a numbered list.


def _list_figures(evidence: Evidence, units: str) -> dict[str, str]:
    """Versions go by their role in the comparison, since the decision may have changed which one is live."""
    figures = {}
    if evidence.challenger is not None and evidence.champion is not None and evidence.p_better is not None:
        figures = {
            "Lab results in the comparison": f"{evidence.results:,}",
            "Error (RMSE) of the newer model": format_amount(evidence.challenger, units),
            "Error (RMSE) of the older model": format_amount(evidence.champion, units),
            "Evidence that the newer model is better": _describe_p_value(evidence.p_better),
        }
    if evidence.live_rmse is not None:
        name = "Error (RMSE) in service, of the version that was live before this decision"
        figures[name] = f"{format_amount(evidence.live_rmse, units)} on {evidence.live_results:,} lab results"
    return figures


def _describe_p_value(p_value: float) -> str:
    """In words first, since a bare p-value reads as the chance of being better."""
    strength = "strong" if p_value < WORSE_P else "moderate" if p_value < BETTER_P else "too weak"
    number = "under 0.01" if p_value < 0.01 else "over 0.99" if p_value > 0.99 else f"{p_value:.2g}"
    return f"{strength} (p-value {number}; the gate asks for less than {BETTER_P})"


def _format_table(rows: dict[str, str], header: tuple[str, str] = ("Figure", "Value")) -> str:
    lines = [f"| {escape_markdown(name)} | {escape_markdown(value)} |" for name, value in rows.items()]
    return "\n".join([f"| {header[0]} | {header[1]} |", "|---|---|", *lines]) if rows else ""
