"""Keep a session open with one server."""

import asyncio
import time

from asyncua import ua

from flows.workspace.paths import Workspace
from labnow.opcua.session import LOGIN_CODES, Session, describe_failure, open_session
from pipeline.settings.opcua import ServerSettings

RETRY_DELAY = 1.0  # seconds
REFUSED_LOGIN_DELAY = 60.0  # seconds; quick attempts with a wrong password would lock the account


class Link:
    """`session` is None, and `failure` says why, from the first sign of trouble until a new session is open."""

    def __init__(self, workspace: Workspace, server: ServerSettings) -> None:
        self.workspace, self.server, self.failed_since = workspace, server, time.monotonic()
        self.failure = f"The link to the OPC UA server {server.url} is not open yet."
        self._session: Session | None = None

    @property
    def session(self) -> Session | None:
        return None if not self._session or self._session.failure.done() else self._session

    async def run_forever(self) -> None:
        while True:
            delay = RETRY_DELAY
            try:
                async with open_session(self.workspace, self.server) as self._session:
                    error = await asyncio.shield(self._session.failure)
                    self.failure, self.failed_since = describe_failure(self.server, error), time.monotonic()
            except Exception as error:
                self.failure = describe_failure(self.server, error)
                if isinstance(error, ua.UaStatusCodeError) and ua.StatusCode(error.code).name in LOGIN_CODES:
                    delay = REFUSED_LOGIN_DELAY if self.server.user else RETRY_DELAY
            finally:
                self._session = None
            await asyncio.sleep(delay)
