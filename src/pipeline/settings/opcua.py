"""How a sensor is wired to an OPC UA server."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from pipeline.durations import parse_duration
from pipeline.settings.base import Duration, SettingsBlock, define_setting

DEFAULT_PORT = 4840  # registered for opc.tcp
MIN_PERIOD = 0.1  # seconds; a row takes several milliseconds to store and predict
NODE_PATTERN = re.compile(
    r"(?:ns=(?P<index>\d{1,4});|(?P<uri>nsu=[^;]+;))?"
    r"(?:i=(?P<number>\d{1,10})|(?P<guid>g=[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})"
    r"|(?P<text>s=.+|b=[A-Za-z0-9+/]+=*))"
)
type Security = Literal["sign-and-encrypt", "sign", "none"]


def normalize_node_id(text: str) -> str:
    """Return the one spelling of a node id, so that equal nodes compare equal."""
    if not (match := NODE_PATTERN.fullmatch(text.strip())) or int(match["number"] or 0) >= 2**32:
        raise ValueError('no node id; write it as "ns=2;s=FIC101.PV", "ns=2;i=1001" or "nsu=urn:plant;s=FIC101.PV"')
    namespace = f"ns={index};" if (index := int(match["index"] or 0)) else match["uri"] or ""
    return namespace + (f"i={int(match['number'])}" if match["number"] else match["text"] or match["guid"].lower())


def normalize_url(text: str) -> str:
    parts = urlsplit(text.strip())
    if parts.scheme != "opc.tcp" or not parts.hostname:
        raise ValueError("no OPC UA address; write it as opc.tcp://HOST:4840")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return f"opc.tcp://{host}:{parts.port or DEFAULT_PORT}{parts.path if parts.path != '/' else ''}"


def _check_period(text: str) -> str:
    if parse_duration(text) < MIN_PERIOD:
        raise ValueError(f"it must be at least {MIN_PERIOD}s")
    return text


NodeId = Annotated[str, AfterValidator(normalize_node_id)]
Period = Annotated[Duration, AfterValidator(_check_period)]


@dataclass(frozen=True)
class ServerSettings:
    """The settings of a session. Sensors with equal ones share it."""

    url: str
    security: Security
    server_certificate: str | None
    user: str | None
    password_from: str | None
    timeout: float


class OpcUaSettings(SettingsBlock):
    url: Annotated[str, AfterValidator(normalize_url)]
    security: Security = define_setting("sign-and-encrypt", "or sign, or none")
    server_certificate: str | None = define_setting(None, "its SHA-256 fingerprint, or the path of its file")
    user: str | None = define_setting(None, "null: anonymous")
    password_from: str | None = Field(
        default=None, pattern=r"^[A-Za-z_]\w*$", description="the environment variable that holds the user's password"
    )
    timeout: Period = define_setting("4s", "for the server's response, after which the link counts as lost")
    interval: Period | None = define_setting(None, "between rows; null: the row interval")
    max_age: Period | None = define_setting(None, "of a reading's source time; null: from how often the tag changes")
    constant_tags: list[str] = define_setting([], "tags whose source time may be of any age, such as setpoints")
    max_backfill: Duration = define_setting("1d", "how much of a gap to fill from the server's history")
    clock: NodeId | None = define_setting(None, "for a simulator: the node with the plant's time, which stamps rows")
    read: dict[str, NodeId] = define_setting({}, "tag: node; also the batch and grade columns")
    write: dict[str, NodeId] = define_setting({}, "a field of the API's answer, or heartbeat: node")

    @model_validator(mode="before")
    @classmethod
    def _refuse_credentials_in_url(cls, block: object) -> object:
        """The error of a field would quote its value."""
        if isinstance(block, dict) and "@" in str(block.get("url")):
            raise ValueError("`url` must hold no user name or password; use `user` and `password_from`")
        return block

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if bool(self.user) != bool(self.password_from):
            raise ValueError("give both `user` and `password_from`, or neither")
        if self.security == "none" and self.server_certificate:
            raise ValueError("`security: none` cannot verify `server_certificate`; remove one of them")
        if unknown := [tag for tag in self.constant_tags if tag not in self.read]:
            raise ValueError(f"`constant_tags` has {unknown[0]!r}, which is not under `read`")
        return self

    @property
    def server(self) -> ServerSettings:
        timeout = parse_duration(self.timeout)
        return ServerSettings(self.url, self.security, self.server_certificate, self.user, self.password_from, timeout)


def check_opcua_conflicts(blocks: dict[str, tuple[str, OpcUaSettings]]) -> None:
    """Raise `ValueError` if the sensors' blocks contradict each other.

    Parameters:
        blocks: By sensor, the name of its data directory and its block.
    """
    uses: dict[tuple[str, str], str] = {}  # the first key that names each node, by server address and node
    shared: dict[tuple[str, str], tuple[object, str]] = {}  # the first value and sensor, by data directory and key
    for sensor, (data_name, block) in blocks.items():
        values: dict[str, object] = {f"read.{tag}": (block.url, node) for tag, node in block.read.items()}
        if block.read:
            values |= {"clock": block.clock} | ({"interval": parse_duration(block.interval)} if block.interval else {})
        for key, value in values.items():
            first_value, first_sensor = shared.setdefault((data_name, key), (value, sensor))
            if value != first_value:
                raise ValueError(f"the sensors {first_sensor} and {sensor} share data, so `opcua.{key}` must be equal")
        for tag, node in block.read.items():
            uses.setdefault((_get_address(block.url), node), f"{sensor}.opcua.read.{tag}")
    for sensor, (_, block) in blocks.items():
        for field, node in block.write.items():
            key = f"{sensor}.opcua.write.{field}"
            if (first_key := uses.setdefault((_get_address(block.url), node), key)) != key:
                raise ValueError(f"`{key}` and `{first_key}` both name {node}; a written node must have no other use")


def _get_address(url: str) -> str:
    return re.sub(r"^localhost:", "127.0.0.1:", urlsplit(url).netloc)
