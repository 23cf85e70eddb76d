"""Every route under every role, and the life of a token."""

import hashlib
import json
import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from flows.workspace.paths import Workspace
from helpers import create_api_client, replace_in_file, run_program, serve_prefect
from labnow.cli import main
from labnow.live.auth import get_required_role

ROLES = ["viewer", "operator", "engineer"]
PUBLIC_PATHS = {"/", "/sensors/{name}", "/health", "/static", "/docs", "/openapi.json"}
PUBLIC_PATHS |= {"/docs/swagger", "/docs/static"}
SENSOR = "/api/sensors/{name}"
# The least role, stated apart from the code. Any other GET is a viewer's, and any other method fails the test.
EXPECTED_ROLES = {
    f"POST {SENSOR}/what-if": "viewer",
    "POST /api/readings": "operator",
    f"POST {SENSOR}/readings": "operator",
    f"POST {SENSOR}/lab": "operator",
    f"POST {SENSOR}/lab/undo": "operator",
    f"POST {SENSOR}/feedback/freeze": "operator",
    f"POST {SENSOR}/feedback/unfreeze": "operator",
    f"POST {SENSOR}/alerts/{{alert_id}}/acknowledge": "operator",
    f"DELETE {SENSOR}/readings": "engineer",
    f"PUT {SENSOR}/shadow": "engineer",
    f"DELETE {SENSOR}/shadow": "engineer",
    f"POST {SENSOR}/promote": "engineer",
    f"POST {SENSOR}/rollback": "engineer",
    "GET /api/audit": "engineer",
    "GET /api/audit.csv": "engineer",
}


@pytest.fixture
def run_user(site, capsys):
    def run(*arguments, status=0):
        assert main(["-C", str(site.root), "user", *arguments]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def tokens(run_user):
    return {role: run_user("add", f"{role}-1", "--role", role).out.removesuffix("\n") for role in ROLES}


def request_as(client, token, method, path):
    return client.request(method, path, headers={"Authorization": f"Bearer {token}" if token else ""})


def test_every_route_admits_exactly_the_roles_that_it_should(site, tokens):
    client, calls = create_api_client(site.root), set()
    for route in iter_route_contexts(client.app.routes):
        if route.path in PUBLIC_PATHS:
            assert get_required_role(route) is None or route.path == "/openapi.json"
            continue
        path = re.sub(r"\{\w+\}", "1", route.path.replace("{name}", "quality"))
        for method in route.methods:
            calls.add(call := f"{method} {route.path}")
            least = EXPECTED_ROLES.get(call, "viewer" if method == "GET" else None)
            assert least, f"Add {call} to EXPECTED_ROLES."
            for token in (None, "labnow_other", tokens["engineer"][:-1]):
                assert request_as(client, token, method, path).status_code == 401, call
            for role, token in (tokens | {"password": "password"}).items():
                is_admitted = role == "password" or ROLES.index(role) >= ROLES.index(least)
                status = request_as(client, token, method, path).status_code
                assert status in ((200, 404, 422) if is_admitted else (403,)), (call, role)
    assert calls >= set(EXPECTED_ROLES)


def test_a_route_that_states_no_role_refuses_every_user(site, tokens):
    client = create_api_client(site.root)
    client.app.get("/api/forgotten")(lambda: "data")
    assert [request_as(client, tokens[role], "GET", "/api/forgotten").status_code for role in ROLES] == [403] * 3


def test_a_removal_takes_effect_with_the_next_request(site, tokens, run_user):
    client = create_api_client(site.root)
    assert request_as(client, tokens["operator"], "GET", "/api/me").json() == {"name": "operator-1", "role": "operator"}
    run_user("remove", "operator-1")
    assert request_as(client, tokens["operator"], "GET", "/api/me").status_code == 401
    assert [user["name"] for user in json.loads(run_user("list", "--json").out)] == ["viewer-1", "engineer-1"]
    token = run_user("add", "operator-1", "--role", "viewer").out.strip()
    assert request_as(client, token, "GET", "/api/me").json()["role"] == "viewer"
    assert request_as(client, tokens["operator"], "GET", "/api/me").status_code == 401


def test_a_damaged_or_newer_list_admits_only_the_password(site, tokens, run_user):
    client, file = create_api_client(site.root), Workspace(site.root).users_file
    for old, new, message in (('"format": 1', '"format": 2', "Upgrade labnow"), ('"viewer"', '"root"', "is damaged")):
        replace_in_file(file, old, new)
        assert request_as(client, tokens["engineer"], "GET", "/api/me").status_code == 503
        assert client.get("/api/me").json() == {"name": "password", "role": "engineer"}
        assert message in run_user("add", "other", "--role", "viewer", status=1).err


@pytest.mark.parametrize("name", ["Viewer-1", "password", "labnow", "", "=1+1", "a\nb", "x" * 65])
def test_a_taken_reserved_or_malformed_name_is_refused(tokens, run_user, name):
    assert run_user("add", name, "--role", "engineer", status=1).out == ""
    assert len(run_user("list").out.splitlines()) == 3


def test_no_token_is_stored_no_hash_is_committed_and_no_token_opens_prefect(site, tokens):
    assert main(["-C", str(site.root), "promote", "v1"]) == 0  # It commits the audit log.
    history = run_program(site.root, "git", "log", "--all", "--patch").stdout
    assert "engineer-1" in history
    with serve_prefect(site.root):
        url = f"http://127.0.0.1:{(site.root / '.labnow/server.port').read_text()}/api/flows/filter"
        assert httpx.post(url, auth=("labnow", Workspace(site.root).password), timeout=60).status_code == 200
        for role, token in tokens.items():
            bearer = {"headers": {"Authorization": f"Bearer {token}"}}
            for credentials in ({"auth": ("labnow", token)}, {"auth": (f"{role}-1", token)}, bearer):
                assert httpx.post(url, timeout=60, **credentials).status_code == 401
    files = {file.name: file.read_bytes() for file in site.root.rglob("*") if file.is_file()}
    for token in tokens.values():
        digest = hashlib.sha256(token.encode()).hexdigest()
        assert digest not in history and token not in history
        assert [name for name, content in files.items() if token.encode() in content] == []
        assert [name for name, content in files.items() if digest.encode() in content] == ["users.json"]
