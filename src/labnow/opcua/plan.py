"""What to read for the sensors that share one record, and on which clock."""

import math
import time
from dataclasses import dataclass

import numpy as np

from labnow.live.store import SensorSnapshot
from labnow.opcua.inputs import TagRule, compute_age_limits
from pipeline.durations import parse_duration
from pipeline.settings import PrepareSettings, SensorSettings
from pipeline.settings.opcua import ServerSettings

PHASE_ROWS = 1000  # the latest rows, whose most common offset from a multiple of the interval new rows keep


@dataclass(frozen=True)
class RowClock:
    """The times at which rows are due. They are on the plant's clock, as the record's are."""

    zone: str | None
    interval: float
    phase: float

    def get_offset(self) -> float:
        """The seconds by which this clock is ahead of UTC. Without a zone, it is this machine's local time."""
        return 0 if self.zone else time.localtime().tm_gmtoff

    def get_time(self) -> float:
        return time.time() + self.get_offset()

    def find_tick(self, plant_time: float, shift: int = 0) -> float:
        """The last tick at or before `plant_time`, moved by `shift` intervals."""
        index = math.floor((plant_time - self.phase + 1e-4) / self.interval)  # The margin absorbs rounding errors.
        return round(self.phase + (index + shift) * self.interval, 3)


@dataclass(frozen=True)
class ReadPlan:
    clock: RowClock
    rules: dict[ServerSettings, dict[str, TagRule]]  # by server and tag
    clock_node: str | None
    max_backfill: float
    stamp_lag: float  # `averaged_over`: such rows are stamped with the start of the interval that has just ended
    max_lead: float  # `resample`: such a row is dated up to this long after its readings


def build_read_plan(sharing: dict[str, SensorSettings], snapshots: list[SensorSnapshot]) -> ReadPlan:
    """`sharing` has the settings of all sensors of one record, and `snapshots` those that are live."""
    blocks = [each.opcua for each in sharing.values() if each.opcua and each.opcua.read]
    step = min(snapshot.saved.model.features.cleaner.step_ for snapshot in snapshots)
    interval = max(parse_duration(block.interval) for block in blocks) or round(step, 3)
    prepares = [*(snapshot.saved.settings for snapshot in snapshots), *(each.prepare for each in sharing.values())]
    labels = {name for prepare in prepares for name in list_label_names(prepare)}
    aliases = {alias: tag for prepare in prepares for alias, tag in prepare.aliases.items()}
    limits = {tag: limit for each in snapshots for tag, limit in compute_age_limits(each.timeline, interval).items()}
    constant_tags = {tag for block in blocks for tag in block.constant_tags}
    rules: dict[ServerSettings, dict[str, TagRule]] = {}
    planned_tags: set[str] = set()
    for block in sorted(blocks, key=lambda block: parse_duration(block.max_age) or math.inf):  # The strictest decides.
        for tag in (tag for tag in block.read if tag not in planned_tags):
            max_age, rest_values = limits.get(aliases.get(tag, tag), (math.inf, ()))
            max_age = math.inf if tag in constant_tags else parse_duration(block.max_age) or max_age
            rules.setdefault(block.server, {})[tag] = TagRule(block.read[tag], max_age, rest_values, tag in labels)
        planned_tags.update(block.read)
    prepare, times = snapshots[0].saved.settings, snapshots[0].timeline.rows.time[-PHASE_ROWS:]
    phases, counts = np.unique(np.round(times) % interval, return_counts=True)
    return ReadPlan(
        RowClock(prepare.timezone, interval, float(phases[counts.argmax()]) if interval.is_integer() else 0.0),
        rules,
        blocks[0].clock,
        max(parse_duration(block.max_backfill) for block in blocks),
        parse_duration(prepare.process_files.averaged_over),
        parse_duration(prepare.process_files.resample),
    )


def list_label_names(prepare: PrepareSettings) -> list[str]:
    """The keys under `read` that can hold the batch number and the grade."""
    return [name for key in ("batch", "grade") if (column := getattr(prepare, key)) for name in (column, key)]


def list_readable_names(prepare: PrepareSettings) -> list[str]:
    return [*prepare.columns, *prepare.aliases, *[prepare.target] * prepare.lab_in_process, *list_label_names(prepare)]
