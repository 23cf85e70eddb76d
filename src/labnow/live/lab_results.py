"""Posted lab results: whether to take them, from when they count, and what became of them."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from flows.ingest.deliveries import BATCH, REPORTED, TIME, VALUE
from flows.ingest.posted import format_posted_time
from labnow.live.payloads import MAX_LEAD, LabResult, parse_posted_time
from pipeline.data.assembly import get_batch_ends
from pipeline.data.clock import format_timestamp
from pipeline.data.conditions import Condition
from pipeline.data.dataset import align_results
from pipeline.data.readers.export import normalize_batch_label
from pipeline.durations import describe_duration, parse_duration
from pipeline.errors import InputError
from pipeline.inference.predictor import find_unseen_results
from pipeline.inference.timeline import Timeline
from pipeline.settings import PrepareSettings

type ResultState = Literal["accepted", "set aside", "waiting", "stored", "withdrawn", "frozen"]


class LabEntry(NamedTuple):
    sampled: float
    reported: float
    batch: str
    value: float | None  # None withdraws the result
    record: dict[str, Any]  # to store


@dataclass
class LabResultValidator:
    timeline: Timeline
    settings: PrepareSettings
    now: float  # by the plant's clock
    clock_limit: float  # the latest time that it can show

    def parse_result(self, item: LabResult, location: str) -> LabEntry:
        zone, batch = self.settings.timezone, normalize_batch_label(str(item.batch or ""))
        sampled_text, sampled = parse_posted_time(item.time, zone, f"{location} `time`")
        reported_text = format_posted_time(reported := self.infer_reported_time(sampled), zone)
        if item.reported:
            reported_text, reported = parse_posted_time(item.reported, zone, f"{location} `reported`")
        record = {TIME: sampled_text, REPORTED: reported_text, BATCH: batch, VALUE: item.value}
        entry = LabEntry(sampled, reported, batch, item.value, record)
        if (reported if item.reported else sampled) > max(self.clock_limit, self.timeline.newest) + MAX_LEAD:
            raise InputError(f"{location} {item.reported or item.time} cannot be right. Check the sender's clock.")
        if reported < sampled:
            raise InputError(f"{location} it was reported at {item.reported}, before it was sampled at {item.time}.")
        if item.value is not None and not self.timeline.predictor.model.is_plausible(item.value):
            raise InputError(
                f"{location} {item.value:g} is not a plausible value for this sensor. Is it in another unit?"
            )
        return entry

    def is_retry(self, item: LabResult, entry: LabEntry) -> bool:
        """Whether it repeats, with its reported time, a value that a later report has corrected."""
        same = self.timeline.results[self.timeline.results.time == self.get_process_time(entry)][:-1]
        return bool(item.reported and ((same.reported == entry.reported) & (same.value == entry.value)).any())

    def infer_reported_time(self, sampled: float) -> float:
        """A result that names no reported time is known from now on, by the plant's clock."""
        model, now = self.timeline.model, self.now
        if 0 <= now - sampled <= model.max_lab_delay and now - self.timeline.newest > 2 * model.features.cleaner.step_:
            return now  # The readings lag, as when they come in daily files.
        return (
            self.timeline.newest
            if self.timeline.newest >= sampled
            else sampled + parse_duration(self.settings.lab_delay)
        )

    def get_process_time(self, entry: LabEntry) -> float:
        """The time of the process that a sample describes."""
        end = get_batch_ends(self.timeline.rows).get(entry.batch, np.inf) if entry.batch else np.inf
        return float(min(entry.sampled, end) - parse_duration(self.settings.ahead))


def explain_result(
    timeline: Timeline, settings: PrepareSettings, time: float, value: float | None
) -> tuple[ResultState, str]:
    """The state of the stored result for the process time `time`, and a sentence that says what it means."""
    model, results = timeline.model, timeline.results[timeline.results.time == time][-1:]
    if value is None:
        return "withdrawn", "It is withdrawn: neither the prediction nor training uses it."
    if not len(results) or np.isnan(results.value[0]):
        return "stored", "It is not used: params.yaml excludes it, or it repeats the result before it."
    newest = format_timestamp(timeline.newest, settings.timezone)
    row = timeline.rows.time[max(int(np.searchsorted(timeline.rows.time, time, "right")) - 1, 0)]
    has_row = align_results(timeline.rows, results, model.features.cleaner.max_gap_ / 2)[0] >= 0
    if not has_row and time > timeline.newest:
        ahead = f"It was sampled {describe_duration(time - timeline.newest)} after the newest reading, of {newest}"
        return "waiting" if model.feedback else "stored", f"{ahead}, so it has no effect yet. Is the date right?"
    if not has_row and time >= timeline.start:
        return "stored", "There are no readings for that time, so it has no effect. Is the date right?"
    if not model.feedback:
        return "stored", "This sensor takes no lab feedback, so it is only for training."
    if not np.isfinite(delay := results.reported[0] - time):
        return "stored", "It has no reported time, so it is only for training."
    if not find_unseen_results(model, results)[0]:
        return "stored", "It dates from the live version's training period, so it is only for training."
    if delay > model.max_lab_delay or not has_row:
        late = f"It was reported {describe_duration(delay)} after it was sampled, too late to correct the prediction"
        return "stored", f"{late}, so it is only for training. Is the date right?"
    if results.reported[0] > timeline.newest or row == timeline.newest:
        return "waiting", f"It is not used yet: it counts from a reading after the newest one, of {newest}."
    if row in timeline.predictor.unused:
        return "stored", "The sensor was down or warming at that time, so it does not correct the prediction."
    if row in timeline.rejected:
        return "set aside", "It is set aside, as it is far from the prediction. Check the value."
    condition = timeline.get_predictions_at(np.array([row])).condition[0]
    if Condition.RECOVERING <= condition <= Condition.TAG_UNDEFINED or condition == Condition.LAB_ONLY:
        return "accepted", "It is accepted. A tag was faulty at that time, so it corrects mainly degraded predictions."
    return "accepted", "It is accepted, and corrects the predictions from its reported time on."
