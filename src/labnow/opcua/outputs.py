"""From a field of a sensor's answer to a value in a node's own data type, with a quality."""

import datetime
import math
from typing import Any

from asyncua import ua

from labnow.live.schemas import LatestPrediction
from labnow.opcua.session import Variable
from pipeline.errors import InputError

HEARTBEAT = "heartbeat"
HEARTBEAT_PERIOD = 2**15  # so that it fits the 16-bit integers of most controllers
FIELD_TYPES = {name: field.annotation for name, field in LatestPrediction.model_fields.items()} | {HEARTBEAT: int}
# Their quality follows the status. The others keep Good, since a client cannot read the content of a Bad value.
NUMBER_FIELDS = {name for name, kind in FIELD_TYPES.items() if kind == float | None}
TIME_FIELDS = {"time", "for_time", *(name for name in FIELD_TYPES if name.endswith("_since"))}
CODED_FIELDS = {"status", "alert", "version", "shadow_version"}  # texts that a number can stand for
QUALITIES = {
    "ok": "Good",
    "weak": "Uncertain",
    "unchecked": "Uncertain",
    "disagrees": "UncertainSensorNotAccurate",
    "outside": "UncertainEngineeringUnitsExceeded",
    "degraded": "UncertainSubNormal",
    "warming": "UncertainInitialValue",
    "down": "BadOutOfService",
}
FLOAT_TYPES = (ua.VariantType.Float, ua.VariantType.Double)
TEXT_TYPES = (ua.VariantType.String, ua.VariantType.LocalizedText)
INTEGER_RANGES = {
    getattr(ua.VariantType, name): range(-(2 ** (bits - 1)), 2 ** (bits - 1)) if is_signed else range(2**bits)
    for bits, names in ((8, "Byte SByte"), (16, "UInt16 Int16"), (32, "UInt32 Int32"), (64, "UInt64 Int64"))
    for is_signed, name in enumerate(names.split())
}


def find_variant_type(field: str, variable: Variable | str) -> ua.VariantType:
    """Raise `InputError` with the rest of a sentence about the node if it cannot take `field`."""
    if isinstance(variable, str):
        raise InputError(variable)
    if not variable.allows(ua.AccessLevel.CurrentWrite):
        raise InputError("is not writable")
    is_number = field in NUMBER_FIELDS or FIELD_TYPES.get(field, int) in (int, int | None, bool)
    if (variant_type := variable.variant_type) == ua.VariantType.Variant:
        variant_type = ua.VariantType.Double if is_number else ua.VariantType.String
    allowed = [
        *TEXT_TYPES,
        *[*FLOAT_TYPES, *INTEGER_RANGES] * (is_number or field in CODED_FIELDS),
        *[ua.VariantType.DateTime] * (field in TIME_FIELDS),
        *[ua.VariantType.Boolean] * (FIELD_TYPES.get(field) is bool or field in ("alert", HEARTBEAT)),
    ]
    if variable.is_array or variant_type not in allowed:
        raise InputError(f"has the type {variant_type.name}{'[]' * variable.is_array}, which cannot hold `{field}`")
    return variant_type


def encode_field(field: str, answer: dict[str, Any], variant_type: ua.VariantType) -> tuple[Any, str]:
    """Return the content, which is None unless it can be used, and the name of its status code."""
    value, quality = answer.get(field), "Good"
    if field in NUMBER_FIELDS:
        quality = QUALITIES[answer["status"]]
        quality = "UncertainLastUsableValue" if quality == "Good" and answer["stale"] else quality
    elif value is None and field in answer and variant_type != ua.VariantType.DateTime:
        value = "" if variant_type in TEXT_TYPES else 0  # no alert, no shadow version, and so on
    if value is None or quality == QUALITIES["down"]:
        return None, QUALITIES["down"]
    content = _convert_value(field, value, answer, variant_type)
    is_out_of_range = variant_type in INTEGER_RANGES and content not in INTEGER_RANGES[variant_type]
    return (None, "BadOutOfRange") if is_out_of_range else (content, quality)


def create_variant(content: Any, variant_type: ua.VariantType) -> ua.Variant:
    """A missing `content` still has the node's type, which servers check. NaN shows also where quality is dropped."""
    if content is None:
        content = math.nan if variant_type in FLOAT_TYPES else ua.get_default_value(variant_type)
    if variant_type == ua.VariantType.LocalizedText and isinstance(content, str):
        content = ua.LocalizedText(content)
    return ua.Variant(content, variant_type)


def _convert_value(field: str, value: Any, answer: dict[str, Any], variant_type: ua.VariantType) -> Any:
    if field == HEARTBEAT:
        integers = INTEGER_RANGES.get(variant_type, range(2 if variant_type == ua.VariantType.Boolean else 2**32))
        value %= min(HEARTBEAT_PERIOD, integers.stop)
    if variant_type in TEXT_TYPES:
        return str(value).lower() if isinstance(value, bool) else str(value)
    if variant_type == ua.VariantType.DateTime:
        return datetime.datetime.fromisoformat(value).astimezone(datetime.UTC)
    if field == "status":
        value = answer["status_code"]
    elif isinstance(value, str):
        value = bool(value) if field == "alert" else int(value.removeprefix("v"))
    if variant_type == ua.VariantType.Boolean:
        return bool(value)
    return float(value) if variant_type in FLOAT_TYPES else round(value)
