"""Helper processes: who may use them, and when they end."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from unittest import mock

import psutil
import pytest
from threadpoolctl import threadpool_info

from flows.adapters.locks import is_locked
from flows.adapters.processes import run_command
from flows.adapters.stage_host import ADDRESS_VARIABLE, submit_stage
from flows.workspace.paths import Workspace
from flows.workspace.settings import create_stage_host
from helpers import find_unused_port, serve_prefect, wait_until
from pipeline.errors import InputError
from pipeline.runner import run_in_subprocess

USE_THE_SERVER = """
import sys
from pathlib import Path
from flows.adapters.prefect_server import PrefectServer
with PrefectServer(Path.cwd() / ".labnow").open_connection(int(sys.argv[1])) as started:
    print("started" if started else "joined", file=sys.stderr, flush=True)
    sys.stdin.read()
"""


def test_a_server_stays_for_its_guests_and_up_waits_without_keeping_them_out(site):
    def command(port=0):
        arguments = [sys.executable, "-c", USE_THE_SERVER, str(port)]
        process = subprocess.Popen(arguments, cwd=site.root, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        commands.enter_context(process)
        commands.callback(process.kill)
        return process

    with ExitStack() as commands:
        with serve_prefect(site.root) as list_items:
            up = command(find_unused_port())
            assert "Waiting for another server" in up.stderr.readline()
            guest = command()
            assert guest.stderr.readline() == "joined\n"
        assert list_items("flow_runs")
        guest.kill()
        wait_until(lambda: up.stderr.readline() == "started\n", 60)
    wait_until(lambda: not is_locked(site.root / ".labnow", "server"))


def test_stray_connections_hold_up_no_stage(site):
    with mock.patch.dict(os.environ), create_stage_host(Workspace(site.root)) as host:
        host.start_process()
        address = ("127.0.0.1", int(os.environ[ADDRESS_VARIABLE].split()[0]))
        with socket.create_connection(address), socket.create_connection(address) as garbled:
            garbled.sendall(b"GET / HTTP/1.1\r\n\r\n")
            with pytest.raises(InputError, match="There is no sensor 'other'"):
                submit_stage(site.root, "train", "other")


@pytest.mark.parametrize("is_relayed", [False, True])
def test_a_descendant_that_holds_the_pipe_does_not_delay_a_command(tmp_path, is_relayed):
    lines, start = [], time.monotonic()
    code = "import subprocess, sys; print(subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)']).pid)"
    output = run_command(tmp_path, "parent", [sys.executable, "-c", code], lines.append if is_relayed else None)
    psutil.Process(int(output)).kill()
    assert time.monotonic() - start < 20
    assert lines == output.split() * is_relayed


def test_the_job_after_one_whose_process_died_gets_a_new_process():
    with pytest.raises(BrokenProcessPool):
        run_in_subprocess("numpy", os._exit, 1)
    assert run_in_subprocess("numpy", abs, -3) == 3


def test_a_job_in_a_process_of_its_own_keeps_to_one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert {pool["num_threads"] for pool in run_in_subprocess("scipy", threadpool_info)} == {1}
