"""One session with a server, and the services that labnow calls. It is never resumed: a new link gets a new one."""

import asyncio
import datetime
import itertools
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import unquote

from asyncua import Client, ua
from asyncua.common.ua_utils import data_type_to_variant_type

from flows.workspace.paths import Workspace
from labnow.opcua.security import configure_security
from pipeline.errors import LabnowError, ServiceError, describe_error
from pipeline.settings.opcua import ServerSettings

SESSION_TIMEOUT = 60_000  # milliseconds; servers allow few sessions, and keep that of a cut link for this long
MAX_BATCH_NODES = 1000  # in one request, if the server states no lower limit
SYNCHRONIZED_CLOCKS = 2.0  # seconds of difference that count as none, since servers update their time once a second
STATE_NODE, TIME_NODE = "i=2259", "i=2258"  # of Server/ServerStatus
LIMIT_NODES = {"read": "i=11705", "write": "i=11707", "history": "i=12165"}  # of Server/.../OperationLimits
DESCRIBED_ATTRIBUTES = (
    ua.AttributeIds.DataType,
    ua.AttributeIds.ValueRank,
    ua.AttributeIds.UserAccessLevel,
    ua.AttributeIds.Value,
)
LOGIN_CODES = ("BadUserAccessDenied", "BadIdentityTokenRejected", "BadIdentityTokenInvalid")
ADVICE = {
    **dict.fromkeys(LOGIN_CODES, "Check `user` and the password."),
    **dict.fromkeys(
        ("BadSecurityChecksFailed", "BadCertificateUntrusted"),
        "Have it trust labnow's certificate, which `labnow opcua certificates` shows.",
    ),
    "BadSecurityPolicyRejected": "Check `security`.",
}


@dataclass(frozen=True)
class Variable:
    variant_type: ua.VariantType  # `Variant` if it takes several types and holds no value
    is_array: bool
    access_level: int
    value: ua.DataValue

    def allows(self, access: ua.AccessLevel) -> bool:
        return bool(self.access_level >> access & 1)


@dataclass(frozen=True)
class Sample:
    """The values of one read."""

    values: dict[str, ua.DataValue]  # by node
    server_time: float  # in seconds since 1970, like all times here


class Session:
    """Nodes are given as in the settings. `failure` is set when the link is lost, or the server is not running."""

    def __init__(self, client: Client) -> None:
        self.client, self.opened_at, self.clock_offset = client, time.time(), 0.0
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._node_ids: dict[str, ua.NodeId] = {}
        self._batch_sizes = dict.fromkeys(LIMIT_NODES, MAX_BATCH_NODES)

    async def set_failure(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    async def read_limits(self) -> None:
        values = (await self.read_values(list(LIMIT_NODES.values()))).values
        for service, node in LIMIT_NODES.items():
            self._batch_sizes[service] = min(values[node].to_python() or MAX_BATCH_NODES, MAX_BATCH_NODES)

    async def resolve_nodes(self, nodes: Sequence[str]) -> list[ua.NodeId]:
        """A node of an unknown namespace gets the null id, which the server then reports as unknown."""
        unknown = [node for node in nodes if node not in self._node_ids]
        uris = await self.client.get_namespace_array() if any(node.startswith("nsu=") for node in unknown) else []
        for node in unknown:
            namespace, _, identifier = node.partition(";")
            if not namespace.startswith("nsu="):
                self._node_ids[node] = ua.NodeId.from_string(node)
            elif (uri := unquote(namespace.removeprefix("nsu="))) in uris:
                self._node_ids[node] = ua.NodeId.from_string(f"ns={uris.index(uri)};{identifier}")
        return [self._node_ids.get(node) or ua.NodeId() for node in nodes]

    async def read_values(self, nodes: Iterable[str]) -> Sample:
        """Raise `ServiceError` unless the server is running, since it may then hand out initial or cached values."""
        nodes = list(dict.fromkeys([STATE_NODE, TIME_NODE, *nodes]))
        values = dict(zip(nodes, await self._read_attributes(nodes, [ua.AttributeIds.Value]), strict=True))
        if state := values[STATE_NODE].to_python():
            raise ServiceError(f"The OPC UA server {self.client.server_url.geturl()} is {ua.ServerState(state).name}.")
        now, server_time = time.time(), values[TIME_NODE].to_python()
        offset = server_time.timestamp() - now if isinstance(server_time, datetime.datetime) else 0.0
        self.clock_offset = offset if abs(offset) > SYNCHRONIZED_CLOCKS else 0.0
        return Sample(values, now + self.clock_offset)

    async def describe_variables(self, nodes: Sequence[str]) -> dict[str, Variable | str]:
        """For a node that is no variable, the value is the cause."""
        attributes = await self._read_attributes(nodes, DESCRIBED_ATTRIBUTES)
        groups = itertools.batched(attributes, len(DESCRIBED_ATTRIBUTES), strict=True)
        variables: dict[str, Variable | str] = {}
        for node, (data_type, rank, access, value) in zip(nodes, groups, strict=True):
            if not is_good(data_type):
                code = get_status_name(data_type)
                variables[node] = "is no variable" if code == "BadAttributeIdInvalid" else f"cannot be found ({code})"
                continue
            variant_type = await data_type_to_variant_type(self.client.get_node(data_type.to_python()))
            if variant_type == ua.VariantType.Variant and value.Value and value.to_python() is not None:
                variant_type = value.Value.VariantType
            is_array = (rank.to_python() or 0) > 0 or isinstance(value.to_python(), list)
            variables[node] = Variable(variant_type, is_array, access.to_python() or 0, value)
        return variables

    async def write_values(self, values: dict[str, ua.DataValue]) -> dict[str, str]:
        """Return the name of the status code for each node that the server refused."""
        pairs, codes = zip(await self.resolve_nodes(list(values)), values.values(), strict=True), list[int]()
        for batch in itertools.batched(pairs, self._batch_sizes["write"], strict=False):
            items = [ua.WriteValue(NodeId=node, AttributeId=ua.AttributeIds.Value, Value=each) for node, each in batch]
            try:
                results = await self.client.uaclient.write(ua.WriteParameters(NodesToWrite=items))
                codes += [result.value for result in results]
            except (ua.uaerrors.BadWriteNotSupported, ua.uaerrors.BadUserAccessDenied) as error:  # of the request
                codes += [error.code] * len(batch)
        statuses = dict(zip(values, map(ua.StatusCode, codes), strict=True))
        return {node: status.name for node, status in statuses.items() if not status.is_good()}

    async def read_history(self, nodes: Sequence[str], start: float, end: float) -> dict[str, list[ua.DataValue]]:
        """Return the raw values with their bounds, for those of `nodes` that have a history."""
        details = ua.ReadRawModifiedDetails(
            IsReadModified=False, StartTime=to_datetime(start), EndTime=to_datetime(end), ReturnBounds=True
        )
        node_ids = dict(zip(nodes, await self.resolve_nodes(nodes), strict=True))
        history: dict[str, list[ua.DataValue]] = {}
        for batch in itertools.batched(nodes, self._batch_sizes["history"], strict=False):
            continuations: dict[str, bytes | None] = dict.fromkeys(batch)
            while continuations:
                items = [
                    ua.HistoryReadValueId(NodeId=node_ids[node], ContinuationPoint=point)
                    for node, point in continuations.items()
                ]
                parameters = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, False, items)
                results = dict(zip(continuations, await self.client.uaclient.history_read(parameters), strict=True))
                for node, result in results.items():
                    if not result.StatusCode.is_bad():
                        history.setdefault(node, []).extend(getattr(result.HistoryData, "DataValues", None) or [])
                continuations = {
                    node: each.ContinuationPoint for node, each in results.items() if each.ContinuationPoint
                }
        return history

    async def _read_attributes(self, nodes: Sequence[str], attributes: Sequence[int]) -> list[ua.DataValue]:
        pairs, values = itertools.product(await self.resolve_nodes(nodes), attributes), list[ua.DataValue]()
        for batch in itertools.batched(pairs, self._batch_sizes["read"], strict=False):
            items = [ua.ReadValueId(NodeId=node, AttributeId=attribute) for node, attribute in batch]
            values += await self.client.uaclient.read(ua.ReadParameters(NodesToRead=items))
        return values


@asynccontextmanager
async def open_session(workspace: Workspace, server: ServerSettings) -> AsyncIterator[Session]:
    client = Client(server.url, server.timeout)
    client.name = client.description = "labnow"
    client.session_timeout, client.application_uri = SESSION_TIMEOUT, "urn:labnow:client"
    await configure_security(client, workspace, server)
    session = Session(client)
    client.connection_lost_callback = session.set_failure
    try:
        await client.connect()
        await session.read_limits()
        session.opened_at = time.time()
        yield session
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(client.disconnect(), server.timeout)
        client.disconnect_socket()


def describe_failure(server: ServerSettings, error: Exception) -> str:
    if isinstance(error, LabnowError):
        return str(error)
    if isinstance(error, ua.UaStatusCodeError):
        code = ua.StatusCode(error.code).name
        return f"The OPC UA server {server.url} responds with {code}. {ADVICE.get(code, '')}".strip()
    if isinstance(error, TimeoutError) or isinstance(error.__cause__, TimeoutError):
        return f"The OPC UA server {server.url} did not respond within {server.timeout:g} s."
    if isinstance(error, ConnectionError):
        return f"The OPC UA server {server.url} refused or closed the connection."
    cause = str(error) if isinstance(error, ua.UaError) else describe_error(error)
    return f"The link to the OPC UA server {server.url} failed: {cause}"


def is_good(value: ua.DataValue) -> bool:
    return value.StatusCode is None or value.StatusCode.is_good()


def get_status_name(value: ua.DataValue) -> str:
    return value.StatusCode.name if value.StatusCode is not None else "Good"


def to_datetime(seconds: float) -> ua.DateTime:
    return ua.DateTime.fromtimestamp(seconds, datetime.UTC)
