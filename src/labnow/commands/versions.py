"""Commands that decide which version is live."""

import json
from argparse import Namespace
from contextlib import suppress

from flows.adapters.console import log_progress
from flows.registry.manual import Switch, commit_switch, promote_version, roll_back_version, switch_version
from flows.workspace.applied import apply_committed_settings
from flows.workspace.audit import get_command_actor
from flows.workspace.notifications import deliver_notifications
from flows.workspace.paths import Workspace, open_workspace, select_sensor
from flows.workspace.settings import load_params
from flows.workspace.settings_audit import record_applied_settings
from labnow.commands import format_command
from pipeline.evaluation.explanations import find_leaking_tags
from pipeline.inference.bundle import read_manifest
from pipeline.policy.state import Decision, Outcome
from pipeline.report.verdict import describe_verdict


def run_promote(options: Namespace) -> int:
    return _run_switch(options, promote_version)


def run_rollback(options: Namespace) -> int:
    return _run_switch(options, roll_back_version)


def _run_switch(options: Namespace, switch: Switch) -> int:
    params = load_params(workspace := open_workspace(options.workspace))
    name, actor = select_sensor(list(params.sensors), options.sensor), get_command_actor(options.reason)
    record_applied_settings(workspace, apply_committed_settings(workspace, params))
    decision = switch_version(workspace, name, actor, switch, params.sensors[name].gate, options.version)
    with suppress(KeyboardInterrupt):  # The switch has happened, so the exit status is 0 from here on.
        commit_switch(workspace, decision)
        deliver_notifications(workspace)
    return print_decisions([decision], options)


def print_decisions(decisions: list[Decision], options: Namespace, summary: bool = False) -> int:
    if options.json:
        print(json.dumps([decision.model_dump(mode="json") for decision in decisions], indent=1))
    for decision in decisions:
        live = f"{decision.version} is live" if decision.version else "no version is live"
        line = f"{decision.sensor}: {decision.outcome}; {live}. {decision.reason}"
        if decision.outcome == Outcome.BLOCKED or (options.json and decision.evidence.not_stored):
            log_progress(line)
        elif not options.json:
            print(line)
            if summary and (version := decision.proposed or decision.version):
                _print_summary(decision, version, options, len(decisions) > 1 or bool(options.sensor))
    return int(any(decision.outcome == Outcome.BLOCKED for decision in decisions))


def _print_summary(decision: Decision, version: str, options: Namespace, names_sensor: bool) -> None:
    sensor = decision.sensor
    manifest = read_manifest(directory := Workspace(options.workspace).get_models_directory(sensor) / version)
    prepare = manifest.settings.prepare
    current = load_params(open_workspace(options.workspace)).sensors[sensor]
    for line in describe_verdict(manifest.metrics, prepare, current.limits, current.gate.max_rmse):
        print(f"  {line}")
    for tag in find_leaking_tags(manifest.details.tags):
        print(f"  {tag!r} predicts the target suspiciously well. If it comes from the lab, remove it from params.yaml.")
    lab = " --lab LAB_FILE" if prepare.feedback and not prepare.lab_in_process else ""
    arguments = f"predict FILE{lab} -o OUT.csv" if version == decision.version else f"promote {version}"
    command = format_command(options.workspace, arguments + f" --sensor {sensor}" * names_sensor)
    print(f"  Next: read {directory / 'report.html'}, then run `{command}`.")
