"""Heat transfer, drying and oxidation in one column of a straight-grate bed as it moves through the furnace.

docs/simulators.md describes the model. Units are SI; temperatures are in °C unless named kelvin.
"""

from math import exp, expm1, log, sqrt
from typing import NamedTuple

import numpy as np
from numba import njit

from pipeline.arrays import Array

R, PRESSURE, KELVIN = 8.314, 101325.0, 273.15
# kg/m³, J/(kg K), and the J released and kg of oxygen used per mole of magnetite.
PELLET_DENSITY, WATER_HEAT, OXIDATION_HEAT, OXYGEN_USE = 3500.0, 4186.0, 118e3, 0.008
GRATE_CAPACITY, GRATE_TRANSFER = 2.7e5, 1500.0  # J/(m² K) and W/(m² K); typical values
END, DOWN, INLET, DROP, HUMIDITY, OXYGEN = range(6)  # the columns of the windbox table
TEMPERATURE, VELOCITY, GAS_OXYGEN, OXIDATION, MOISTURE = range(5)  # the fields
MIN_OXIDATION_KELVIN = 500  # below it, the Arrhenius rate is negligible and is not computed
compiled = njit(cache=True, nogil=True, fastmath={"contract", "arcp", "nsz"}, error_model="numpy")


class Bed(NamedTuple):
    """The properties and initial temperatures of a bed. The defaults are typical values, not those of a real plant."""

    speed: float = 0.048
    depth: float = 0.35  # of the green pellets
    hearth: float = 0.08  # the depth of the fired pellets under them
    diameter: float = 0.012
    voidage: float = 0.40
    water: float = 0.095  # kg per kg of dry pellets
    feo: float = 0.16  # mass fraction
    pressure_share: float = 0.6  # of the measured differential that falls across the bed
    leak: float = 0.4  # the share of cold air in a windbox reading
    diffusivity_ratio: float = 0.07  # effective over free diffusivity
    green_temperature: float = 25.0
    hearth_temperature: float = 60.0
    grate_temperature: float = 80.0
    solid_heat: float = 630.0  # specific heat at 0 °C; it rises by `solid_slope` per kelvin up to `max_solid_heat`
    solid_slope: float = 0.8
    max_solid_heat: float = 940.0
    air_heat: float = 1005.0
    air_slope: float = 0.18
    fixed_transfer: float = 0.0  # if not zero, these two replace the correlations, to compare with exact solutions
    fixed_flux: float = 0.0


class Solution(NamedTuple):
    fields: Array  # indexed by field, green row from the top, and column; each a mean over the column's time
    peak: Array  # each green row's highest temperature
    final_oxidation: Array
    readings: Array  # each windbox's exit gas temperature, with the leak
    balances: Array  # rows: energy, water, oxygen; columns: the change in the bed, and that in the gas


def solve_bed(windboxes: Array, bed: Bed, rows: int, columns: int) -> Solution:
    """Simulate one column of the bed from the first windbox to the last.

    The gas flux follows Ergun's equation, heat transfer the Wakao–Kagei correlation, and oxidation a shrinking core.

    Parameters:
        windboxes: A row per windbox, with its `END` in metres, whether the gas flows `DOWN`, the `INLET` temperature,
            the pressure `DROP`, the `HUMIDITY` per kg of dry gas, and the `OXYGEN` mass fraction.
        rows: The number of cells over the depth of the green pellets.
        columns: The number of steps along the grate.

    Example:
        >>> from pipeline.physics.machine import NOMINAL
        >>> solve_bed(NOMINAL, Bed(), rows=8, columns=128).fields.shape
        (5, 8, 128)
    """
    return Solution(*_integrate_bed(np.ascontiguousarray(windboxes, float), Bed(*map(float, bed)), rows, columns))


@compiled
def _compute_solid_enthalpy(bed: Bed, temperature: float) -> float:
    capped = min(temperature, _compute_knee(bed))
    return (bed.solid_heat + bed.solid_slope / 2 * capped) * capped + bed.max_solid_heat * (temperature - capped)


@compiled
def _compute_knee(bed: Bed) -> float:
    """Return the temperature at which the specific heat reaches `max_solid_heat`."""
    return (bed.max_solid_heat - bed.solid_heat) / bed.solid_slope if bed.solid_slope else 1e9


@compiled
def _solve_quadratic(quadratic: float, linear: float, value: float) -> float:
    """Solve `quadratic * x**2 + linear * x = value` for x, in a form that also holds for `quadratic` = 0."""
    return 2 * value / (linear + sqrt(linear * linear + 4 * quadratic * value))


@compiled
def _compute_solid_temperature(bed: Bed, energy: float, water: float) -> float:
    knee = _compute_knee(bed)
    excess = energy - _compute_solid_enthalpy(bed, knee) - WATER_HEAT * water * knee
    if excess > 0:
        return knee + excess / (bed.max_solid_heat + WATER_HEAT * water)
    return _solve_quadratic(bed.solid_slope / 2, bed.solid_heat + WATER_HEAT * water, energy)


@compiled
def _compute_vapour_enthalpy(temperature: float) -> float:
    return 2.501e6 + (1830 + 0.33 * temperature) * temperature


@compiled
def _compute_gas_temperature(bed: Bed, enthalpy: float, humidity: float) -> float:
    sensible = enthalpy - 2.501e6 * humidity
    return _solve_quadratic(bed.air_slope / 2 + 0.33 * humidity, bed.air_heat + 1830 * humidity, sensible)


@compiled
def _compute_gas_heat(bed: Bed, temperature: float, humidity: float) -> float:
    return bed.air_heat + bed.air_slope * temperature + humidity * (1830 + 0.66 * temperature)


@compiled
def _compute_volume(temperature: float, humidity: float) -> float:
    """Return the volume of moist gas per kg of dry gas."""
    return 287 / PRESSURE * (temperature + KELVIN) * (1 + 1.608 * humidity)


@compiled
def _compute_flux(bed: Bed, drop: float, height: Array, gas: Array, humidity: Array) -> float:
    """Return the dry-gas mass flux. Ergun's equation, summed over the cells, is a quadratic in it."""
    viscous = inertial = 0.0
    for cell in range(len(height)):
        length = height[cell] * _compute_volume(gas[cell], humidity[cell])
        viscous += length * 1.88e-5 * exp(0.67 * log((gas[cell] + KELVIN) / 300))
        inertial += length * (1 + humidity[cell])
    packing = (1 - bed.voidage) / (bed.voidage**3 * bed.diameter)
    viscous *= 150 * packing * (1 - bed.voidage) / bed.diameter
    return max(_solve_quadratic(1.75 * packing * inertial, viscous, bed.pressure_share * drop), 1e-6)


@compiled
def _compute_heat_flow(conductance: float, capacity: float, difference: float, dt: float) -> float:
    """Return the mean heat flow over `dt`, which is exact if the gas temperature is constant."""
    return -expm1(-conductance * dt / capacity) * capacity * difference / dt


@compiled
def _compute_evaporation(
    solid: float, water: float, humidity: float, flux: float, ntu: float, heat: float, step_gain: float
) -> float:
    """Return the evaporation rate, which is negative for condensation.

    `ntu` is the number of transfer units, and `step_gain` is the time step divided by the cell's heat capacity.
    The terms in `slope` make this stiff step implicit.
    """
    shifted = solid + KELVIN - 46.13
    vapour_pressure = exp(23.1964 - 3816.44 / shifted)
    dry_pressure = max(PRESSURE - vapour_pressure, 0.1 * PRESSURE)
    saturated = 0.622 * vapour_pressure / dry_pressure
    slope = saturated * 3816.44 / shifted**2 * (PRESSURE / dry_pressure if dry_pressure > 0.1 * PRESSURE else 1.0)
    driving_force = saturated + slope * heat * step_gain - humidity
    wetness = 1.0 if driving_force < 0 else min(max(water / 0.05, 0.02), 1.0)
    transfer = -flux * expm1(-wetness * ntu)
    latent = _compute_vapour_enthalpy(solid) - WATER_HEAT * solid
    return transfer * driving_force / (1 + transfer * slope * latent * step_gain)


@compiled
def _shrink_core(
    bed: Bed, core: float, solid: float, peak: float, oxygen_pressure: float, nusselt: float, dt: float
) -> float:
    """Return the relative radius of the unreacted core after `dt`."""
    kelvin = solid + KELVIN
    excess = max(oxygen_pressure - PRESSURE * exp(32.07 - 55950 / kelvin), 0.0) / (R * kelvin)
    diffusivity = 2.1e-5 * exp(1.7 * log(kelvin / 300))
    pore_diffusivity = bed.diffusivity_ratio * diffusivity * (0.05 + 0.95 / (1 + exp((peak - 1100) / 40)))
    radius = bed.diameter / 2
    resistance = core**2 * bed.diameter / (nusselt * diffusivity) + radius * core * (1 - core) / pore_diffusivity
    resistance += exp(68000 / (R * kelvin)) / 60
    return max(0.0, core - 4 * excess * dt / (_count_magnetite(bed) * radius * resistance))


@compiled
def _count_magnetite(bed: Bed) -> float:
    """Return the moles of magnetite per cubic metre of pellet."""
    return PELLET_DENSITY * bed.feo / 0.071844


@compiled
def _integrate_bed(windboxes: Array, bed: Bed, rows: int, columns: int) -> tuple[Array, Array, Array, Array, Array]:
    cells = rows + (rows // 4 if bed.hearth > 0 else 0)
    green = np.arange(cells) < rows
    height = np.where(green, bed.depth / rows, bed.hearth / max(cells - rows, 1))
    mass = PELLET_DENSITY * (1 - bed.voidage) * height
    solid = np.where(green, bed.green_temperature, bed.hearth_temperature)
    water = np.where(green, bed.water, 0.0)
    core = np.where(green & (bed.feo > 0), 1.0, 0.0)
    energy = np.array([_compute_solid_enthalpy(bed, initial) for initial in solid]) + WATER_HEAT * water * solid
    peak, mean_gas, mean_humidity, grate = solid.copy(), solid.copy(), np.full(cells, 0.01), bed.grate_temperature
    moles = _count_magnetite(bed) * (1 - bed.voidage) * height
    surface = 6 * (1 - bed.voidage) / bed.diameter

    fields, exit_gas = np.zeros((columns, rows, 5), np.float32), np.zeros(len(windboxes))
    balances = np.zeros((3, 2))
    balances[:, 0] = -(np.sum(mass * energy) + GRATE_CAPACITY * grate), np.sum(mass * water), np.sum(moles * core**3)
    width, position, column, box = windboxes[-1, END] / columns, 0.0, 0, 0
    while column < columns and box < len(windboxes):
        edge = min((column + 1) * width, windboxes[box, END])
        dt, share = (edge - position) / bed.speed, (edge - position) / width
        down, gas, humidity = windboxes[box, DOWN] > 0, windboxes[box, INLET], windboxes[box, HUMIDITY]
        oxygen = windboxes[box, OXYGEN] * (1 + humidity)
        enthalpy = (bed.air_heat + bed.air_slope / 2 * gas) * gas + humidity * _compute_vapour_enthalpy(gas)
        entering = enthalpy, humidity, oxygen
        flux = bed.fixed_flux or _compute_flux(bed, windboxes[box, DROP], height, mean_gas, mean_humidity)
        # Nu = 2 + 1.1 Pr^(1/3) Re^0.6, with the parts of Re that are the same in every cell taken out.
        convection = 1.1 * 0.71 ** (1 / 3) * (flux * bed.diameter / 1.88e-5) ** 0.6
        cached_humidity, humidity_factor = -1.0, 1.0
        for order in range(cells + 1):
            cell = order if down else cells - order
            capacity_flow = flux * _compute_gas_heat(bed, gas, humidity)
            if cell == cells:  # The grate is one more cell, which only exchanges heat.
                conductance = -capacity_flow * expm1(-GRATE_TRANSFER / capacity_flow)
                heat = _compute_heat_flow(conductance, GRATE_CAPACITY, gas - grate, dt)
                grate += heat * dt / GRATE_CAPACITY
                enthalpy -= heat / flux
                gas = _compute_gas_temperature(bed, enthalpy, humidity)
                continue
            solid_before, water_before, core_before = solid[cell], water[cell], core[cell]
            if humidity != cached_humidity:
                cached_humidity, humidity_factor = humidity, (1 + humidity) ** 0.6
            log_ratio = log((gas + KELVIN) / 300)
            nusselt = 2 + convection * humidity_factor * exp(-0.6 * 0.67 * log_ratio)
            transfer = bed.fixed_transfer or 1 / (bed.diameter * (exp(-0.8 * log_ratio) / (0.0263 * nusselt) + 0.1))
            ntu = transfer * surface * height[cell] / capacity_flow
            solid_heat = min(bed.solid_heat + bed.solid_slope * solid_before, bed.max_solid_heat)
            capacity = mass[cell] * (solid_heat + WATER_HEAT * water_before)
            heat = _compute_heat_flow(-capacity_flow * expm1(-ntu), capacity, gas - solid_before, dt)

            evaporated = reacted = 0.0
            if water_before > 0 or solid_before < 100:
                evaporated = _compute_evaporation(solid_before, water_before, humidity, flux, ntu, heat, dt / capacity)
                evaporated = min(max(evaporated, -flux * humidity), water_before * mass[cell] / dt)
            if core_before > 0 and solid_before + KELVIN > MIN_OXIDATION_KELVIN:
                oxygen_pressure = 0.905 * PRESSURE * oxygen / (1 + 1.608 * humidity)
                core[cell] = _shrink_core(bed, core_before, solid_before, peak[cell], oxygen_pressure, nusselt, dt)
                reacted = moles[cell] * (core_before**3 - core[cell] ** 3) / dt
                if reacted > flux * oxygen / OXYGEN_USE:
                    reacted = flux * oxygen / OXYGEN_USE
                    core[cell] = max(core_before**3 - reacted * dt / moles[cell], 0.0) ** (1 / 3)

            net = heat - evaporated * _compute_vapour_enthalpy(solid_before)
            energy[cell] += (net + OXIDATION_HEAT * reacted) * dt / mass[cell]
            water[cell] -= evaporated * dt / mass[cell]
            water[cell] *= water[cell] > 1e-15  # Rounding must not leave a dry cell wet.
            solid[cell] = _compute_solid_temperature(bed, energy[cell], water[cell])
            peak[cell] = max(peak[cell], solid[cell])
            gas_before, mean_humidity[cell] = gas, humidity + evaporated / flux / 2
            mean_oxygen = oxygen - OXYGEN_USE * reacted / flux / 2
            enthalpy, humidity = enthalpy - net / flux, humidity + evaporated / flux
            oxygen -= OXYGEN_USE * reacted / flux
            gas = _compute_gas_temperature(bed, enthalpy, humidity)
            mean_gas[cell] = (gas_before + gas) / 2
            if cell < rows:
                fields[column, cell, TEMPERATURE] += share * (solid_before + solid[cell]) / 2
                fields[column, cell, VELOCITY] += share * flux * _compute_volume(mean_gas[cell], mean_humidity[cell])
                fields[column, cell, GAS_OXYGEN] += share * mean_oxygen / (1 + mean_humidity[cell])
                fields[column, cell, OXIDATION] += share * (1 - (core_before**3 + core[cell] ** 3) / 2)
                fields[column, cell, MOISTURE] += share * (water_before + water[cell]) / 2

        exit_gas[box] += gas * (edge - position) / (windboxes[box, END] - (windboxes[box - 1, END] if box else 0.0))
        balances[0, 1] += flux * dt * (entering[0] - enthalpy)
        balances[1, 1] += flux * dt * (humidity - entering[1])
        balances[2, 1] += flux * dt * (entering[2] - oxygen)
        position = edge
        column += (column + 1) * width - edge < 1e-9
        box += windboxes[box, END] - edge < 1e-9

    oxidised = balances[2, 0] - np.sum(moles * core**3)
    balances[0, 0] += np.sum(mass * energy) + GRATE_CAPACITY * grate
    balances[0, 1] += OXIDATION_HEAT * oxidised
    balances[1, 0] -= np.sum(mass * water)
    balances[2, 0] = OXYGEN_USE * oxidised
    readings = (1 - bed.leak) * exit_gas + bed.leak * 25
    return fields.transpose(2, 1, 0), peak[:rows], 1 - core[:rows] ** 3, readings, balances
