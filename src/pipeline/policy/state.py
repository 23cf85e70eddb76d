"""The policy's decisions and its state. Their field names, or aliases, are the format of registry.json."""

from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

OmittedIfNone = Field(exclude_if=lambda value: value is None)  # as in the manifest, whose imports are slow


class StoredModel(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Outcome(StrEnum):
    PROMOTED = "promoted"
    KEPT = "kept"
    ROLLED_BACK = "rolled-back"
    SKIPPED = "skipped"
    BLOCKED = "blocked"


class Evidence(StoredModel):
    """The figures behind a decision. The first four are those of a paired comparison."""

    results: Annotated[int | None, OmittedIfNone] = None
    challenger: Annotated[float | None, OmittedIfNone] = None
    champion: Annotated[float | None, OmittedIfNone] = None
    p_better: Annotated[float | None, OmittedIfNone] = None
    warnings: Annotated[list[str] | None, OmittedIfNone] = None
    live_rmse: Annotated[float | None, OmittedIfNone] = None
    live_results: Annotated[int | None, OmittedIfNone] = None
    not_stored: Annotated[bool | None, OmittedIfNone] = None


class Decision(StoredModel):
    sensor: str = ""
    outcome: Outcome = Field(alias="decision")
    reason: str
    version: str | None  # the live one afterwards
    evidence: Evidence = Evidence()
    user: str | None = None  # None if it was made before users were recorded
    source: Annotated[str | None, OmittedIfNone] = None  # the interface: `api`, `command` or `nightly`
    changes: Annotated[list[str] | None, OmittedIfNone] = (
        None  # in what the judged version differs from the one that was live
    )
    proposed: Annotated[str | None, OmittedIfNone] = None  # the version that it advises a person to make live

    @property
    def needs_approval(self) -> bool:
        return self.proposed is not None

    def add_changes(self, changes: list[str]) -> Self:
        if changes:
            self.changes, self.reason = changes, f"{self.reason} Changed: {'; '.join(changes)}."
        return self


class PolicyState(StoredModel):
    live: str | None = None
    previous: str | None = None  # runs in the live version's shadow
    judged_fingerprint: list[Any] | None = Field(default=None, alias="judged")  # of the last candidate at the gate
    cooldown_count: int = Field(default=0, alias="held")  # counts down the candidates after a rollback by hand
    drift_tested_until: float | None = Field(default=None, alias="watched_until")
    reviewed_data: str | None = None  # a digest of the data on which the last cycle ran
