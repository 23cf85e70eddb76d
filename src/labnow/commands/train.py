"""`train`. It imports little at first, so that the stages' processes start beside its own imports."""

from argparse import Namespace

from flows.adapters.stage_host import PREPARE_IMPORTS
from flows.workspace.paths import open_workspace, select_sensors
from flows.workspace.settings import create_stage_host, load_params


def run_train(options: Namespace) -> int:
    workspace = open_workspace(options.workspace)
    names = select_sensors(list(load_params(workspace).sensors), options.sensor)
    with create_stage_host(workspace) as host:
        if not all((workspace.get_work_directory(name) / "candidate").exists() for name in names):
            host.start_process(PREPARE_IMPORTS)
        from flows.train import train_sensors
        from flows.workspace.audit import get_command_actor
        from labnow.commands.versions import print_decisions

        decisions = train_sensors(workspace, options.sensor, get_command_actor(options.reason), host)
    return print_decisions(decisions, options, summary=True)
