"""A person's choice of the live version."""

import time
from collections.abc import Callable
from contextlib import suppress

from flows.adapters.locks import is_locked
from flows.adapters.webhook import Event
from flows.registry.commits import commit_registry
from flows.registry.reports import refresh_reports
from flows.registry.store import Registry, lock_registry
from flows.registry.versions import load_version
from flows.workspace.audit import Actor
from flows.workspace.notifications import queue_notification
from flows.workspace.paths import Workspace
from flows.workspace.recovery import lock_workspace
from pipeline.errors import InputError, LabnowError, describe_error
from pipeline.evaluation.explanations import describe_broken_signs
from pipeline.inference.bundle import read_manifest
from pipeline.policy.decisions import describe_excess_error, list_changes
from pipeline.policy.state import Decision, Outcome
from pipeline.settings import GateSettings

COOLDOWN_NIGHTS = 7  # a week of new candidates on which the gate only advises, so that a person can find the cause
# It checks the request, and changes only the state in memory.
type Switch = Callable[[Registry, GateSettings, str | None], Decision]


def switch_version(
    workspace: Workspace, sensor: str, actor: Actor, switch: Switch, settings: GateSettings, requested: str | None
) -> Decision:
    """Run `promote_version` or `roll_back_version`, without waiting for a night, and queue its notification."""
    with lock_registry(workspace, sensor):
        decision = switch(registry := Registry(workspace, sensor, actor), settings, requested)
        if decision.outcome == Outcome.KEPT:
            return decision
        registry.record_decision(decision)
        refresh_reports(registry, settings)
    queue_notification(workspace, sensor, Event(decision.outcome), f"{decision.reason} {decision.version} is live.")
    return decision


def check_switch(registry: Registry, switch: Switch, settings: GateSettings, requested: str | None) -> Decision:
    """A dry run, after which `registry` must not be saved."""
    live = registry.state.live
    reason = f"A dry run: {switch(registry, settings, requested).version} would be live."
    return Decision(sensor=registry.sensor, outcome=Outcome.KEPT, reason=reason, version=live)


def commit_switch(workspace: Workspace, decision: Decision) -> None:
    """A run that is under way, or the next one, commits whatever is left here. `decision.reason` then says so."""
    if is_locked(workspace.local_directory, "run"):
        decision.reason += " A run is under way, and this choice stands. It or the next one commits it."
        return
    try:
        with lock_workspace(workspace, deadline=time.monotonic()):
            commit_registry(Registry(workspace, decision.sensor), decision)
    except (LabnowError, OSError) as error:
        failure = f"The switch to {decision.version} stands, and the next run commits it: {describe_error(error)}"
        decision.reason, decision.evidence.not_stored = f"{decision.reason} {failure}", True
        queue_notification(workspace, decision.sensor, Event.FAILED, failure)


def promote_version(registry: Registry, settings: GateSettings, requested: str | None) -> Decision:
    """Without `requested`, promote the version that awaits approval."""
    state = registry.state
    proposals = [each.proposed for each in registry.list_proposals() if each.proposed != state.previous]
    if not (requested or proposals):
        raise InputError(f"No version of {registry.sensor} awaits approval. {_describe_choices(registry)}")
    version = registry.resolve_version(requested or proposals[0])
    if version == state.live:
        reason, user = f"{version} is live already.", registry.actor.user
        return Decision(sensor=registry.sensor, outcome=Outcome.KEPT, reason=reason, version=version, user=user)
    if excess := describe_excess_error(load_version(registry, version), settings):
        raise InputError(f"{version} is not promoted: {excess}. To use it all the same, raise `gate.max_rmse`.")
    reason = f"By hand, from {state.live}." if state.live else "By hand."
    decision = _build_decision(registry, settings, Outcome.PROMOTED, version, reason)
    state.live, state.previous, state.cooldown_count = version, state.live, 0
    return decision


def roll_back_version(registry: Registry, settings: GateSettings, requested: str | None) -> Decision:
    """Without `requested`, go back to the previous version. `max_rmse` does not stop it, as it may be urgent."""
    state = registry.state
    version = registry.resolve_version(requested) if requested else state.previous
    if version is None or version == state.live:
        raise InputError(f"{registry.sensor} has no previous version to go back to. {_describe_choices(registry)}")
    reason = f"By hand, from {state.live}. For {COOLDOWN_NIGHTS} nights the gate only advises."
    if excess := describe_excess_error(load_version(registry, version), settings):
        reason += f" Note that {excess}."
    decision = _build_decision(registry, settings, Outcome.ROLLED_BACK, version, reason)
    state.live, state.previous, state.cooldown_count = version, None, COOLDOWN_NIGHTS + 1
    return decision


def _build_decision(
    registry: Registry, settings: GateSettings, outcome: Outcome, version: str, reason: str
) -> Decision:
    chosen, changes = load_version(registry, version), []
    if broken := describe_broken_signs(chosen.manifest.details.tags, settings.signs):
        raise InputError(f"{version} breaks a sign in params.yaml: {broken}.")
    if live := registry.state.live:
        with suppress(OSError, ValueError):  # A damaged live version is a reason to switch.
            changes = list_changes(read_manifest(registry.directory / live), chosen.manifest)
    decision = Decision(outcome=outcome, reason=reason, version=version)
    return decision.add_changes(changes)


def _describe_choices(registry: Registry) -> str:
    others = [name for name in registry.state.versions if name != registry.state.live]
    return f"Other versions to name: {', '.join(others) or 'none'}."
