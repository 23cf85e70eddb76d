"""One process runs all the stages of a `train` or a night, since each would spend seconds on the same imports.

DVC still starts `labnow stage`, which submits its stage and waits. Run as a module, this file is that process.
"""

import io
import json
import os
import pkgutil
import queue
import secrets
import subprocess
import sys
import threading
import traceback
from contextlib import ExitStack, redirect_stderr, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener, answer_challenge, deliver_challenge
from pathlib import Path

from flows.adapters.console import log_progress
from flows.adapters.helper_process import signal_ready, start_helper, stop_helper
from flows.adapters.prefect_server import LOOPBACK, PrefectServer
from flows.adapters.startup import configure_gc, import_modules
from pipeline import errors
from pipeline.errors import LabnowError, ServiceError, describe_error

ADDRESS_VARIABLE = "LABNOW_STAGE_HOST"
PARENT_RUN_VARIABLE = "LABNOW_PARENT_FLOW_RUN"
ERROR_PREFIX = "labnow error: "  # of the line that carries a stage's error through DVC's output
PREPARE_IMPORTS = ("great_expectations",)  # while the Prefect server starts
TRAIN_IMPORTS = ("pipeline.report.page", "sklearn.ensemble", "lightgbm", "treelite")  # while DVC starts


class StageHost(ExitStack):
    """Starts nothing until it is needed, and ends what it started on exit.

    Parameters:
        entry_point: The `module:function` that runs a stage, given the workspace's root, the stage and the sensor.
    """

    def __init__(self, server: PrefectServer, entry_point: str) -> None:
        super().__init__()
        self.server, self.entry_point = server, entry_point
        self.process: subprocess.Popen[bytes] | None = None

    def start_process(self, preload: tuple[str, ...] = ()) -> None:
        """A new process imports the modules in `preload` before its first stage."""
        if self.process is None:
            self.enter_context(self.server.open_connection())
            self.callback(self.stop_process)
        elif self.process.poll() is None:
            return
        directory = self.server.directory
        arguments = [directory, self.server.retention_days, self.entry_point, *preload]
        self.process, os.environ[ADDRESS_VARIABLE] = start_helper(__name__, arguments, directory / "stage_host.log")

    def stop_process(self) -> None:
        """After a failure too, so that the next sensor does not inherit its cause."""
        os.environ.pop(ADDRESS_VARIABLE, None)
        if self.process:
            stop_helper(self.process)


def submit_stage(root: Path, stage: str, sensor: str | None) -> None:
    """Run a stage in the host, and relay its output. An error is also printed as a line for `parse_error`."""
    port, key = os.environ[ADDRESS_VARIABLE].split()
    try:
        with Client((LOOPBACK, int(port)), authkey=key.encode()) as connection:
            connection.send_bytes(
                json.dumps([str(root), stage, sensor, os.environ.get(PARENT_RUN_VARIABLE, "")]).encode()
            )
            while "output" in (message := json.loads(connection.recv_bytes())):
                print(message["output"], end="", file=sys.stderr, flush=True)
        line = message["error"]
    except EOFError, ConnectionError:
        problem = f"The stage {stage} ended without a result. Was the memory full? See .labnow/stage_host.log."
        line = _format_error(ServiceError(problem))
    if error := parse_error(line):
        log_progress(f"\n{line}")
        raise error


def parse_error(line: str) -> LabnowError | None:
    if not line.startswith(ERROR_PREFIX):
        return None
    type_name, message = json.loads(line.removeprefix(ERROR_PREFIX))
    return getattr(errors, type_name, LabnowError)(message)


def _format_error(error: Exception) -> str:
    return ERROR_PREFIX + json.dumps([type(error).__name__, describe_error(error)])


class _ClientStream(io.TextIOBase):
    """What is written here appears on the standard error of the `labnow stage` that waits."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.lock, self.is_waiting = connection, threading.Lock(), True

    def write(self, text: str) -> int:
        self.send_message(output=text)
        return len(text)

    def send_message(self, **message: str) -> None:
        with self.lock:
            if self.is_waiting:
                self.is_waiting = "output" in message
                self.connection.send_bytes(json.dumps(message).encode())

    def exit_on_disconnect(self) -> None:
        """DVC and its command are killed at the night's time limit, and the stage must end with them."""
        with suppress(EOFError, OSError):
            self.connection.recv_bytes()
        if self.is_waiting:
            os._exit(1)


def _serve_stages(server: PrefectServer, entry_point: str, preload: list[str]) -> None:
    key, listener = secrets.token_hex(32), Listener((LOOPBACK, 0))
    connections: queue.Queue[Connection] = queue.Queue()
    threading.Thread(target=_accept_clients, args=(listener, key.encode(), connections), daemon=True).start()
    signal_ready(f"{listener.address[1]} {key}", on_parent_exit=lambda: os._exit(0))
    with server.open_connection():
        server.import_client()
        import_modules(("flows.adapters.prefect_runner", *preload))
        while True:
            with suppress(EOFError, ConnectionError):
                _handle_request(_ClientStream(connections.get()), entry_point)
            import_modules(TRAIN_IMPORTS)


def _accept_clients(listener: Listener, key: bytes, connections: queue.Queue[Connection]) -> None:
    """Each client is authenticated in a thread of its own, so that a silent or garbled one holds up no stage."""

    def authenticate_client(connection: Connection) -> None:
        with suppress(AuthenticationError, EOFError, OSError):
            deliver_challenge(connection, key)
            answer_challenge(connection, key)
            connections.put(connection)

    while True:
        with suppress(ConnectionError):
            threading.Thread(target=authenticate_client, args=(listener.accept(),), daemon=True).start()


def _handle_request(client: _ClientStream, entry_point: str) -> None:
    root, stage, sensor, os.environ[PARENT_RUN_VARIABLE] = json.loads(client.connection.recv_bytes())
    threading.Thread(target=client.exit_on_disconnect, daemon=True).start()
    try:
        with redirect_stderr(client):
            pkgutil.resolve_name(entry_point)(Path(root), stage, sensor)
        client.send_message(error="")
    except (LabnowError, OSError) as error:
        client.send_message(error=_format_error(error))
    except Exception:
        unexpected = LabnowError(f"The stage {stage} failed:\n{traceback.format_exc()[-2000:]}")
        client.send_message(error=_format_error(unexpected))


if __name__ == "__main__":
    configure_gc()
    _serve_stages(PrefectServer(Path(sys.argv[1]), int(sys.argv[2])), sys.argv[3], sys.argv[4:])
