"""Parsing and formatting of durations such as `1h 30min`."""

import re

UNIT_SECONDS = {"w": 604800.0, "d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 0.001}
UNIT_ALIASES = {"weeks?": "w", "days?": "d", "hours?|hrs?": "h", "minutes?|mins|m": "min", "seconds?|secs?": "s"}
TERM_PATTERN = r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*"


def parse_duration(text: str | None) -> float:
    """Convert a duration to seconds. None gives zero.

    Example:
        >>> parse_duration("1h 30min")
        5400.0
    """
    if text is None:
        return 0.0
    terms = re.findall(TERM_PATTERN, text.lower()) if re.fullmatch(f"({TERM_PATTERN})+", text.lower()) else []
    terms = [(count, _normalize_unit(unit)) for count, unit in terms]
    if not terms or any(unit not in UNIT_SECONDS for _, unit in terms):
        raise ValueError(f"{text!r} is no duration; give a number and a unit, such as 30s, 15min, 4h or 7d")
    return sum(float(count) * UNIT_SECONDS[unit] for count, unit in terms)


def format_duration(duration: float) -> str:
    """Format seconds in the largest unit that gives at least 1, in a form that `parse_duration` accepts."""
    unit = next((unit for unit in ("d", "h", "min") if duration >= UNIT_SECONDS[unit]), "s")
    return f"{duration / UNIT_SECONDS[unit]:.4g}{unit}"


def describe_duration(duration: float) -> str:
    """Format seconds for an operator, in at most two whole units.

    Example:
        >>> describe_duration(24861), describe_duration(42.7), describe_duration(86400)
        ('6 h 54 min', '42 s', '1 d')
    """
    days, hours, minutes = duration // 86400, duration % 86400 // 3600, duration % 3600 // 60
    terms = [(days, "d"), (hours, "h")] if days else [(hours, "h"), (minutes, "min")]
    return " ".join(f"{count:.0f} {unit}" for count, unit in terms if count) or f"{duration // 1:.0f} s"


def _normalize_unit(unit: str) -> str:
    return next((symbol for pattern, symbol in UNIT_ALIASES.items() if re.fullmatch(pattern, unit)), unit)
