"""Serve the nightly flow as a Prefect deployment. `up` runs this module as a process of its own."""

import asyncio
import datetime
import os
import pkgutil
import signal
import sys
from pathlib import Path
from typing import Any

from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.deployments.runner import EntrypointType
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Crashed

from flows.adapters.helper_process import signal_ready
from flows.adapters.locks import is_locked
from flows.adapters.prefect_runner import format_code_block
from flows.adapters.prefect_server import get_external_url
from flows.workspace.paths import Workspace, open_workspace
from flows.workspace.settings import load_params
from flows.workspace.watchdog import notify_failure, supervise_night

CALLER_DIRECTORY_VARIABLE = "LABNOW_CALLER_DIRECTORY"  # that of `up`, against which a relative SQLite URL resolves


def notify_crash(flow: Any, flow_run: Any, state: Any) -> None:
    """Prefect's runner calls this for a night that was killed, as for lack of memory."""
    notify_failure(open_workspace(flow_run.parameters["root"]), f"The night crashed: {state.message}")


@flow(name="nightly", flow_run_name="nightly", on_crashed=[notify_crash])
def run_scheduled_night(root: str) -> None:
    from flows.nightly import run_night
    from flows.workspace.settings import create_stage_host

    os.chdir(os.environ[CALLER_DIRECTORY_VARIABLE])
    with supervise_night(workspace := open_workspace(root)), create_stage_host(workspace) as host:
        drop_missed_runs(workspace)  # Those that fell due while this one waited would find nothing to do.
        run_night(workspace, None, host)


def drop_missed_runs(workspace: Workspace) -> int:
    now = datetime.datetime.now(datetime.UTC)
    with get_client(sync_client=True) as client:
        scheduled = _list_own_runs(workspace, client, "SCHEDULED")
        missed = [run for run in scheduled if run.auto_scheduled and run.expected_start_time <= now]
        for run in missed:
            client.delete_flow_run(run.id)
    return len(missed)


def mark_orphans(workspace: Workspace) -> None:
    """Runs that were going when the machine stopped would stay "running" for good."""
    if not any(is_locked(workspace.local_directory, name) for name in ("run", "stage")):
        with get_client(sync_client=True) as client:
            orphans = _list_own_runs(workspace, client, "RUNNING", "PENDING", "CANCELLING")
            for run in orphans:
                client.set_flow_run_state(run.id, Crashed(message="Its process had ended when labnow came up."), True)
        if any(run.name.startswith("nightly") for run in orphans):
            notify_failure(workspace, "A night was cut short, as by a reboot. The next one takes up its work.")


def _list_own_runs(workspace: Workspace, client: Any, *states: str) -> list[Any]:
    criteria = FlowRunFilter.model_validate({"state": {"type": {"any_": states}}, "tags": {"all_": [workspace.tag]}})
    return list(client.read_flow_runs(flow_run_filter=criteria))


async def serve_deployment(workspace: Workspace, has_missed_run: bool) -> None:
    cron = load_params(workspace).nightly.schedule
    runner = Runner("labnow", query_seconds=5, prefetch_seconds=5, limit=1, pause_on_shutdown=False)
    # Run as a script, this module is called __main__, which is no entry point.
    deployment = await pkgutil.resolve_name("flows.schedule:run_scheduled_night").ato_deployment(
        workspace.tag if get_external_url() else "nightly",
        description=format_code_block(str(workspace.root)),
        tags=[workspace.tag],
        schedules=[Cron(cron, timezone="UTC")] if cron else [],
        parameters={"root": str(workspace.root)},
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    deployment_id = await runner.aadd_deployment(deployment)
    if has_missed_run and cron:
        async with get_client() as client:
            await client.create_flow_run_from_deployment(deployment_id)
    workspace.deployed_marker.touch()
    await runner.start()


if __name__ == "__main__":
    own_workspace, os.environ[CALLER_DIRECTORY_VARIABLE] = Workspace(Path(sys.argv[1])), sys.argv[2]
    signal_ready("", lambda: signal.raise_signal(signal.SIGTERM))
    mark_orphans(own_workspace)
    asyncio.run(serve_deployment(own_workspace, bool(drop_missed_runs(own_workspace))))
