"""Store fitted objects as a JSON outline and arrays in one npz file, so that loading runs no foreign code."""

import io
import json
import pkgutil
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pipeline.arrays import Array
from pipeline.errors import InputError
from pipeline.serialization.format_1 import migrate_object
from pipeline.serialization.schema import STORED_TYPES

TYPE_NAMES = {f"pipeline.{path}": name for name, (path, _) in STORED_TYPES.items()}


class Serializable:
    """An object that can be stored, given an entry in `schema`. Attributes with a leading underscore are caches."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def to_stored(self) -> "Serializable":
        """Return the object to store instead of this one."""
        return self


def serialize(instance: Serializable, compressed: bool = False) -> bytes:
    buffer = io.BytesIO()
    serialize_to_file(buffer, instance, compressed)
    return buffer.getvalue()


def serialize_to_file(file: BinaryIO, instance: Serializable, compressed: bool = False) -> None:
    """Write `instance` to `file`. Equal objects give equal bytes, which lets DVC skip a stage."""
    arrays: dict[str, Any] = {}
    arrays["outline"] = np.frombuffer(json.dumps(_encode_value(instance, arrays)).encode(), np.uint8)
    (np.savez_compressed if compressed else np.savez)(file, allow_pickle=False, **arrays)


def deserialize[T: Serializable](source: bytes | Path, expected_type: type[T]) -> T:
    """Read an object of `expected_type` that this release or an earlier one stored."""
    with np.load(io.BytesIO(source) if isinstance(source, bytes) else source, allow_pickle=False) as arrays:
        instance = _decode_value(json.loads(arrays["outline"].tobytes()), arrays)
    if not isinstance(instance, expected_type):
        raise InputError(f"Expected a stored {expected_type.__name__}, but found a {type(instance).__name__}.")
    return instance


@cache
def get_attribute_names(type_name: str) -> dict[str, str]:
    """Map each stored field name of a type to its attribute."""
    fields = (field.rpartition(":") for field in STORED_TYPES[type_name][1].split())
    return {stored_name or attribute.rstrip("_"): attribute for stored_name, _, attribute in fields}


def _encode_value(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, Serializable):
        return _encode_object(value.to_stored(), arrays)
    if isinstance(value, np.ndarray):
        name = f"a{len(arrays)}"
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name}
    if isinstance(value, dict):
        return {"items": {key: _encode_value(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode_value(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _encode_object(instance: Serializable, arrays: dict[str, Array]) -> dict[str, Any]:
    path, state = f"{type(instance).__module__}:{type(instance).__name__}", instance.__getstate__()
    if path not in TYPE_NAMES:
        raise TypeError(f"{path} has no entry in pipeline.serialization.schema.")
    attributes = get_attribute_names(TYPE_NAMES[path])
    if unlisted := sorted(state.keys() - attributes.values()):
        raise TypeError(f"The entry of {path} in pipeline.serialization.schema lacks the attributes {unlisted}.")
    fields = {name: _encode_value(state[key], arrays) for name, key in attributes.items() if key in state}
    return {"type": TYPE_NAMES[path], "fields": fields}


def _decode_value(outline: Any, arrays: Any) -> Any:
    match outline:
        case list():
            return [_decode_value(item, arrays) for item in outline]
        case {"array": name}:
            return arrays[name]
        case {"items": items}:
            return {key: _decode_value(item, arrays) for key, item in items.items()}
        case {"type": type_name, "fields": fields}:
            return _decode_object(type_name, fields, arrays)
        case {"part": class_path, "state": {"items": state}}:
            return _decode_object(*migrate_object(class_path, state), arrays)
    return outline


def _decode_object(type_name: str, fields: dict[str, Any], arrays: Any) -> Serializable:
    if type_name not in STORED_TYPES:
        raise InputError(f"The file names the type {type_name!r}, which labnow does not store.")
    cls, attributes = pkgutil.resolve_name(f"pipeline.{STORED_TYPES[type_name][0]}"), get_attribute_names(type_name)
    instance: Serializable = cls.__new__(cls)
    vars(instance).update({attributes[name]: _decode_value(value, arrays) for name, value in fields.items()})
    return instance
