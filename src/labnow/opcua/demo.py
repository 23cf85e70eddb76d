"""Play a simulated plant through a local OPC UA server, for `labnow demo --live --opcua`."""

import datetime
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from asyncua import ua

from flows.adapters.prefect_server import LOOPBACK, find_free_port
from flows.workspace.paths import Workspace
from flows.workspace.settings import dump_yaml, parse_yaml, write_params
from labnow.live.player import play_example
from labnow.live.service import SensorService
from labnow.opcua.local_server import LocalServer, format_node_id
from pipeline.simulate.examples import Example

INTERVAL = "0.5s"  # between rows of the simulated plant
POLL_INTERVAL = 0.05  # seconds
OUTPUTS = dict.fromkeys(("prediction", "lower", "upper", "control_value"), 0.0) | {
    "status": "",
    "reason": "",
    "status_code": ua.Variant(0, ua.VariantType.Int16),
    "heartbeat": ua.Variant(0, ua.VariantType.Int16),
}


@contextmanager
def connect_demo_server(
    workspace: Workspace, example: Example, port: int
) -> Iterator[Callable[[SensorService, threading.Event], None]]:
    """Run the server, and have params.yaml name it meanwhile. Yields the function that plays the plant."""
    inputs = _to_values(example.process.iloc[0]) | {"time": datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)}
    outputs = {f"{example.name}.{field}": value for field, value in OUTPUTS.items()}
    with LocalServer(find_free_port(LOOPBACK, port), inputs, outputs) as server:

        def play_plant(service: SensorService, stop: threading.Event) -> None:
            def send_row(row: pd.Series) -> None:
                server.set_values(values := _to_values(row))
                timestamp = values["time"].timestamp()
                while service.sensors[example.name].timeline.newest < timestamp and not stop.wait(POLL_INTERVAL):
                    pass

            play_example(service, example, stop, send_row)

        block = {"url": server.url, "security": "none", "interval": INTERVAL, "clock": format_node_id("time")}
        read = {name: format_node_id(name) for name in inputs if name != "time"}
        write = {field: format_node_id(f"{example.name}.{field}") for field in OUTPUTS}
        set_opcua_block(workspace, example.name, block | {"read": read, "write": write})
        print(f"OPC UA server: {server.url}")
        try:
            yield play_plant
        finally:
            set_opcua_block(workspace, example.name, None)


def set_opcua_block(workspace: Workspace, sensor: str, block: dict[str, Any] | None) -> None:
    document = parse_yaml(workspace.params_file.read_bytes(), "params.yaml")
    if document["sensors"][sensor].get("opcua") != block:
        document["sensors"][sensor]["opcua"] = block
        write_params(workspace, dump_yaml(document).encode())


def _to_values(row: pd.Series) -> dict[str, Any]:
    values = {str(name): value if isinstance(value, str) else float(value) for name, value in row.drop("time").items()}
    return values | {"time": row["time"].tz_localize("UTC").to_pydatetime()}
