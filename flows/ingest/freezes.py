"""Freezing feedback is a delivery, so that serving, training and a rebuilt version all leave out the same results."""

from collections.abc import Iterable
from dataclasses import dataclass

from flows.ingest.deliveries import Delivery, FreezeChange
from pipeline.data.clock import parse_timestamp
from pipeline.data.freezes import FreezePeriod


@dataclass
class Freeze:
    """The change that began a period of frozen feedback and, unless it goes on, the change that ended it."""

    start: FreezeChange
    start_arrival: int
    end: FreezeChange | None = None
    end_arrival: int = 0


def list_freezes(deliveries: Iterable[Delivery]) -> list[Freeze]:
    """`deliveries` are those of one sensor, in order."""
    freezes: list[Freeze] = []
    for delivery in deliveries:
        is_frozen = bool(freezes) and not freezes[-1].end
        if delivery.freeze and delivery.action == "freeze" and not is_frozen:
            freezes.append(Freeze(delivery.freeze, delivery.arrival))
        elif delivery.action == "unfreeze" and is_frozen:
            freezes[-1].end, freezes[-1].end_arrival = delivery.freeze, delivery.arrival
    return freezes


def list_freeze_periods(deliveries: Iterable[Delivery], zone: str | None) -> list[FreezePeriod]:
    """The periods whose results are left out."""
    periods = []
    for freeze in list_freezes(deliveries):
        start, last_sampled = (parse_timestamp(text, zone) for text in (freeze.start.time, freeze.start.last_sampled))
        if not freeze.end:
            periods.append(FreezePeriod(start, last_sampled, freeze.start_arrival))
        elif not freeze.end.use_results:
            end = parse_timestamp(freeze.end.time, zone)
            periods.append(FreezePeriod(start, last_sampled, freeze.start_arrival, end, freeze.end_arrival))
    return periods
