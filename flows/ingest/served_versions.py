"""The versions that have predictions in the log, which retention keeps so that those can be traced."""

from pyarrow import parquet

from flows.ingest.journal import LAST_ARCHIVED_PREDICTION, open_journal
from flows.registry.live_shadow import read_shadow
from flows.workspace.paths import Workspace


def find_served_versions(workspace: Workspace, data_name: str, sensor: str) -> set[str]:
    """Live or in shadow. The version that has just been put in shadow counts too."""
    with open_journal(workspace, sensor) as journal:
        query = f"SELECT DISTINCT version FROM predictions WHERE rowid > {LAST_ARCHIVED_PREDICTION}"
        query += " UNION SELECT version FROM shadow_predictions"
        versions = {version for (version,) in journal.database.execute(query)}
    for file in workspace.get_served_directory(data_name, sensor).glob("*.parquet"):
        versions.update(parquet.ParquetFile(file).read(["version"])["version"].unique().to_pylist())
    return versions | ({shadow.version} if (shadow := read_shadow(workspace, sensor)) else set())
