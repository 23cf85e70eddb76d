"""Connect to the user's existing Prefect server or to the workspace's own, which is joined or else started."""

import importlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flows.adapters.files import read_secret, write_atomically
from flows.adapters.helper_process import start_helper, stop_helper
from flows.adapters.locks import has_shared_holders, hold_lock, hold_shared_lock, is_locked
from flows.adapters.startup import NO_TELEMETRY
from pipeline.errors import InputError, ServiceError

if TYPE_CHECKING:
    import httpx

LOOPBACK = "127.0.0.1"
START_TIMEOUT = 180  # seconds; a first start builds the database
URL_VARIABLE = "LABNOW_PREFECT_URL"
CLIENT_SETTINGS = {"CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false", "LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
SERVER_SETTINGS = {
    "DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",  # relative, since a URL cannot hold every path
    "ANALYTICS_ENABLED": "false",
    "UI_API_URL": "/api",
    "UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "REGISTER_BLOCKS_ON_START": "false",
    "MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",  # Its check imports every Prefect collection, and so Dask.
    "DATABASE_MIGRATE_ON_START": "false",  # prefect_app migrates, and only after an upgrade.
    "SERVICES_DB_VACUUM_ENABLED": "events,flow_runs,orphans",
    "SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",  # One at a time, a task costs 40 ms.
    "SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
    # Prefect rounds this down to whole seconds, and at zero it spins.
    "SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
}
# These poll the database for scheduled, paused and cancelled runs and for workers, which exist only under `up`.
POLLING_SERVICES = (
    "SCHEDULER TRIGGERS LATE_RUNS CANCELLATION_CLEANUP PAUSE_EXPIRATIONS FOREMAN REPOSSESSOR CLEANUP_RECONCILER"
)


def get_external_url() -> str | None:
    return os.environ.get(URL_VARIABLE) or None


def to_service_error(error: httpx.HTTPError) -> ServiceError:
    response = getattr(error, "response", None)
    cause = type(error).__name__ if response is None else f"status {response.status_code}"
    if get_external_url():
        return ServiceError(
            f"The Prefect server in {URL_VARIABLE} failed ({cause}). Check that address, which ends in /api, and "
            "PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
        )
    return ServiceError(f"The Prefect server failed ({cause}). Is the disk full? See .labnow/server.log.")


@dataclass(frozen=True)
class PrefectServer:
    """`directory` holds the password, the locks, the port, the log and Prefect's home."""

    directory: Path
    retention_days: int = 60

    @property
    def port(self) -> int:
        return int((self.directory / "server.port").read_text())

    @property
    def clients_lock(self) -> Path:
        """Held by each process that has joined the server."""
        return self.directory / "server-clients.lock"

    @property
    def settings_directory(self) -> Path:
        """Prefect reads `.env`, `prefect.toml` and `pyproject.toml` from the current directory, so it starts here.

        The user's files apply only to the user's own server.
        """
        if get_external_url():
            return Path.cwd()
        (home := self.directory / "prefect").mkdir(exist_ok=True)
        return home

    @contextmanager
    def open_connection(self, port: int = 0, host: str = LOOPBACK) -> Iterator[subprocess.Popen[bytes] | None]:
        """Must come before Prefect is imported. It does not wait, so that the caller can get on with its imports.

        With a `port`, the server also serves the UI. It yields the process, if it had to start one.
        """
        if url := get_external_url():
            _export_settings({"API_URL": url})
            yield None
            return
        process = None
        with ExitStack() as stack:
            while True:
                with hold_lock(self.directory, "server start"):
                    if not is_locked(self.directory, "server"):
                        process = self._start_process(host, port)
                        # The server stays for as long as another command uses it.
                        stack.callback(lambda own: stop_helper(own, not has_shared_holders(self.clients_lock)), process)
                        break
                    if not port:
                        self._configure_client()
                        stack.enter_context(hold_shared_lock(self.clients_lock))
                        break
                with hold_lock(self.directory, "server"):
                    pass  # The running one has no UI, so wait for its end. Others may join it meanwhile.
            yield process

    def is_running(self) -> bool:
        return bool(get_external_url()) or is_locked(self.directory, "server")

    def import_client(self) -> None:
        """Prefect reads its settings on import. The caller has a connection open."""
        with chdir(self.settings_directory):
            importlib.import_module("prefect.context")

    def wait_until_ready(self) -> None:
        if get_external_url():
            return
        deadline = time.monotonic() + START_TIMEOUT
        while time.monotonic() < deadline and is_locked(self.directory, "server"):
            try:
                return socket.create_connection((LOOPBACK, self.port), 1).close()
            except OSError:
                time.sleep(0.05)
        raise ServiceError(f"The Prefect server did not start. See {self.directory / 'server.log'}.")

    def _configure_client(self) -> None:
        """The user's own Prefect variables and profiles do not apply."""
        for key in [key for key in os.environ if key.upper().startswith("PREFECT_")]:
            del os.environ[key]
        home, credentials = self.settings_directory, f"labnow:{read_secret(self.directory / 'password')}"
        paths = {"HOME": str(home), "PROFILES_PATH": str(home / "profiles.toml")}
        _export_settings(paths | {"API_URL": f"http://{LOOPBACK}:{self.port}/api", "API_AUTH_STRING": credentials})
        bypassed = os.environ.get("no_proxy", os.environ.get("NO_PROXY"))
        os.environ["no_proxy"] = ",".join(filter(None, [bypassed, LOOPBACK]))

    def _start_process(self, host: str, port: int) -> subprocess.Popen[bytes]:
        write_atomically(self.directory / "server.port", str(find_free_port(host, port)))
        self._configure_client()
        # Without `up`, nothing serves the schedule, and its runs would only pile up.
        switches = {f"SERVICES_{name}_ENABLED": bool(port) for name in POLLING_SERVICES.split()}
        settings = {
            "UI_ENABLED": bool(port),
            "API_AUTH_STRING": os.environ["PREFECT_API_AUTH_STRING"],
            "CORS_ALLOWED_ORIGINS": f"http://{LOOPBACK}:{self.port}",
            "UI_STATIC_DIRECTORY": self.settings_directory / "ui",
            "SERVICES_DB_VACUUM_RETENTION_PERIOD": f"P{self.retention_days}D",
        }
        variables = {
            f"PREFECT_SERVER_{key}": str(value) for key, value in (SERVER_SETTINGS | switches | settings).items()
        }
        arguments, log_file = [self.directory, host], self.directory / "server.log"
        return start_helper("flows.adapters.prefect_app", arguments, log_file, variables, self.settings_directory)[0]


def _export_settings(settings: dict[str, str]) -> None:
    os.environ.update(NO_TELEMETRY | {f"PREFECT_{key}": value for key, value in (CLIENT_SETTINGS | settings).items()})


def find_free_port(host: str, port: int) -> int:
    """Check that `port` is free or, for 0, choose one."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error}). Choose another port.") from error
