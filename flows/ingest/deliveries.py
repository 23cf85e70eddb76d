"""What arrived, when and from where. The field names are the format of the journal and of the archive."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

type Kind = Literal["process", "lab"]
type RowSource = Literal["api", "opcua"]  # of rows that `up` checks, stores as JSON and serves as they come
ROW_SOURCES: tuple[RowSource, RowSource] = "api", "opcua"
KINDS: tuple[Kind, Kind] = "process", "lab"
# Columns that labnow adds to tables of rows. The parentheses avoid a clash with a tag's name.
ARRIVAL, TIME, REPORTED, BATCH, GRADE, VALUE = "(arrival)", "(time)", "(reported)", "(batch)", "(grade)", "(value)"
FIRST_ARRIVAL = 0  # of the files that a record begins with, which have an order but no arrival times
BLOCK_BYTES = 2**20


class Withdrawal(BaseModel):
    """Readings to take back: those of `tags`, or whole rows, from `start` to `end` as the sender wrote them."""

    start: str
    end: str
    tags: list[str] = []


class FreezeChange(BaseModel):
    """Who froze or unfroze a sensor's lab feedback. Times are text on the plant's clock, as those of posts are."""

    time: str
    last_sampled: str  # of the lab results that were known then
    user: str
    reason: str = ""
    use_results: bool = False  # on unfreezing: the results of the period are valid after all


class Delivery(BaseModel):
    kind: Kind
    source: Literal["file", "api", "opcua", "sql"]
    action: Literal["add", "append", "remove", "withdraw", "freeze", "unfreeze"] = "add"
    sequence: int = 0  # the number in the archive or, while it is pending, in the journal
    arrival: int = 0  # in microseconds since 1970; it decides between overlapping deliveries
    received: str = ""  # when labnow took it in
    name: str = ""  # a file's path in its inbox
    digest: str = ""  # of the whole file, also for an appended part
    size: int = 0  # likewise
    line_arrivals: list[tuple[int, int]] = []  # for an appended part: the first line of each append, and its arrival
    sensor: str = ""  # of posted lab results, unless it is the one that the data directory is named after
    is_repeat: bool = False  # of pending SQL rows that are only fetched again, and so override no correction
    withdrawal: Withdrawal | None = None
    freeze: FreezeChange | None = None
    content: Any = Field(default=None, exclude=True)  # the path of its bytes, or a DataFrame of pending rows

    @property
    def path(self) -> str:
        """The file's path in the sensor's data directory."""
        return f"{self.kind}/{self.name}"


@dataclass
class FileVersion:
    """One content of an inbox file: a delivery, and the parts that were appended to it."""

    parts: list[Delivery]
    state: Literal["current", "replaced", "removed"] = "current"

    @property
    def latest(self) -> Delivery:
        return self.parts[-1]

    def iterate_blocks(self) -> Iterator[bytes]:
        return itertools.chain.from_iterable(iterate_blocks(part.content) for part in self.parts)


def iterate_blocks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        yield from iter(lambda: stream.read(BLOCK_BYTES), b"")


def list_file_versions(deliveries: Iterable[Delivery]) -> list[FileVersion]:
    versions: list[FileVersion] = []
    latest: dict[str, FileVersion] = {}
    for delivery in (each for each in deliveries if each.source == "file"):
        previous = latest.get(delivery.path)
        if delivery.action == "add":
            if previous and previous.state == "current":
                previous.state = "replaced"
            latest[delivery.path] = FileVersion([delivery])
            versions.append(latest[delivery.path])
        elif previous and delivery.action == "append":
            previous.parts.append(delivery)
        elif previous:
            previous.state = "removed"
    return versions


def get_current_files(deliveries: Iterable[Delivery]) -> dict[str, FileVersion]:
    """What the inboxes held when the last of `deliveries` arrived, by path."""
    return {version.latest.path: version for version in list_file_versions(deliveries) if version.state == "current"}
