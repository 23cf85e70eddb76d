"""Browse a server, and check a sensor's nodes. Neither writes."""

import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from asyncua import ua

from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from labnow.opcua.inputs import TagRule
from labnow.opcua.outputs import (
    FIELD_TYPES,
    FLOAT_TYPES,
    HEARTBEAT,
    INTEGER_RANGES,
    NUMBER_FIELDS,
    TEXT_TYPES,
    find_variant_type,
)
from labnow.opcua.plan import list_label_names, list_readable_names
from labnow.opcua.session import Session, Variable, get_status_name, open_session
from pipeline.data.clock import format_timestamp, get_current_time
from pipeline.durations import format_duration, parse_duration
from pipeline.errors import InputError
from pipeline.settings import PrepareSettings
from pipeline.settings.opcua import OpcUaSettings

OBJECTS_NODE, SERVER_NODE = "i=85", "i=2253"
NUMBER_TYPES = (*FLOAT_TYPES, *INTEGER_RANGES, ua.VariantType.Boolean, ua.VariantType.Variant)
ACCESS_NAMES = {
    ua.AccessLevel.CurrentRead: "read",
    ua.AccessLevel.CurrentWrite: "write",
    ua.AccessLevel.HistoryRead: "history",
}


@dataclass
class NodeListing:
    """The last four fields are empty unless it is a variable."""

    depth: int
    name: str
    node: str
    type: str = ""
    access: str = ""
    value: str = ""
    quality: str = ""


@dataclass
class NodeCheck:
    key: str  # in the `opcua` block
    node: str
    result: Literal["ok", "warning", "error"]
    detail: str


async def browse_nodes(
    session: Session, start: str, max_depth: int, depth: int = 0, visited: set[str] | None = None
) -> AsyncIterator[NodeListing]:
    """Depth first. It lists the server's own diagnostics without descending into them."""
    visited = {SERVER_NODE} if visited is None else visited
    parent = session.client.get_node((await session.resolve_nodes([start]))[0])
    children = {child.NodeId.to_string(): child for child in await parent.get_children_descriptions()}
    nodes = [
        node for node, child in children.items() if child.NodeClass == ua.NodeClass.Variable and "svr=" not in node
    ]
    variables = await session.describe_variables(nodes)
    for node, child in children.items():
        listing = NodeListing(depth, child.DisplayName.Text or child.BrowseName.Name or "", node)
        if isinstance(variable := variables.get(node), Variable):
            listing.type, listing.quality = _format_type(variable), get_status_name(variable.value)
            listing.access = "+".join(name for access, name in ACCESS_NAMES.items() if variable.allows(access))
            listing.value = f"{variable.value.to_python()!s:.60}"
        yield listing
        if depth + 1 < max_depth and node not in visited and not node.startswith("svr="):
            visited.add(node)
            async for descendant in browse_nodes(session, node, max_depth, depth + 1, visited):
                yield descendant


async def check_block(workspace: Workspace, sensor: str) -> list[NodeCheck]:
    """Check a sensor's `opcua` block against its server and its other settings."""
    sharing = load_params(workspace).select_sharing(sensor)
    block, prepare = sharing[sensor].opcua, sharing[sensor].prepare
    assert block
    absent = {"for_time": not prepare.ahead, "p_below": sharing[sensor].limits.low is None}
    absent["p_above"] = sharing[sensor].limits.high is None
    fields = [name for name in FIELD_TYPES if not absent.get(name)]
    async with open_session(workspace, block.server) as session:
        checks = await _check_nodes(session, block, [each.prepare for each in sharing.values()], fields)
    read_names = {name for each in sharing.values() if each.opcua for name in each.opcua.read}
    read_names |= {prepare.aliases.get(name, name) for name in read_names}
    if block.read:
        for tag in (tag for tag in prepare.columns if tag not in read_names):
            checks.append(NodeCheck(f"read.{tag}", "", "warning", "has no node, so its readings are missing"))
        for key in ("batch", "grade"):
            if (column := getattr(prepare, key)) and read_names.isdisjoint((column, key)):
                checks.append(NodeCheck(f"read.{column}", "", "error", f"has no node, and each row needs its {key}"))
        if not (prepare.timezone or block.clock):
            now = format_timestamp(round(get_current_time(None)), None)
            detail = f"is not set, so rows get this machine's time, now {now}; the plant's files must be on that clock"
            checks.append(NodeCheck("prepare.timezone", "", "warning", detail))
    if block.write and HEARTBEAT not in block.write:
        checks.append(NodeCheck("write.heartbeat", "", "warning", "has no node, so no watchdog can notice a cut link"))
    return checks


async def _check_nodes(
    session: Session, block: OpcUaSettings, prepares: list[PrepareSettings], fields: list[str]
) -> list[NodeCheck]:
    """Check each node of `block`.

    Parameters:
        prepares: Those of the sensors that share the data, whose tags `read` may name.
        fields: Those that `write` may name.
    """
    nodes = [*block.read.values(), *block.write.values(), *filter(None, [block.clock])]
    variables = await session.describe_variables(nodes)
    names = {name for prepare in prepares for name in list_readable_names(prepare)}
    labels = {name for prepare in prepares for name in list_label_names(prepare)}
    checks = []
    for tag, node in block.read.items():
        max_age = math.inf if tag in block.constant_tags else parse_duration(block.max_age) or math.inf
        rule = TagRule(node, max_age, is_label=tag in labels)
        result = _check_input(rule, variables[node], time.time() + session.clock_offset)
        checks.append(
            NodeCheck(f"read.{tag}", node, *(result if tag in names else ("error", "the sensor has no such tag")))
        )
    node_ids = await session.resolve_nodes(nodes)
    for index, (field, node) in enumerate(block.write.items(), len(block.read)):
        result = _check_output(field, variables[node], fields)
        if result[0] != "error" and node_ids.count(node_ids[index]) > 1:
            result = "error", "is also named by another key"
        checks.append(NodeCheck(f"write.{field}", node, *result))
    if block.clock:
        clock = variables[block.clock]
        is_valid = isinstance(clock, Variable) and clock.variant_type == ua.VariantType.DateTime
        checks.append(
            NodeCheck("clock", block.clock, *(("ok", "DateTime") if is_valid else ("error", "is no DateTime")))
        )
    return checks


def _check_input(
    rule: TagRule, variable: Variable | str, server_time: float
) -> tuple[Literal["ok", "warning", "error"], str]:
    if isinstance(variable, str):
        return "error", variable
    if not variable.allows(ua.AccessLevel.CurrentRead):
        return "error", "is not readable"
    if variable.is_array or variable.variant_type not in (*NUMBER_TYPES, *TEXT_TYPES * rule.is_label):
        return "error", f"has the type {_format_type(variable)}, which is no {'label' if rule.is_label else 'number'}"
    reading, cause = rule.to_reading(variable.value, server_time)
    if cause:
        return "warning", f"{_format_type(variable)}; it {cause}"
    details = [f"{_format_type(variable)} {reading}"]
    if source_time := variable.value.SourceTimestamp:
        details.append(f"{format_duration(max(0, round(server_time - source_time.timestamp())))} old")
    return "ok", ", ".join([*details, *["with history"] * variable.allows(ua.AccessLevel.HistoryRead)])


def _check_output(
    field: str, variable: Variable | str, fields: list[str]
) -> tuple[Literal["ok", "warning", "error"], str]:
    if field not in fields:
        return "error", f"the answer has no such field; use {', '.join(fields)}"
    try:
        variant_type = find_variant_type(field, variable)
    except InputError as error:
        return "error", str(error)
    if variant_type in INTEGER_RANGES and field in NUMBER_FIELDS:
        return "warning", f"{variant_type.name}, writable; the value is rounded to a whole number"
    return "ok", f"{variant_type.name}, writable"


def _format_type(variable: Variable) -> str:
    return variable.variant_type.name + "[]" * variable.is_array
