"""`up`."""

import os
import signal
import ssl
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import uvicorn

from flows.adapters.console import log_progress
from flows.adapters.locks import hold_lock, is_locked
from flows.adapters.prefect_server import LOOPBACK, URL_VARIABLE, find_free_port, get_external_url
from flows.adapters.webhook import ALL_SENSORS
from flows.workspace.paths import open_workspace
from labnow.live.api import create_app
from labnow.live.service import SensorService
from labnow.live.supervisor import supervise_schedule
from labnow.opcua.bridge import OpcUaBridge
from pipeline.errors import InputError

PREFECT_PORT = 4200


def run_up(options: Namespace, play: Callable[[SensorService, threading.Event], None] | None = None) -> None:
    workspace = open_workspace(options.workspace)
    check_tls_files(options.tls_cert, options.tls_key)
    if is_locked(workspace.local_directory, "up"):
        raise InputError(f"`labnow up` is already running for {workspace.root}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.setswitchinterval(2e-4)  # A chart that is being drawn must not keep a prediction waiting.
    with suppress(KeyboardInterrupt), hold_lock(workspace.local_directory, "up"):
        port, prefect_port = find_free_port(options.host, options.port), _choose_prefect_port(options)
        log_progress("Loading the sensors.")
        service, stop = SensorService(workspace), threading.Event()
        environment_password = os.environ.get("LABNOW_PASSWORD", "").strip()
        app = create_app(service, environment_password or workspace.password)
        supervisor = threading.Thread(
            target=supervise_schedule,
            args=(workspace, options.prefect_host, prefect_port, lambda: service.params.nightly.schedule, stop),
            kwargs={"report_problem": partial(service.report_problem, ALL_SENSORS, "schedule")},
        )
        file = workspace.local_directory / "password"
        source = "LABNOW_PASSWORD" if environment_password else file
        scheme = "https" if options.tls_cert else "http"
        print(f"Pages and API: {scheme}://{_to_client_host(options.host)}:{port}  (password: {source})")
        own_ui = f"http://{_to_client_host(options.prefect_host)}:{prefect_port}  (labnow:PASSWORD, from {file})"
        print("Prefect UI:", f"that of {URL_VARIABLE}" if get_external_url() else own_ui, flush=True)
        bridge = OpcUaBridge(service).start_thread(stop)
        try:
            supervisor.start()
            service.start_threads(stop)
            if play:
                threading.Thread(target=play, args=(service, stop), daemon=True).start()
            uvicorn.run(
                app,
                host=options.host,
                port=port,
                log_level="warning",
                timeout_graceful_shutdown=5,
                ssl_certfile=options.tls_cert,
                ssl_keyfile=options.tls_key,
            )
        finally:
            stop.set()
            bridge.join()
            supervisor.join()


def check_tls_files(certificate: Path | None, key: Path | None) -> None:
    """Fail before the sensors load, and in plain words."""
    if not (certificate and key):
        if certificate or key:
            raise InputError("Give both --tls-cert and --tls-key, or neither.")
        return

    def refuse_password() -> str:
        raise InputError(f"{key} is protected by a password. Give a key without one, which only `up` may read.")

    for file in (certificate, key):
        file.open("rb").close()  # The error of `ssl` would not name the file.
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, refuse_password)
    except ssl.SSLError:
        raise InputError(f"{certificate} and {key} must be a certificate and its private key, in PEM format.") from None


def _choose_prefect_port(options: Namespace) -> int:
    """Unless one is asked for, any will do when the usual one is taken."""
    with suppress(*(() if options.prefect_port else (InputError,))):
        if options.prefect_port or options.port != PREFECT_PORT:
            return find_free_port(options.prefect_host, options.prefect_port or PREFECT_PORT)
    return find_free_port(options.prefect_host, 0)


def _to_client_host(host: str) -> str:
    """As in a URL."""
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"[{host}]" if ":" in host else host
