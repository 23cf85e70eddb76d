"""An OPC UA server on this machine, for the demo, the tests and the benchmarks."""

import asyncio
import datetime
import threading
from collections.abc import Coroutine, Mapping
from typing import Any, Self

from asyncua import Server, ua

from flows.adapters.prefect_server import LOOPBACK
from labnow.opcua.certificates import Identity

NAMESPACE = "urn:labnow:plant"
START_TIMEOUT = 120.0  # seconds; building the standard address space takes a few


def format_node_id(name: str) -> str:
    return f"ns=2;s={name}"


class LocalServer:
    """It runs in a thread of its own. Variables are given by name, with their first value.

    Parameters:
        outputs: The variables that clients may write.
        identity: With one, the server offers only an endpoint that signs and encrypts; without, only a plain one.
    """

    def __init__(
        self, port: int, inputs: Mapping[str, Any], outputs: Mapping[str, Any], identity: Identity | None = None
    ) -> None:
        self.url, self.inputs, self.outputs = f"opc.tcp://{LOOPBACK}:{port}", inputs, outputs
        self.identity, self.server, self._loop = identity, Server(), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="opcua server", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self.run_coroutine(self._start_server())
        return self

    def __exit__(self, *_: object) -> None:
        self.run_coroutine(self.server.stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(START_TIMEOUT)

    def set_values(self, values: Mapping[str, Any]) -> None:
        """A value that is no `DataValue` gets the quality Good and the present time. No read sees half of them."""

        async def write_values() -> None:
            now = ua.DateTime.now(datetime.UTC)
            for name, value in values.items():
                value = (
                    value
                    if isinstance(value, ua.DataValue)
                    else ua.DataValue(ua.Variant.from_python(value), SourceTimestamp=now)
                )
                await self.server.write_attribute_value(ua.NodeId.from_string(format_node_id(name)), value)

        self.run_coroutine(write_values())

    def get_values(self) -> dict[str, ua.DataValue]:
        """Those of the outputs, all from one moment."""

        async def read_values() -> dict[str, ua.DataValue]:
            node_ids = {name: ua.NodeId.from_string(format_node_id(name)) for name in self.outputs}
            return {name: self.server.read_attribute_value(node_id) for name, node_id in node_ids.items()}

        return self.run_coroutine(read_values())

    async def _start_server(self) -> None:
        server = self.server
        await server.init()
        server.set_endpoint(self.url)
        server.set_server_name("labnow's simulated plant")
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        if self.identity:
            await server.set_application_uri(self.identity.read_application_uri())
            await server.load_certificate(self.identity.certificate_file)
            await server.load_private_key(self.identity.key_file)
            server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        index = await server.register_namespace(NAMESPACE)
        for title, variables in (("Inputs", self.inputs), ("Outputs", self.outputs)):
            parent_node = await server.nodes.objects.add_folder(index, title)
            for name, value in variables.items():
                node_id = ua.NodeId.from_string(format_node_id(name))
                variant = value if isinstance(value, ua.Variant) else ua.Variant.from_python(value)
                variable = await parent_node.add_variable_with_id(node_id, ua.QualifiedName(name, index), variant)
                await variable.set_writable(variables is self.outputs)
        await server.start()
