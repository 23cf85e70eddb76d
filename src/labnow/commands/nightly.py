"""`nightly`. It imports little at first, so that DVC's process starts beside its own imports."""

from argparse import Namespace
from contextlib import suppress

from flows.adapters.dvc import share_dvc_host
from flows.adapters.stage_host import PREPARE_IMPORTS
from flows.workspace.paths import Workspace, open_workspace, select_sensors
from flows.workspace.settings import create_stage_host, load_params
from pipeline.errors import LabnowError
from pipeline.policy.state import Decision


def run_nightly(options: Namespace) -> int:
    workspace = open_workspace(options.workspace)
    with share_dvc_host(workspace.root) as dvc:
        dvc.start_process()
        from flows.ingest.intake import copy_inbox_files
        from flows.workspace.watchdog import SensorsBlockedError, supervise_night
        from labnow.commands.versions import print_decisions

        copy_inbox_files(workspace)
        try:
            with supervise_night(workspace):
                decisions = _run_night_now(workspace, options.sensor)
        except SensorsBlockedError as error:
            decisions = error.decisions
    return print_decisions(decisions, options) or int(any(decision.evidence.not_stored for decision in decisions))


def _run_night_now(workspace: Workspace, requested: str | None) -> list[Decision]:
    from flows.ingest.record import Record
    from flows.ingest.sql import select_queries
    from flows.nightly import run_deferred_night, run_night

    names = select_sensors(list((params := load_params(workspace)).sensors), requested)
    label, has_new_data = requested or "by hand", True
    with suppress(OSError, LabnowError):  # The night itself reports a fault, and blocks only its sensor.
        has_new_data = any(Record(workspace, params.get_data_name(name)).has_new_data(name) for name in names)
    server = (host := create_stage_host(workspace)).server
    if not (has_new_data or server.is_running() or any(select_queries(params, name) for name in names)):
        with host:
            return run_deferred_night(workspace, requested, host, f"nightly {label}")
    with server.open_connection(), host:
        if has_new_data:
            host.start_process(PREPARE_IMPORTS)  # Its imports then run beside the server's start.
        from flows.stages import run_in_flow

        return run_in_flow(workspace, "nightly", label, lambda _: run_night(workspace, requested, host))
