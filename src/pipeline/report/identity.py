"""The banner that says which model a report describes, and whether it is live.

A report is rendered before the gate has judged its model, and promotions and rollbacks follow. So the banner is
replaced in the finished HTML, together with the verdict, which depends on today's `max_rmse`.
"""

import datetime
import hashlib
import re
from dataclasses import dataclass, replace
from enum import StrEnum

from pipeline.data.clock import format_minute
from pipeline.inference.bundle import Bundle
from pipeline.inference.manifest import Manifest
from pipeline.report.templates import render_template
from pipeline.report.verdict import judge_scores

# Users' text is escaped, so these match only the templates' own elements. Reports of release 0.1.0 have no banner.
BANNER_PATTERN = re.compile(r'(<header id="identity".*?</header>\s*)?(?=<h1>)', re.DOTALL)
VERDICT_PATTERN = re.compile(r'<div id="verdict".*?</div>', re.DOTALL)


class ModelState(StrEnum):
    LIVE = "live"
    NOT_LIVE = "not live"  # a saved version
    SAVED = "saved"  # in a version's directory, whose files never change
    REJECTED = "rejected"
    UNJUDGED = "unjudged"
    CANDIDATE = "candidate"  # in the `train` stage's output, which does not change with the gate's decision
    IN_MEMORY = "in memory"


@dataclass(frozen=True)
class Identity:
    """Times are on the wall clock, in ISO 8601."""

    state: ModelState
    version: str | None = None
    created: str | None = None
    live_version: str | None = None
    checked: str | None = None  # when `state` and `live_version` were read from the registry
    reason: str = ""  # of a rejection
    live_report: str | None = None  # a relative URL


def stamp_report(page: str, identity: Identity, manifest: Manifest, max_rmse: float | None) -> str:
    """Return `page`, the report of `manifest`, with the banner for `identity` and the verdict under `max_rmse`."""
    settings = manifest.settings
    # A report of an earlier release does not state its training period, and its manifest has only the end.
    until = "" if 'id="training"' in page else format_minute(manifest.trained_until, settings.prepare.timezone)
    banner = render_banner(identity, get_model_id(manifest), until)
    verdict = judge_scores(manifest.metrics, manifest.details, settings.prepare, settings.limits, max_rmse)
    page = VERDICT_PATTERN.sub(lambda _: render_template("verdict.html", verdict=verdict), page, count=1)
    return BANNER_PATTERN.sub(lambda _: banner, page, count=1)


def stamp_saved_version(candidate: Bundle, version: str, created: str) -> Bundle:
    """Return `candidate` with a report that names `version`, and with that report's checksum."""
    manifest, identity = candidate.manifest, Identity(ModelState.SAVED, version, created)
    page = stamp_report(candidate.files["report.html"].decode(), identity, manifest, manifest.settings.gate.max_rmse)
    checksums = manifest.checksums | {"report.html": hashlib.sha256(page.encode()).hexdigest()}
    return replace(
        candidate,
        manifest=manifest.model_copy(update={"checksums": checksums}),
        files=candidate.files | {"report.html": page.encode()},
    )


def render_banner(identity: Identity, model_id: str = "", trained_until: str = "") -> str:
    content = {"model_id": model_id, "trained_until": trained_until, "format_time": format_wall_time}
    return render_template("identity.html", identity=identity, **content)


def get_model_id(manifest: Manifest) -> str:
    """The start of the model's checksum. It tells whether metrics/SENSOR.json and a report describe the same model."""
    return manifest.checksums["model.npz"][:12]


def format_wall_time(text: str) -> str:
    """Shorten an ISO 8601 time to minutes.

    Example:
        >>> format_wall_time("2026-03-11T22:00:41+01:00")
        '2026-03-11 22:00 UTC+01:00'
    """
    return datetime.datetime.fromisoformat(text).strftime("%Y-%m-%d %H:%M %Z").strip()
