"""Reading with the parse cache gives the bytes of a full read, whatever has been delivered."""

from unittest import mock

import numpy as np
import pytest

from flows.ingest.parse_cache import ParseCache
from flows.ingest.reader import RecordReader
from flows.ingest.record import Record
from flows.stages import Stages
from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from helpers import create_api_client, post_table, replace_in_file
from pipeline.serialization import serialize

OPERATIONS = "add", "add", "overwrite", "append", "remove", "damage", "post"


def read_archive(workspace, cache):
    """Return all that `prepare` uses of the archive, and the names of the deliveries that were parsed."""
    params, record = load_params(workspace), Record(workspace, "quality")
    record.archive_pending()
    reader = RecordReader(params, "quality", params.sensors["quality"].prepare, disk_cache=cache)
    with mock.patch.object(reader, "_parse_item", wraps=reader._parse_item) as parse_item:
        content = reader.read_deliveries(record.archive.list_deliveries())
    if cache:
        cache.remove_unused_files()
    result = serialize(content.assembled.dataset), content.assembled.notes, content.digests, content.rejected
    return result, [call.args[0].name for call in parse_item.call_args_list]


def create_cache(workspace) -> ParseCache:
    return Stages(workspace, "quality", load_params(workspace).sensors["quality"])._create_parse_cache()


@pytest.mark.parametrize("seed", range(3))
def test_a_cached_read_equals_a_full_read_after_each_delivery(site, plant, seed):
    rng, workspace, paths = np.random.default_rng(seed), Workspace(site.root), []
    for index, operation in enumerate(["add", *rng.permutation(OPERATIONS)]):
        path = paths[rng.integers(len(paths))] if paths and operation != "add" else None
        kind = path.partition("/")[0] if path else rng.choice(["process", "lab"])
        start = rng.integers(195, 215)  # so that deliveries overlap, and correct one another
        table = plant.process[6 * start : 6 * start + 40] if kind == "process" else plant.lab[start : start + 8]
        column = "flow" if kind == "process" else "quality"
        table = table.assign(**{column: table[column] + rng.normal(0, 0.1)})
        if operation == "post":
            post_table(
                create_api_client(site.root), "lab", plant.lab[190:192].assign(quality=lambda lab: lab["quality"] + 0.1)
            )
        elif not path:
            paths.append(f"{kind}/{index}.csv")
            site.write_file(paths[-1], table)
        elif operation == "remove":
            (site.root / "data/quality" / path).unlink()
            paths.remove(path)
        elif operation == "damage":
            (site.root / "data/quality" / path).write_text("no table")
        else:
            site.write_file(path, table, "a" if operation == "append" else "w")
        expected, _ = read_archive(workspace, None)
        assert read_archive(workspace, create_cache(workspace))[0] == expected
    assert read_archive(workspace, create_cache(workspace))[0] == expected


def test_only_new_deliveries_are_parsed_until_the_settings_change_or_a_file_is_damaged(site, plant):
    workspace = Workspace(site.root)
    assert read_archive(workspace, create_cache(workspace))[1] == []  # The first training has filled the cache.
    site.deliver(plant, 200, 230)
    expected, parsed = read_archive(workspace, cache := create_cache(workspace))
    assert sorted(parsed) == ["data/quality/lab/later.csv", "data/quality/process/later.csv"]

    (file := next(cache.directory.iterdir())).write_bytes(file.read_bytes()[:100])
    actual, parsed = read_archive(workspace, create_cache(workspace))
    assert (actual, len(parsed)) == (expected, 1)

    (file := next(cache.directory.glob("*.f8"))).write_bytes((1000 * np.fromfile(file)).tobytes())
    actual, parsed = read_archive(workspace, create_cache(workspace))
    assert (actual, len(parsed)) == (expected, 1)

    replace_in_file(site.root / "params.yaml", "timezone: null", 'timezone: "Asia/Tokyo"')
    actual, parsed = read_archive(workspace, create_cache(workspace))
    assert actual != expected
    assert len(parsed) == len(list(cache.directory.glob("*.pickle"))) == 4
