"""One process runs all the DVC commands of a run, since each would spend most of a second on the same imports.

Run as a module, this file is that process. It reads one JSON request per line, and ends when its input closes.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from flows.adapters.helper_process import detach_standard_input, stop_helper
from flows.adapters.processes import build_environment, check_exit_status, supervise_command
from flows.adapters.startup import configure_gc, import_modules

STATUS_PREFIX = "\0exit status "  # of the line that ends a command's output
POLL_INTERVAL = 0.1  # seconds
DVC_IMPORTS = ("dvc.cli.parser", "dvc.repo", "dvc.repo.index", "dvc.scm", "dvc.stage.cache", "networkx")


class DvcHost:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.process: subprocess.Popen[bytes] | None = None
        self.lines: queue.Queue[bytes] = queue.Queue()

    def start_process(self) -> subprocess.Popen[bytes]:
        """It does not wait, so that an early call lets DVC's imports run beside the caller's work."""
        if self.process is None or self.process.poll() is not None:
            self.stop_process()
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            self.process = subprocess.Popen(
                command, cwd=self.root, env=build_environment(), stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
            )
            self.lines = queue.Queue()
            threading.Thread(target=_read_lines, args=(self.process.stdout, self.lines), daemon=True).start()
        return self.process

    def stop_process(self) -> None:
        if process := self.process:
            self.process = None
            with suppress(OSError):  # A request may be left in the pipe of a process that has died.
                stop_helper(process)

    def run_command(
        self, arguments: Sequence[str], on_line: Callable[[str], None] | None = None, deadline: float | None = None
    ) -> str:
        """Return the standard output and error of `dvc *arguments`. The parameters are as for `run_command`."""
        process, name, output = self.start_process(), f"`dvc {arguments[0]}`", list[str]()
        assert process.stdin
        try:
            with supervise_command(self.root, name, process, deadline) as deadline:
                with suppress(OSError):  # Its output and exit status then give the cause.
                    process.stdin.write(json.dumps([arguments, build_environment()]).encode() + b"\n")
                    process.stdin.flush()
                while not (line := self._read_line(process, deadline)).startswith(STATUS_PREFIX):
                    output.append(line)
                    if on_line:
                        on_line(line)
                check_exit_status(self.root, name, int(line.removeprefix(STATUS_PREFIX)), "\n".join(output))
        except BaseException:
            self.stop_process()  # The next command must not inherit the cause.
            raise
        return "\n".join(output)

    def _read_line(self, process: subprocess.Popen[bytes], deadline: float) -> str:
        while time.monotonic() < deadline:
            try:
                return self.lines.get(timeout=POLL_INTERVAL).decode(errors="replace").rstrip()
            except queue.Empty:
                if process.poll() is not None:  # A descendant can hold the pipe open, so its end is no signal.
                    return f"{STATUS_PREFIX}{process.returncode or 1}"
        raise subprocess.TimeoutExpired(process.args, 0)


def _read_lines(pipe: IO[bytes], lines: queue.Queue[bytes]) -> None:
    with pipe:
        for line in pipe:
            lines.put(line)


def _read_requests(descriptor: int, requests: queue.Queue[bytes]) -> None:
    """If the parent is killed during a command, its stage ends too, and the next run repairs DVC's files."""
    _read_lines(os.fdopen(descriptor, "rb"), requests)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(0)


def _serve_commands() -> None:
    requests: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_read_requests, args=(detach_standard_input(), requests), daemon=True).start()
    from dvc.cli import main

    from flows.adapters.dvc_yaml import install_yaml_cache

    install_yaml_cache()
    import_modules(DVC_IMPORTS)
    while True:
        arguments, environment = json.loads(requests.get())
        os.environ.clear()
        os.environ.update(environment)
        status = main(arguments)
        sys.stderr.flush()
        print(f"\n{STATUS_PREFIX}{status or 0}", flush=True)


if __name__ == "__main__":
    configure_gc()
    _serve_commands()
