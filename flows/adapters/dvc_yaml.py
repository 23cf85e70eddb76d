"""Parse and dump DVC's YAML files with a cache, and dvc.lock stage by stage.

DVC's YAML library is pure Python. DVC parses params.yaml for each stage that it checks, and parses and dumps all of
dvc.lock after each stage that it runs, so a night's time would grow with the square of the number of sensors.
"""

import io
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

from ruamel.yaml import YAML, YAMLError

LOCK_HEADER = "schema: '2.0'\nstages:\n"
STAGE_START = re.compile(r"^(?=  \w)", re.MULTILINE)
CACHE_SIZE = 4096  # stages and small files; 50 sensors have 200 stages and some hundred .dvc files


@lru_cache(2)
def parse_document(text: str) -> Any:
    """The result is shared between callers, and must not be modified."""
    header, *blocks = STAGE_START.split(text)
    if header == LOCK_HEADER and blocks:
        try:
            documents = [_parse_text(LOCK_HEADER + block) for block in blocks]
            stages = {name: stage for document in documents for name, stage in document["stages"].items()}
            if len(stages) == len(blocks) and all(len(document) == 2 for document in documents):
                return documents[0] | {"stages": stages}
        except YAMLError, AttributeError:
            pass  # An alias spans two stages, or the file is damaged.
    return _parse_text(text)


def install_yaml_cache() -> None:
    """Make DVC use the cache in this process. It reads and writes the same content as without it."""
    from dvc.utils import strictyaml
    from dvc.utils.serialize import _yaml

    parse_uncached, dump_uncached = _yaml.parse_yaml, _yaml._dump
    stage_texts: dict[str, str] = {}

    def parse_yaml(text: str, path: str, typ: str = "safe") -> Any:
        if typ == "safe" or Path(path).name == "dvc.lock":
            try:
                return _copy_tree(parse_document(text)) or {}
            except YAMLError:
                pass  # DVC raises its own error for it.
        return parse_uncached(text, path, typ)

    def dump_stage(name: str, stage: Any) -> str:
        if (key := repr((name, stage))) not in stage_texts:
            dump_uncached({"stages": {name: stage}}, buffer := io.StringIO())
            stage_texts[key] = buffer.getvalue().removeprefix("stages:\n")
        return stage_texts[key]

    def dump_yaml(document: Any, stream: TextIO) -> None:
        is_lock = type(document) is dict and list(document) == ["schema", "stages"] and document["schema"] == "2.0"
        if is_lock and document["stages"]:
            stream.write(LOCK_HEADER + "".join(dump_stage(*item) for item in _copy_tree(document["stages"]).items()))
        else:
            dump_uncached(document, stream)

    _yaml.parse_yaml, strictyaml.parse_yaml, _yaml._dump = parse_yaml, parse_yaml, dump_yaml


@lru_cache(CACHE_SIZE)
def _parse_text(text: str) -> Any:
    return YAML(typ="safe").load(text)


def _copy_tree(node: Any) -> Any:
    """Unlike `deepcopy`, it shares no node within the copy, whose dump therefore has no anchors."""
    if isinstance(node, dict):
        return {key: _copy_tree(value) for key, value in node.items()}
    return [_copy_tree(item) for item in node] if isinstance(node, list) else node
