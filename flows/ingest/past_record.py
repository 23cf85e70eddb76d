"""Read a record as it stood at an earlier time on the wall clock."""

import datetime
from dataclasses import dataclass

from flows.ingest.deliveries import ARRIVAL, FIRST_ARRIVAL, Delivery
from flows.ingest.parser import ParsedDelivery, load_table
from flows.ingest.reader import RecordReader
from pipeline.data.overlaps import select_rows


@dataclass
class PastRecordReader(RecordReader):
    last_arrival: float = float("inf")  # in microseconds since 1970; what arrived later is left out

    def select_deliveries(self, deliveries: list[Delivery]) -> list[Delivery]:
        """Pass the result to `read_deliveries`. What a migrated workspace held when its record began always counts."""
        starts = [_get_received_time(each) for each in deliveries if each.source == "file"]
        self.last_arrival = max(self.last_arrival, min(starts, default=0) + 1e6)  # `received` has whole seconds.
        return list(filter(None, map(self._cut_delivery, deliveries)))

    def parse_deliveries(self, deliveries: list[Delivery]) -> list[ParsedDelivery]:
        """One delivery holds all that was appended to a file between two runs."""
        parsed = super().parse_deliveries(deliveries)
        for item in parsed:
            if item.export and len(item.parts) > 1:
                item.export = select_rows(item.export, item.export.keys["arrival"].to_numpy() <= self.last_arrival)
        return parsed

    def _cut_delivery(self, delivery: Delivery) -> Delivery | None:
        if delivery.source != "file" and delivery.action == "add":
            table = load_table(delivery)
            table = table[table[ARRIVAL] <= self.last_arrival].reset_index(drop=True)
            return delivery.model_copy(update={"content": table}) if len(table) else None
        arrival = delivery.line_arrivals[0][1] if delivery.line_arrivals else delivery.arrival
        if delivery.action == "add" and arrival != FIRST_ARRIVAL:  # A file may have lain in the inbox for a while.
            arrival = max(arrival, _get_received_time(delivery))
        return delivery if arrival <= self.last_arrival else None


def _get_received_time(delivery: Delivery) -> int:
    return int(datetime.datetime.fromisoformat(delivery.received).timestamp() * 1e6)
