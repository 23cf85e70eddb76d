"""The workspace's own Prefect server. Run as a module, this file is its process."""

import asyncio
import math
import os
import sqlite3
import sys
import threading
import time
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import uvicorn
from platformdirs import user_cache_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flows.adapters.files import write_atomically
from flows.adapters.helper_process import signal_ready
from flows.adapters.locks import has_shared_holders, hold_lock
from flows.adapters.prefect_server import PrefectServer
from flows.adapters.startup import configure_gc

FLUSH_DELAY = 0.3  # seconds for the last event to reach the recorder of task runs, which flushes at shutdown
RETRY_HINT_INTERVAL = 1.0  # seconds without a 503, after which the next one gets the hint


class QuickRetryMiddleware:
    """While SQLite writes, Prefect may answer 503, and its client then sleeps for two seconds.

    An isolated 503 gets a shorter Retry-After. Those that follow do not, since a client has only five more tries.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app, self.last_refusal = app, -math.inf

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_hint(message: Message) -> None:
            if message.get("status") == 503:
                if time.monotonic() - self.last_refusal > RETRY_HINT_INTERVAL:
                    message["headers"] = [*message["headers"], (b"retry-after", b"0.2")]
                self.last_refusal = time.monotonic()
            await send(message)

        await self.app(scope, receive, send_with_hint)


def _create_app(directory: Path) -> ASGIApp:
    from prefect.server.api import server

    from flows.adapters.run_import import RunImportMiddleware

    return QuickRetryMiddleware(RunImportMiddleware(server.create_app(), directory))


def _build_database(home: Path) -> None:
    """Prefect's migrations take five seconds, so their outcome is kept for this user's next workspace."""
    marker, installed = home / "built", version("prefect")
    if marker.exists():
        if marker.read_text() != installed or not (home / "prefect.db").exists():
            asyncio.run(_migrate_database())
            write_atomically(marker, installed)
        return
    for file in home.glob("prefect.db*"):  # An interrupted migration cannot be resumed.
        file.unlink()
    template = user_cache_path("labnow") / f"prefect-{installed}.db"
    if os.access(template, os.R_OK):
        write_atomically(home / "prefect.db", template.read_bytes())
    else:
        asyncio.run(_migrate_database())
        with closing(sqlite3.connect(home / "prefect.db")) as database, suppress(OSError):
            write_atomically(template, database.serialize())
    write_atomically(marker, installed)


async def _migrate_database() -> None:
    from prefect.server.database import provide_database_interface

    database = provide_database_interface()
    await database.create_db()
    await (await database.engine()).dispose()


def _run_server(server: PrefectServer, host: str) -> None:
    create_app = partial(_create_app, server.directory)
    config = uvicorn.Config(
        create_app, host, server.port, factory=True, log_level="warning", timeout_graceful_shutdown=3
    )
    web_server = uvicorn.Server(config)

    def stop_when_unused() -> None:
        while True:
            with hold_lock(server.directory, "server start"):
                if not has_shared_holders(server.clients_lock):
                    with suppress(FileNotFoundError):
                        age = time.time() - (server.directory / "last-event").stat().st_mtime
                        time.sleep(min(max(FLUSH_DELAY - age, 0), FLUSH_DELAY))
                    web_server.should_exit = True
                    threading.Event().wait()  # The lock keeps new clients out until this process has ended.
            time.sleep(0.1)

    with hold_lock(server.directory, "server"):
        signal_ready("It holds the lock now.", stop_when_unused)
        _build_database(server.settings_directory)
        web_server.run()


if __name__ == "__main__":
    configure_gc()
    _run_server(PrefectServer(Path(sys.argv[1])), sys.argv[2])
