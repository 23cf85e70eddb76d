"""Read a sensor's deliveries as one dataset. Training and serving both do so here."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace

import numpy as np

from flows.ingest.deliveries import FIRST_ARRIVAL, Delivery
from flows.ingest.freezes import list_freeze_periods
from flows.ingest.parser import DeliveryParser, ParsedDelivery
from pipeline.arrays import Array
from pipeline.data import overlaps
from pipeline.data.assembly import AssembledData, assemble_dataset
from pipeline.data.clock import format_timestamp, parse_timestamp
from pipeline.data.readers.export import Export, check_same_series
from pipeline.errors import InputError

# Given the data and the exports to judge, it returns the cause for each that fails, by its name.
type Validator = Callable[[AssembledData, list[Export]], dict[str, str]]


@dataclass
class UsedPart:
    """The rows in effect of one delivery."""

    item: ParsedDelivery
    index: int  # into the item's parts
    export: Export

    @property
    def delivery(self) -> Delivery:
        return self.item.parts[self.index]


@dataclass
class RecordContent:
    assembled: AssembledData
    digests: dict[str, str]  # of the deliveries that were used, by name
    rejected: dict[str, str]  # why each delivery that a person can still correct was left out, by name
    warnings: dict[str, str]  # by "event: condition"


class RecordReader(DeliveryParser):
    def read_deliveries(
        self, deliveries: list[Delivery], validate: Validator | None = None, trusted_digests: Container[str] = ()
    ) -> RecordContent:
        """A delivery that cannot be read or fails validation is left out, and the others are joined without it."""
        parsed = self.parse_deliveries(deliveries)
        freezes = list_freeze_periods(filter(self.is_relevant, deliveries), self.settings.timezone)
        while True:
            used, warnings = self._select_rows(parsed, deliveries)
            rejected = _list_errors(parsed, "current")
            process, lab = ([part.export for part in used if part.delivery.kind == kind] for kind in ("process", "lab"))
            if not process:
                raise InputError(next(iter(rejected.values()), self._describe_empty_inbox()))
            if not (failures := self._find_other_series(process, False) | self._find_other_series(lab, True)):
                try:
                    assembled = assemble_dataset(process, lab, self.settings, None, freezes, bool(self.disk_cache))
                except InputError as error:
                    raise InputError(next(iter(rejected.values()), str(error))) from None
                untrusted = [part.export for part in used if part.delivery.digest not in trusted_digests]
                if not (failures := validate(assembled, untrusted) if validate and untrusted else {}):
                    break
            for part in used:
                if part.export.name in failures:
                    part.item.errors[part.index] = failures[part.export.name]
        skipped = [f"Left out: {error.splitlines()[0]}" for error in _list_errors(parsed, "replaced").values()]
        assembled.notes += [*skipped, *warnings.values()]
        return RecordContent(assembled, {part.export.name: part.delivery.digest for part in used}, rejected, warnings)

    def _find_other_series(self, exports: list[Export], is_lab: bool) -> dict[str, str]:
        """The first of `exports` that has a tag in another unit or from another sample point than earlier ones."""
        try:
            check_same_series(exports, is_lab, self.settings.aliases)
        except InputError as error:
            return {[export.name for export in exports if export.name in str(error)][-1]: str(error)}
        return {}

    def _select_rows(
        self, parsed: list[ParsedDelivery], deliveries: list[Delivery]
    ) -> tuple[list[UsedPart], dict[str, str]]:
        """Return the rows in effect, and warnings about quarantined ones."""
        used = [part for item, export in _resolve_overwrites(parsed) for part in _split_parts(item, export)]
        process = [part for part in used if part.delivery.kind == "process"]
        if self.settings.process_files.interval:  # Such rows get their times from their order, which an edit must keep.
            paths = list(dict.fromkeys(delivery.path for delivery in deliveries))
            process.sort(key=lambda part: paths.index(part.delivery.path))
        warnings, zone = self._quarantine_future_rows(process), self.settings.timezone
        for delivery in deliveries:
            if withdrawal := delivery.withdrawal:
                times = [parse_timestamp(text, zone) for text in (withdrawal.start, withdrawal.end)]
                start, end = overlaps.to_row_seconds(np.array(times), self.settings)
                for part in process:
                    part.export = overlaps.drop_withdrawn_readings(
                        part.export, start, end, withdrawal.tags, delivery.arrival
                    )
        lab = [part for part in used if part.delivery.kind == "lab"]
        return [part for part in process + lab if len(part.export.keys)], warnings

    def _quarantine_future_rows(self, process: list[UsedPart]) -> dict[str, str]:
        if self.settings.simulated or self.settings.process_files.interval:
            return {}
        zone, warnings = self.settings.timezone, {}
        masks = overlaps.find_future_rows([part.export for part in process], list(map(_get_clock, process)), zone)
        for part, mask in zip(process, masks, strict=True):
            if mask.any() and part.item.state == "current":
                first = format_timestamp(overlaps.get_row_times(part.export)[mask].min(), zone)
                text = f"{mask.sum():,} rows from {first} on were dated in the future, and are not used."
                warnings[f"stale: future {first}"] = f"{part.export.name}: {text}"
            part.export = overlaps.select_rows(part.export, ~mask)
        return warnings

    def _describe_empty_inbox(self) -> str:
        return (
            f"data/{self.data_name}/process is empty. Put exports there. "
            f"In a fresh clone, `dvc pull data/{self.data_name}.dvc` fetches the archive."
        )


def _list_errors(parsed: list[ParsedDelivery], state: str) -> dict[str, str]:
    return {
        item.get_part_name(index): text for item in parsed if item.state == state for index, text in item.errors.items()
    }


def _resolve_overwrites(parsed: list[ParsedDelivery]) -> list[tuple[ParsedDelivery, Export]]:
    """What remains of each delivery once its file has been overwritten or removed."""
    remaining: list[tuple[ParsedDelivery, Export]] = []
    predecessors: dict[str, int] = {}  # by path, an index into `remaining`
    for item in parsed:
        if not (export := item.export):
            continue
        if item.errors:
            export = overlaps.select_rows(export, ~np.isin(_get_part_indices(export), list(item.errors)))
        if len(export.keys):
            if (index := predecessors.pop(item.parts[0].path, None)) is not None:
                old_item, old_export = remaining[index]
                remaining[index] = old_item, overlaps.drop_replaced_rows(old_export, export)
                export = overlaps.keep_earlier_arrivals(old_export, export)
            if item.state == "replaced":
                predecessors[item.parts[0].path] = len(remaining)
            remaining.append((item, export))
    return [(item, export) for item, export in remaining if item.state != "removed"]


def _split_parts(item: ParsedDelivery, export: Export) -> list[UsedPart]:
    """Appended rows are validated apart from the file's history, and as leniently as posts, since they may be few."""
    indices, parts = _get_part_indices(export), list[UsedPart]()
    order = np.argsort(indices, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(indices[order])) + 1) if len(order) else []:
        index, rows = int(indices[group[0]]), export if len(group) == len(order) else export.take_rows(group)
        keys = rows.keys.assign(posted=True) if index and item.parts[0].kind == "process" else rows.keys
        notes = [] if parts else [*export.notes]
        parts.append(UsedPart(item, index, replace(rows, name=item.get_part_name(index), keys=keys, notes=notes)))
    return parts


def _get_part_indices(export: Export) -> Array:
    return export.keys["part"].to_numpy() if "part" in export.keys else np.zeros(len(export.keys), int)


def _get_clock(part: UsedPart) -> Array:
    """When each row arrived, in UTC seconds."""
    arrival = part.export.keys["arrival"].to_numpy()
    return np.where(arrival == FIRST_ARRIVAL, parse_timestamp(part.delivery.received, "UTC"), arrival / 1e6)
