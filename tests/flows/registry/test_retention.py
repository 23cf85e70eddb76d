"""Retention on real git and DVC, with stand-ins for the trained files."""

import base64
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from dvc.repo import Repo

from flows.adapters.dvc import get_cache_file, list_cached_listings, read_dvc_file
from flows.adapters.files import write_atomically
from flows.registry.commits import push_sensors
from flows.registry.retention import prune_versions
from flows.registry.store import Registry, VersionRecord
from flows.workspace.commits import commit_files, update_repository_files
from flows.workspace.paths import Workspace
from helpers import run_program

STAGES = "stages:\n" + "".join(f"  {name}: {{foreach: [a], do: {{cmd: echo}}}}\n" for name in ("encoder", "select"))


class Plant:
    """Four nights, each with a delivery and a version. Only v1 is tagged, and the cache has been moved."""

    def __init__(self, directory):
        self.cache, self.workspace = directory / "cache", Workspace(root := directory / "plant")
        run_program(directory, "git", "init", root)
        write_atomically(root / ".dvc/config", "[cache]\n    dir = ../../cache\n")
        write_atomically(root / "dvc.yaml", STAGES)
        update_repository_files(self.workspace)
        self.registry, self.listings = Registry(self.workspace, "a"), []
        for version in ("v1", "v2", "v3", "v4"):
            write_atomically(root / f"data/a/archive/{version}.csv", f"rows of {version}")
            write_atomically(root / f"models/a/{version}/model.npz", f"model {version}")
            with Repo(str(root)) as repo:
                repo.add([str(root / "data/a/archive"), str(root / "models/a" / version)])
            pointer = root / "data/a/archive.dvc"
            write_atomically(root / "data/a.dvc", pointer.read_text().replace("path: archive", "path: a/archive"))
            self.listings.append(read_dvc_file(pointer)["outs"][0]["md5"])
            self.registry.state.versions[version] = VersionRecord(created="", rmse=1, rmse_last_lab=1, simulated=True)
            self.registry.state.live = version
            self.registry.save_state()
            commit_files(self.workspace, self.workspace.list_committed_paths("a"), version, "a-v1" * (version == "v1"))
            pointer.unlink()
            (root / "data/a.dvc").rename(directory / "a.dvc")
        (directory / "a.dvc").rename(root / "data/a.dvc")

    def run_dvc(self, *arguments):
        run_program(self.workspace.root, "dvc", *arguments)

    def push(self):
        push_sensors(self.workspace, {self.registry: "a"}, math.inf)

    def prune(self):
        """Return the kept versions, and the nights whose listing is kept."""
        prune_versions(self.registry, keep_count=1)
        cached = list_cached_listings(self.cache)
        return list(self.registry.state.versions), [night for night in range(4) if self.listings[night] in cached]


@pytest.fixture
def site(tmp_path):
    return Plant(tmp_path)


def test_without_a_remote_old_versions_and_listings_leave_a_moved_cache(site):
    assert site.prune() == (["v3", "v4"], [0, 3])
    contents = {file.read_text() for file in site.cache.glob("files/md5/*/*") if file.suffix != ".dir"}
    assert contents == {"model v3", "model v4", *(f"rows of v{number}" for number in (1, 2, 3, 4))}


def test_a_version_that_has_served_stays(site):
    prune_versions(site.registry, keep_count=1, find_served=lambda: {"v1"})
    assert list(site.registry.state.versions) == ["v1", "v3", "v4"]
    assert "model v1" in {file.read_text() for file in site.cache.glob("files/md5/*/*")}


def test_nothing_is_removed_before_the_default_remote_has_it(site, tmp_path):
    everything = (["v1", "v2", "v3", "v4"], [0, 1, 2, 3])
    site.run_dvc("remote", "add", "-d", "store", tmp_path / "first")
    assert site.prune() == everything
    site.push()
    site.run_dvc("remote", "modify", "store", "url", tmp_path / "second")
    assert site.prune() == everything
    site.push()
    assert site.prune() == (["v3", "v4"], [0, 3])
    assert all(get_cache_file(tmp_path / "second", digest).exists() for digest in site.listings)
    assert "model v1" in {file.read_text() for file in tmp_path.glob("second/files/md5/*/*")}


def test_a_password_that_is_not_committed_also_serves_the_push_of_a_tag(site):
    stored = {}

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            is_authorized = self.headers["Authorization"] == f"Basic {base64.b64encode(b'plant:s3cret').decode()}"
            if self.command == "POST":
                content = b""
                while size := int(self.rfile.readline(), 16):  # It is sent in chunks.
                    content += self.rfile.read(size + 2)[:size]
                stored.update({self.path: content} if is_authorized else {})
            self.send_response(401 if not is_authorized else 200 if self.path in stored else 404)
            self.send_header("Content-Length", str(len(stored.get(self.path, b""))))
            self.end_headers()
            self.wfile.write(stored.get(self.path, b"") * (self.command != "HEAD"))

        do_GET = do_HEAD = do_POST = handle_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = f"url = http://127.0.0.1:{server.server_port}\nauth = basic\nuser = plant\npassword = s3cret\n"
        with (config_file := site.workspace.root / ".dvc/config").open("a") as file:
            file.write(f"[core]\nremote = store\n['remote \"store\"']\n{options}")
        commit_files(site.workspace, [config_file], "Add a remote", "a-v4")
        site.push()
        server.shutdown()
    assert "s3cret" not in run_program(site.workspace.root, "git", "show", "a-v4").stdout
    assert {f"/files/md5/{digest[:2]}/{digest[2:]}" for digest in site.listings} <= set(stored)


def test_a_remote_that_is_not_the_default_is_only_asked(site, tmp_path):
    site.run_dvc("remote", "add", "store", tmp_path / "store")
    site.run_dvc("push", "-r", "store", "models/a/v2.dvc")
    site.push()
    assert site.prune() == (["v1", "v3", "v4"], [0, 1, 2, 3])
