"""A user's own furnace, as described in params.yaml."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

# For each kind of quantity, the factor and offset that give SI, with temperatures in °C.
UNITS: dict[str, dict[str, tuple[float, float]]] = {
    "temperature": {"C": (1, 0), "K": (1, -273.15), "F": (5 / 9, -160 / 9)},
    "pressure": {
        "Pa": (1, 0),
        "kPa": (1e3, 0),
        "mbar": (100, 0),
        "bar": (1e5, 0),
        "mmH2O": (9.80665, 0),
        "inH2O": (249.089, 0),
    },
    "length": {"m": (1, 0), "cm": (0.01, 0), "mm": (1e-3, 0), "in": (0.0254, 0)},
    "speed": {"m/s": (1, 0), "m/min": (1 / 60, 0), "m/h": (1 / 3600, 0), "in/min": (0.0254 / 60, 0)},
}
PLAUSIBLE_RANGES = {"temperature": (-40, 1500), "pressure": (100, 20_000), "length": (0.02, 1.2), "speed": (0.005, 0.3)}


class FurnaceBlock(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Reading(FurnaceBlock):
    """The mean of `tags` less the mean of `minus`, plus `offset`; or a fixed `value`."""

    tags: list[str] = []
    minus: list[str] = []
    value: float | None = None
    offset: float = 0.0
    unit: str

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.tags) == (self.value is not None):
            raise ValueError("give either `tags` or `value`")
        return self


class Windbox(FurnaceBlock):
    zone: str
    length: float = Field(gt=0)
    flow: Literal["up", "down"]
    inlet: Reading
    differential: Reading
    outlet: Reading | None = None
    humidity: float = Field(0.01, ge=0, le=0.5)
    oxygen: float = Field(0.23, ge=0, le=1)


class Furnace(FurnaceBlock):
    speed: Reading
    depth: Reading
    hearth: Reading
    diameter: float = Field(0.012, gt=0.003, lt=0.05, description="of a pellet, in m")
    voidage: float = Field(0.40, gt=0.2, lt=0.7)
    water: float = Field(0.095, ge=0, lt=0.3, description="kg for each kg of dry green pellets")
    feo: float = Field(0.16, ge=0, lt=0.35, description="mass fraction in the green pellets")
    oxidising: list[str] = Field(["PH", "F"], min_length=1, description="the preheating and firing zones")
    windboxes: list[Windbox] = Field(min_length=2, description="in order, lengths in m; in upflow the inlet is below")

    def list_readings(self) -> list[tuple[str, str, Reading]]:
        """Name, kind and source of each input: speed, depth, hearth, all inlets, all differentials, known outlets."""
        boxes = list(enumerate(self.windboxes, 1))
        return [
            ("speed", "speed", self.speed),
            ("depth", "length", self.depth),
            ("hearth", "length", self.hearth),
            *((f"inlet {number}", "temperature", box.inlet) for number, box in boxes),
            *((f"differential {number}", "pressure", box.differential) for number, box in boxes),
            *((f"outlet {number}", "temperature", box.outlet) for number, box in boxes if box.outlet),
        ]

    @property
    def tags(self) -> list[str]:
        return list(
            dict.fromkeys(tag for *_, reading in self.list_readings() for tag in (*reading.tags, *reading.minus))
        )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for name, kind, reading in self.list_readings():
            if reading.unit not in UNITS[kind]:
                raise ValueError(f"the unit of {name} is {reading.unit!r}; use one of {', '.join(UNITS[kind])}")
        if unknown := set(self.oxidising) - {box.zone for box in self.windboxes}:
            raise ValueError(f"`oxidising` names {sorted(unknown)}, but no windbox is in such a zone")
        return self
