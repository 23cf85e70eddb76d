"""Processes that serve a command and end with it, even if it is killed: their standard input then closes."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from flows.adapters.startup import SAFE_PATH

STOP_TIMEOUT = 20  # seconds


def start_helper(
    module: str,
    arguments: Sequence[object],
    log_file: Path,
    variables: Mapping[str, str] | None = None,
    directory: Path | None = None,
) -> tuple[subprocess.Popen[bytes], str]:
    """Run `module`, and return its process and the line that it gave to `signal_ready`."""
    command, environment = (
        [sys.executable, "-m", module, *map(str, arguments)],
        {**os.environ, **SAFE_PATH, **(variables or {})},
    )
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment, cwd=directory
        )
    assert process.stdout
    with process.stdout:
        return process, process.stdout.readline().decode().strip()


def detach_standard_input() -> int:
    """Return a descriptor of the parent's pipe that no child inherits.

    On Windows, loading a library looks at standard input, and waits for any read of it to end.
    """
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return parent_pipe


def signal_ready(message: str, on_parent_exit: Callable[[], object]) -> None:
    parent_pipe = detach_standard_input()

    def wait_for_parent() -> None:
        os.read(parent_pipe, 1)
        on_parent_exit()

    print(message, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    threading.Thread(target=wait_for_parent, daemon=True).start()


def stop_helper(process: subprocess.Popen[bytes], wait: bool = True) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        if wait:
            process.wait(STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        process.kill()
