"""Keep reports/ true of the registry: the latest candidate's report, and the live version's."""

import datetime
from contextlib import suppress
from pathlib import Path

from flows.adapters.console import format_current_time, log_progress
from flows.adapters.files import write_atomically
from flows.registry.store import Registry
from pipeline.errors import describe_error
from pipeline.inference.bundle import read_manifest
from pipeline.inference.manifest import Manifest
from pipeline.policy.state import Outcome
from pipeline.report.identity import Identity, ModelState, stamp_report
from pipeline.settings import GateSettings

READ_ERRORS = OSError, ValueError, KeyError, TypeError  # of a missing or damaged version, which its loader reports


def refresh_reports(registry: Registry, gate: GateSettings) -> None:
    """Call it after each change to the candidate or to the live version. A failure does not undo that change."""
    latest_file, live_file = (registry.workspace.get_report_file(registry.sensor + end) for end in ("", ".live"))
    with registry.lock_state():
        live_page = candidate_page = None
        with suppress(*READ_ERRORS):
            live_page = (live := registry.state.live) and render_version_report(registry, live, live, gate)
        with suppress(*READ_ERRORS):
            candidate_page = _render_candidate_report(registry, gate, live_file.name if live_page else None)
        _replace_report(live_file, live_page)
        # There is no candidate in a clone, or after a failed training.
        _replace_report(latest_file, candidate_page or live_page)


def render_version_report(registry: Registry, version: str, live: str | None, gate: GateSettings) -> str:
    manifest = read_manifest(directory := registry.directory / version)
    state = ModelState.LIVE if version == live else ModelState.NOT_LIVE
    identity = Identity(state, version, manifest.created, live, format_current_time())
    return stamp_report(_read_report(directory), identity, manifest, gate.max_rmse)


def _render_candidate_report(registry: Registry, gate: GateSettings, live_report: str | None) -> str:
    directory, state = registry.workspace.get_work_directory(registry.sensor) / "candidate", registry.state
    manifest, reason = read_manifest(directory), ""
    modified = datetime.datetime.fromtimestamp((directory / "manifest.json").stat().st_mtime).astimezone().isoformat()
    if version := _find_version(registry, manifest):
        model_state = ModelState.LIVE if version == state.live else ModelState.NOT_LIVE
    elif manifest.checksums["model.npz"] in (state.judged_fingerprint or []):
        # Only an automatic rollback has a comparison, and it too ends a cycle without a promotion.
        refusals = [each for each in state.decisions if each.outcome == Outcome.KEPT or each.evidence.results]
        model_state, reason = ModelState.REJECTED, refusals[-1].reason if refusals else ""
    else:
        model_state = ModelState.UNJUDGED
    created = state.versions[version].created if version else modified
    identity = Identity(model_state, version, created, state.live, format_current_time(), reason, live_report)
    return stamp_report(_read_report(directory), identity, manifest, gate.max_rmse)


def _find_version(registry: Registry, candidate: Manifest) -> str | None:
    """Of several versions with the candidate's model, the live one or else the newest."""
    for version in filter(None, [registry.state.live, *reversed(registry.state.versions)]):
        with suppress(*READ_ERRORS):
            if read_manifest(registry.directory / version).checksums["model.npz"] == candidate.checksums["model.npz"]:
                return version
    return None


def _read_report(directory: Path) -> str:
    return (directory / "report.html").read_text("utf-8")


def _replace_report(file: Path, page: str | None) -> None:
    """No report is better than one that is out of date."""
    if page:
        try:
            write_atomically(file, page)
            return
        except OSError as error:
            log_progress(f"The report {file} was not written: {describe_error(error)}")
    with suppress(OSError):
        file.unlink()
