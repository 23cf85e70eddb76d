"""`opcua browse`, `opcua check` and `opcua certificates`."""

import asyncio
import json
import re
from argparse import Namespace
from collections.abc import Awaitable
from dataclasses import asdict

from asyncua import ua

from flows.workspace.paths import Workspace, open_workspace, select_sensors
from flows.workspace.settings import load_params, translate_errors
from labnow.commands import get_setting_flags
from labnow.opcua import certificates
from labnow.opcua.inspection import OBJECTS_NODE, NodeCheck, NodeListing, browse_nodes, check_block
from labnow.opcua.security import fetch_server_certificate
from labnow.opcua.session import describe_failure, open_session
from pipeline.errors import InputError, ServiceError
from pipeline.settings.opcua import OpcUaSettings, ServerSettings, normalize_node_id


def run_opcua(options: Namespace) -> int:
    flags = get_setting_flags(options, OpcUaSettings)
    if flags and (options.action == "check" or not options.url):
        raise InputError("The flags of a connection need --url, and are for `browse` and `certificates`.")
    if options.node and options.action != "browse":
        raise InputError("NODE is only for `browse`.")
    if options.action == "browse" and flags.get("security") == "none":
        workspace = Workspace(options.workspace)  # It is needed only for the client's certificate.
    else:
        workspace = open_workspace(options.workspace)
    blocks = {"": translate_errors(lambda: OpcUaSettings(**flags))} if flags else _select_blocks(workspace, options)
    if options.action == "check":
        return _print_checks(workspace, blocks, options.json)
    server, *others = {block.server.url: block.server for block in blocks.values()}.values()
    if others:
        raise InputError(f"The sensors {', '.join(blocks)} use different servers. Pick one with --sensor.")
    if options.action == "browse":
        _print_nodes(_run_request(server, _list_nodes(workspace, server, options)), options.json)
    else:
        _print_certificates(workspace, server, options.json)
    return 0


def _select_blocks(workspace: Workspace, options: Namespace) -> dict[str, OpcUaSettings]:
    sensors = load_params(workspace).sensors
    names = select_sensors(list(sensors), options.sensor)
    if not (blocks := {name: block for name in names if (block := sensors[name].opcua)}):
        advice = "" if options.action == "check" else ", or give --url"
        raise InputError(f"params.yaml has no `opcua` block for {', '.join(names)}. Add one{advice}.")
    return blocks


def _run_request[T](server: ServerSettings, request: Awaitable[T]) -> T:
    try:
        with asyncio.Runner() as runner:
            return runner.run(request)
    except Exception as error:
        raise ServiceError(describe_failure(server, error)) from error


async def _list_nodes(workspace: Workspace, server: ServerSettings, options: Namespace) -> list[NodeListing]:
    try:
        start = normalize_node_id(options.node or OBJECTS_NODE)
    except ValueError as error:
        raise InputError(f"{options.node!r} is {error}.") from None
    async with open_session(workspace, server) as session:
        try:
            await session.client.get_node((await session.resolve_nodes([start]))[0]).read_node_class()
        except ua.UaStatusCodeError:
            raise InputError(f"The OPC UA server {server.url} has no node {start}.") from None
        return [listing async for listing in browse_nodes(session, start, options.depth)]


def _print_nodes(listings: list[NodeListing], as_json: bool) -> None:
    if as_json:
        print(json.dumps(list(map(asdict, listings)), indent=1))
        return
    _print_table(
        [
            ("  " * each.depth + each.name, each.node, each.type, each.access, each.value, each.quality)
            for each in listings
        ]
    )


def _print_checks(workspace: Workspace, blocks: dict[str, OpcUaSettings], as_json: bool) -> int:
    checks: list[tuple[str, NodeCheck]] = []
    for name, block in blocks.items():
        try:
            checks += [(name, check) for check in _run_request(block.server, check_block(workspace, name))]
        except ServiceError as error:
            checks.append((name, NodeCheck("url", block.url, "error", str(error))))
    error_count = sum(check.result == "error" for _, check in checks)
    if as_json:
        print(json.dumps([{"sensor": name} | asdict(check) for name, check in checks], indent=1))
    else:
        _print_table([(check.result, name, check.key, check.node, check.detail) for name, check in checks])
        warning_count = sum(check.result == "warning" for _, check in checks)
        print(f"Errors: {error_count}. Warnings: {warning_count}. Nothing was written.")
    return int(error_count > 0)


def _print_certificates(workspace: Workspace, server: ServerSettings, as_json: bool) -> None:
    if server.security == "none":
        raise InputError("With `security: none`, no certificate is used.")
    file = certificates.load_client_identity(workspace).certificate_file
    own = certificates.read_certificate(file)
    if not as_json:  # This part helps also where the server cannot be reached.
        print(f"labnow's certificate, which the server must trust: {file}")
        _print_table([("", line) for line in certificates.describe_certificate(own)])
    found = _run_request(server, fetch_server_certificate(server))[0]
    fingerprint, pin = certificates.format_fingerprint(found), server.server_certificate
    is_pinned = bool(pin and certificates.read_pinned_fingerprint(workspace, pin) == fingerprint)
    if as_json:
        client = {"role": "client", "fingerprint": certificates.format_fingerprint(own), "file": str(file)}
        print(json.dumps([client, {"role": "server", "fingerprint": fingerprint, "pinned": is_pinned}], indent=1))
        return
    print(f"The certificate that {server.url} presents:")
    _print_table([("", line) for line in certificates.describe_certificate(found)])
    if is_pinned:
        print("It is the pinned one.")
    else:
        print("It differs from the pinned one." if pin else "It is not pinned.", end=" ")
        print("If the server's own console shows the same thumbprint, put this line in the `opcua` block:")
        print(f'  server_certificate: "{fingerprint}"')


def _print_table(rows: list[tuple[str, ...]]) -> None:
    """Control characters in a server's text would act on the terminal."""
    cells = [[re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
