"""Run a command to its end, with a deadline, and so that a later run can clean up after a killed one."""

import json
import math
import os
import queue
import subprocess
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from flows.adapters.redaction import remove_url_credentials
from flows.adapters.startup import NO_TELEMETRY, SAFE_PATH
from pipeline.errors import ServiceError, TimeLimitError

MIN_TIMEOUT = 30  # seconds for each command past the deadline, so that a night that is out of time can still commit
EXIT_TIMEOUT = 2  # seconds for a pipe to drain after its process has ended, and for a killed process to end
_MARKER_FILES: dict[Path, Path] = {}
_DEADLINES: dict[Path, float] = {}


class KilledError(ServiceError):
    """A command was ended by a signal, so it did not clean up."""


def build_environment() -> dict[str, str]:
    """Stages find `labnow` without an activated environment, and git looks at the current directory alone."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    dropped = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", *SAFE_PATH)  # The last would break the user's git hooks.
    inherited = {key: value for key, value in os.environ.items() if key not in dropped}
    # DVC runs stages through SHELL, which for a service account is nologin. Without it, DVC takes /bin/sh.
    inherited.pop("SHELL", None)
    return inherited | NO_TELEMETRY | {"PATH": path, "PYTHONIOENCODING": "utf-8"}


@contextmanager
def track_commands(directory: Path, marker_file: Path) -> Iterator[None]:
    """Each command in `directory` writes its identity to `marker_file`, which stays unless all of them succeed."""
    _MARKER_FILES[directory] = marker_file
    try:
        yield
    finally:
        del _MARKER_FILES[directory]


@contextmanager
def limit_commands(directory: Path, deadline: float) -> Iterator[None]:
    """Give every command in `directory` a deadline on the monotonic clock."""
    _DEADLINES[directory] = deadline
    try:
        yield
    finally:
        del _DEADLINES[directory]


def get_deadline(directory: Path) -> float:
    return _DEADLINES.get(directory, math.inf)


def kill_process_tree(pid: int, create_time: float) -> None:
    """Kill a process and its descendants. `create_time` tells it from a later process with the same `pid`."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for member in [process, *process.children(recursive=True)] if process.create_time() == create_time else []:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def run_command(
    directory: Path,
    name: str,
    command: list[str],
    on_line: Callable[[str], None] | None = None,
    deadline: float | None = None,
    timeout: float = math.inf,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Return the output, each line of which also goes to `on_line`.

    Parameters:
        deadline: On the monotonic clock. By default that of `limit_commands`, but at least `MIN_TIMEOUT` from now.
        timeout: In seconds. It applies if it ends before the deadline.
    """
    process = subprocess.Popen(
        command,
        bufsize=0,
        cwd=directory,
        env=build_environment() | dict(variables or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if on_line else subprocess.PIPE,
    )
    with supervise_command(directory, name, process, deadline, timeout) as deadline:
        output, errors = _read_output(process, on_line, deadline)
        check_exit_status(directory, name, process.returncode, errors or output)
    return output


@contextmanager
def supervise_command(
    directory: Path, name: str, process: subprocess.Popen[bytes], deadline: float | None, timeout: float = math.inf
) -> Iterator[float]:
    """Yield the deadline past which the block raises `TimeoutExpired`. If the block fails, `process` is killed."""
    start, marker_file = time.monotonic(), _MARKER_FILES.get(directory)
    deadline = deadline or max(get_deadline(directory), start + MIN_TIMEOUT)
    has_failed_before = bool(marker_file and marker_file.exists())
    identity = process.pid, psutil.Process(process.pid).create_time()
    try:
        if marker_file:
            marker_file.write_text(json.dumps(identity))
        yield min(deadline, start + timeout)
    except BaseException as error:
        kill_process_tree(*identity)
        with suppress(subprocess.TimeoutExpired):  # A process that waits for a dead network drive ignores the kill.
            process.wait(EXIT_TIMEOUT)
        if not isinstance(error, subprocess.TimeoutExpired):
            raise
        if start + timeout < deadline:
            raise TimeLimitError(f"{name} was stopped in {directory}: it had not ended after {timeout:g} s.") from None
        raise TimeLimitError(
            f"The night's time limit was reached, and {name} was stopped. "
            "If it was training, raise `nightly.time_limit`, or choose a lighter preset."
        ) from None
    if marker_file and not has_failed_before:
        marker_file.unlink()


def check_exit_status(directory: Path, name: str, status: int, output: str) -> None:
    if status:
        error_type = KilledError if status < 0 else ServiceError
        details = remove_url_credentials(output.strip())[-2000:] or f"exit status {status}"
        raise error_type(f"{name} failed in {directory}:\n{details}")


def _read_output(
    process: subprocess.Popen[bytes], on_line: Callable[[str], None] | None, deadline: float
) -> tuple[str, str]:
    """Wait for the process and not for its pipes, which a descendant can hold open long after it."""
    chunks: queue.Queue[tuple[int, bytes]] = queue.Queue()

    def read_pipe(index: int, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(2**16):
                chunks.put((index, chunk))
        chunks.put((index, b""))

    pipes = [pipe for pipe in (process.stdout, process.stderr) if pipe]
    for index, pipe in enumerate(pipes):
        threading.Thread(target=read_pipe, args=(index, pipe), daemon=True).start()
    contents, open_count, relayed_length, read_until = (bytearray(), bytearray()), len(pipes), 0, math.inf
    while open_count and time.monotonic() < read_until:
        if process.poll() is not None:
            read_until = min(read_until, time.monotonic() + EXIT_TIMEOUT)
        elif time.monotonic() >= deadline:
            break
        with suppress(queue.Empty):
            index, chunk = chunks.get(timeout=0.1)
            contents[index].extend(chunk)
            open_count -= not chunk
        if on_line and (length := contents[0].rfind(b"\n") + 1) > relayed_length:
            for line in contents[0][relayed_length:length].splitlines():
                on_line(line.decode(errors="replace").rstrip())
            relayed_length = length
    process.wait(None if math.isinf(deadline) else max(deadline - time.monotonic(), 0))
    output, errors = (content.decode(errors="replace").replace("\r\n", "\n") for content in contents)
    return output, errors
