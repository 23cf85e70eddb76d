"""A night without new data starts no Prefect server, and appears in its history all the same."""

import datetime

from flows.adapters.deferred_runs import defer_flow_run
from flows.workspace.paths import Workspace
from helpers import replace_in_file, run_labnow_json, run_program, serve_prefect, serve_webhook


def test_a_night_without_new_data_does_its_duties_and_is_imported_once(site, tmp_path):
    directory = Workspace(site.root).local_directory
    (directory / "server.log").unlink()
    run_program(site.root, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    with serve_webhook() as (address, received):
        replace_in_file(site.root / "params.yaml", "webhook: null", f"webhook: {address}")
        (decision,) = run_labnow_json(site.root, "nightly")
    end = datetime.datetime.now(datetime.UTC)
    assert (decision["decision"], [message["event"] for message in received]) == ("skipped", ["stale"])
    assert not (directory / "server.log").exists()
    assert "quality: skipped" in run_program(site.root, "git", "log", "-1").stdout
    assert any((tmp_path / "store").rglob("*.dir"))

    (record_file,) = (directory / "deferred-runs").iterdir()
    record_file.with_name("duplicate.json").write_bytes(record_file.read_bytes())
    record_file.with_name("damaged.json").write_text("{")
    with serve_prefect(site.root) as list_items:
        (night,) = [each for each in list_items("flow_runs") if each["name"] == "nightly by hand"]
        assert (night["state_type"], night["tags"]) == ("COMPLETED", [Workspace(site.root).tag])
        start_time, end_time = (datetime.datetime.fromisoformat(night[key]) for key in ("start_time", "end_time"))
        assert start_time < end_time < end
        tasks = {
            each["name"]: each["state_type"] for each in list_items("task_runs") if each["flow_run_id"] == night["id"]
        }
        assert tasks == dict.fromkeys(
            ["take in new files", "score the live version and test for drift", "commit", "push"], "COMPLETED"
        )
        (artifact,) = [each for each in list_items("artifacts") if each["flow_run_id"] == night["id"]]
        assert (artifact["key"], "No new data" in artifact["data"]) == ("quality-decision", True)
        assert [file.name for file in record_file.parent.iterdir()] == ["damaged.json"]

        def get_states():
            return [each["state_type"] for each in list_items("flow_runs") if each["name"] == "killed"]

        with defer_flow_run(directory, "nightly", "killed", "tag") as record:
            assert get_states() == []
            initial_content = (file := record_file.with_name(f"{record.id}.json")).read_bytes()
        file.write_bytes(initial_content)  # what a kill leaves
        assert get_states() == ["CRASHED"]
