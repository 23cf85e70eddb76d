"""Write the sensors' answers to the nodes of one session. Nothing else in labnow writes to a server."""

import time
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from asyncua import ua

from labnow.opcua.outputs import (
    FIELD_TYPES,
    FLOAT_TYPES,
    HEARTBEAT,
    TEXT_TYPES,
    create_variant,
    encode_field,
    find_variant_type,
)
from labnow.opcua.session import Session, to_datetime
from pipeline.errors import InputError
from pipeline.inference.status import STATUSES

RETRY_DELAY = 2.0  # seconds before a node that could not be written is looked up again
UNSUPPORTED_CODES = ("BadWriteNotSupported", "BadNotSupported", "BadInvalidTimestamp")  # of a `WriteMode`


class WriteMode(IntEnum):
    """What a write carries. Many servers, those of PLCs above all, refuse anything but the value."""

    WITH_SOURCE_TIME = 0
    WITH_QUALITY = 1
    VALUE_ONLY = 2


@dataclass(frozen=True)
class Output:
    sensor: str
    field: str
    node: str


@dataclass
class NodeState:
    variant_type: ua.VariantType | None = None
    mode: WriteMode = WriteMode.WITH_SOURCE_TIME
    written: object = None  # the row's time, the content and the quality of the last write
    problem: str | None = None
    retry_time: float = 0.0


def create_down_answer(reason: str) -> dict[str, Any]:
    """For a sensor that has no answer of its own."""
    return {"status": "down", "status_code": STATUSES.index("down"), "reason": reason, "stale": True, "alert": ""}


class NodeWriter:
    """A node is written for each new row, and whenever its content or quality changes."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.states: dict[Output, NodeState] = {}

    async def write_answers(
        self, outputs: list[Output], answers: dict[str, dict[str, Any]], read_nodes: list[str]
    ) -> None:
        """`answers` are by sensor. A node that is no longer among `outputs` is first marked as out of service."""
        if removed := list(self.states.keys() - outputs):
            await self.invalidate_nodes(removed, "labnow no longer writes this node.")
        await self._describe_nodes(outputs, read_nodes)
        values = [output for output in outputs if output.field != HEARTBEAT]
        await self._write_nodes(values, answers)
        # A watchdog must also trip if a value could not be written.
        failed = {output.sensor for output in values if self.states[output].problem}
        heartbeats = [output for output in outputs if output.field == HEARTBEAT and output.sensor not in failed]
        await self._write_nodes([output for output in heartbeats if answers[output.sensor].get(HEARTBEAT)], answers)

    async def invalidate_nodes(self, outputs: list[Output], reason: str) -> None:
        written = [output for output in outputs if output.field != HEARTBEAT and self.states[output].written]
        await self._write_nodes(written, {output.sensor: create_down_answer(reason) for output in written})
        for output in outputs:
            del self.states[output]

    async def _describe_nodes(self, outputs: list[Output], read_nodes: list[str]) -> None:
        states = {output: self.states.setdefault(output, NodeState()) for output in outputs}
        now = time.monotonic()
        due = [output for output, state in states.items() if not state.variant_type and state.retry_time <= now]
        if not due:
            return
        variables = await self.session.describe_variables([output.node for output in due])
        # The settings cannot tell that a namespace's index and its URI name the same node.
        use_counts = Counter(await self.session.resolve_nodes([*read_nodes, *(output.node for output in outputs)]))
        for output, node_id in zip(due, await self.session.resolve_nodes([each.node for each in due]), strict=True):
            try:
                if output.field not in FIELD_TYPES:
                    raise InputError("is not written")
                variant_type = find_variant_type(output.field, variables[output.node])
                if use_counts[node_id] > 1:
                    raise InputError("is also named by another key of `read` or `write`")
                states[output].variant_type = variant_type
            except InputError as error:
                self._record_failure(output, str(error))

    async def _write_nodes(self, outputs: list[Output], answers: dict[str, dict[str, Any]]) -> None:
        pending: dict[Output, tuple[Any, Any, str]] = {}
        # The status goes first, so that no reader sees a doubtful value beside the previous `ok`.
        for output in sorted(outputs, key=lambda output: not output.field.startswith("status")):
            if variant_type := (state := self.states[output]).variant_type:
                answer = answers[output.sensor]
                if (update := (answer.get("time"), *encode_field(output.field, answer, variant_type))) != state.written:
                    pending[output] = update
        while values := self._build_values(pending):
            refusals = await self.session.write_values({output.node: value for output, value in values.items()})
            for output in values:
                state, code = self.states[output], refusals.get(output.node)
                if code in UNSUPPORTED_CODES and state.mode < WriteMode.VALUE_ONLY:
                    state.mode = WriteMode(state.mode + 1)
                elif code:
                    del pending[output]
                    self._record_failure(output, f"was refused with {code}")
                else:
                    state.written, state.problem = pending.pop(output), None

    def _build_values(self, pending: dict[Output, tuple[Any, Any, str]]) -> dict[Output, ua.DataValue]:
        values, now = {}, to_datetime(time.time() + self.session.clock_offset)
        for output, (_, content, quality) in pending.items():
            state = self.states[output]
            assert state.variant_type
            if state.mode == WriteMode.VALUE_ONLY and quality != "Good":
                if not self._has_status_node(output.sensor):
                    content = None  # Nothing else could tell this value from an `ok` one.
                if content is None and state.variant_type not in (*FLOAT_TYPES, *TEXT_TYPES):
                    state.problem = (
                        f"The node {output.node} of `{output.field}` takes no quality, and keeps an old value."
                    )
                    state.written = None
                    continue
            values[output] = ua.DataValue(
                create_variant(content, state.variant_type),
                ua.StatusCode(getattr(ua.StatusCodes, quality)) if state.mode < WriteMode.VALUE_ONLY else None,
                now if state.mode == WriteMode.WITH_SOURCE_TIME else None,
            )
        return values

    def _has_status_node(self, sensor: str) -> bool:
        return any(
            output.sensor == sensor and output.field in ("status", "status_code") and not state.problem
            for output, state in self.states.items()
        )

    def _record_failure(self, output: Output, cause: str) -> None:
        problem = f"The node {output.node} of `{output.field}` {cause}."
        self.states[output] = NodeState(problem=problem, retry_time=time.monotonic() + RETRY_DELAY)
