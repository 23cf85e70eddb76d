"""What the tests of the OPC UA client share."""

import asyncio
import datetime
import threading
from contextlib import contextmanager

from asyncua import ua

from flows.workspace.paths import Workspace
from flows.workspace.settings import dump_yaml, parse_yaml, write_params
from helpers import find_unused_port, wait_until
from labnow.live.service import SensorService
from labnow.opcua.bridge import OpcUaBridge
from labnow.opcua.local_server import LocalServer, format_node_id

TAGS = ["flow", "temperature", "pressure", "other 1", "other 2"]
FIRST_ROW = 1200  # of the test plant, after those that the `site` was trained on
OUTPUTS = {
    "prediction": 0.0,
    "lower": ua.Variant(0.0, ua.VariantType.Float),
    "control_value": 0.0,
    "status": "",
    "status_code": ua.Variant(-1, ua.VariantType.Int16),
    "reason": "",
    "stale": False,
    "heartbeat": ua.Variant(0, ua.VariantType.UInt16),
}


def create_server(identity=None):
    inputs = dict.fromkeys(TAGS, 100.0) | {"time": datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC), "text": "x"}
    return LocalServer(find_unused_port(), inputs, OUTPUTS | {"spare": 0.0}, identity)


def build_block(url, **settings):
    """`timeout` is long, so that a busy machine does not count as a lost link."""
    nodes = {"read": {tag: format_node_id(tag) for tag in TAGS}, "write": {key: format_node_id(key) for key in OUTPUTS}}
    return {"url": url, "security": "none", "interval": "0.2s", "timeout": "60s"} | nodes | settings


def set_sensor_settings(root, sensor="quality", **settings):
    workspace = Workspace(root)
    document = parse_yaml(workspace.params_file.read_bytes(), "params.yaml")
    document["sensors"][sensor].update(settings)
    write_params(workspace, dump_yaml(document).encode())


@contextmanager
def run_bridge(root, service=None):
    """Yield the service. No thread polls its files, so a test calls `refresh_sensors`."""
    service, stop = service or SensorService(Workspace(root)), threading.Event()
    thread = OpcUaBridge(service).start_thread(stop)
    try:
        yield service
        assert not service.tasks.list_failures()
    finally:
        stop.set()
        thread.join()


def read_outputs(server):
    """By name, the content and the name of the status code."""
    return {name: (value.to_python(), value.StatusCode.name) for name, value in server.get_values().items()}


def wait_for_outputs(server, condition):
    return wait_until(lambda: condition(outputs := read_outputs(server)) and outputs, interval=0.02)


def wait_for_heartbeats(server):
    first = read_outputs(server)["heartbeat"][0]
    return wait_for_outputs(server, lambda outputs: outputs["heartbeat"][0] >= first + 2)


def wait_for_problem(service, text, topic="opcua"):
    wait_until(lambda: text in service.list_problems().get(("quality", topic), ""), interval=0.05)


class TcpProxy:
    """While `is_cut`, it drops all bytes and closes nothing, as a pulled cable does."""

    def __init__(self, server):
        self.is_cut, self._target_port = False, int(server.url.rpartition(":")[2])
        self._listener = server.run_coroutine(asyncio.start_server(self._relay_connection, "127.0.0.1", 0))
        self.url = f"opc.tcp://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"

    async def close(self):
        self._listener.close()
        self._listener.abort_clients()

    async def _relay_connection(self, client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
        directions = self._copy_bytes(client_reader, server_writer), self._copy_bytes(server_reader, client_writer)
        await asyncio.gather(*directions, return_exceptions=True)

    async def _copy_bytes(self, reader, writer):
        try:
            while data := await reader.read(2**16):
                if not self.is_cut:
                    writer.write(data)
        finally:
            writer.close()
