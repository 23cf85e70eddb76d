"""`labnow opcua`, the demo's server, and `up` over TLS."""

import json
import ssl
import threading

import httpx
import pytest
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.hazmat.primitives.serialization import Encoding

from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from helpers import find_unused_port, run_in_background, wait_until
from labnow.cli import main
from labnow.opcua.certificates import load_identity, read_certificate
from labnow.opcua.demo import connect_demo_server
from labnow.opcua.local_server import format_node_id
from opcua_helpers import (
    FIRST_ROW,
    TAGS,
    build_block,
    create_server,
    read_outputs,
    run_bridge,
    set_sensor_settings,
    wait_for_heartbeats,
)
from pipeline.simulate.examples import Example


@pytest.fixture
def run_opcua(site, capsys):
    def run_command(*arguments, status=0):
        assert main(["-C", str(site.root), "opcua", *arguments]) == status
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run_command


def test_browse_and_check_write_nothing(site, server, run_opcua):
    before = server.get_values()
    listings = {each["node"]: each for each in run_opcua("browse", "--url", server.url, "--security", "none", "--json")}
    assert [listings[format_node_id("flow")][key] for key in ("type", "access", "value")] == ["Double", "read", "100.0"]
    assert listings[format_node_id("heartbeat")]["access"] == "read+write"
    assert "no `opcua` block" in run_opcua("check", status=1)

    set_sensor_settings(site.root, opcua=build_block(server.url))
    assert "Errors: 0." in run_opcua("check")
    assert "has no node ns=2;s=absent" in run_opcua("browse", format_node_id("absent"), status=1)
    read = {"flow": "absent", "temperature": "text", "pressure": "pressure", "level": "other 1"}
    write = {"prediction": "flow", "reason": "spare", "lower": "status_code", "p_above": "prediction"}
    nodes = ({key: format_node_id(name) for key, name in each.items()} for each in (read, write))
    set_sensor_settings(site.root, opcua=build_block(server.url, read=next(nodes), write=next(nodes)))
    checks = {each["key"]: f"{each['result']}: {each['detail']}" for each in run_opcua("check", "--json", status=1)}
    expected = {
        "read.flow": "error: cannot be found",
        "read.temperature": "error: has the type String",
        "read.pressure": "ok: Double 100.0",
        "read.level": "error: the sensor has no such tag",
        "read.other 2": "warning: has no node",
        "write.prediction": "error: is not writable",
        "write.reason": "error: has the type Double",
        "write.lower": "warning: Int16",
        "write.p_above": "error: the answer has no such field",
        "write.heartbeat": "warning: has no node",
    }
    assert {key: checks[key][: len(text)] for key, text in expected.items()} == expected
    assert server.get_values() == before

    set_sensor_settings(site.root, opcua=build_block(server.url, security="sign-and-encrypt"))
    assert "has no endpoint for `security: sign-and-encrypt`" in run_opcua("check", status=1)


def test_pinning_a_certificate_and_signing_in(site, tmp_path, run_opcua, monkeypatch):
    class UserManager:
        def get_user(self, iserver, username, password, certificate):
            return User(role=UserRole.User) if (username, password) == ("ann", "secret") else None

    with create_server(identity := load_identity(tmp_path, "server")) as server:
        server.server.iserver.set_user_manager(UserManager())
        block = build_block(server.url, security="sign-and-encrypt", user="ann", password_from="PLANT_PASSWORD")
        set_sensor_settings(site.root, opcua=block)
        assert "Set the environment variable PLANT_PASSWORD" in run_opcua("check", status=1)
        monkeypatch.setenv("PLANT_PASSWORD", "wrong")
        assert "is not pinned" in run_opcua("check", status=1)

        fingerprint = run_opcua("certificates").rpartition("server_certificate: ")[2].strip('"\n')
        set_sensor_settings(site.root, opcua=block | {"server_certificate": fingerprint})
        assert "Check `user` and the password" in run_opcua("check", status=1)
        monkeypatch.setenv("PLANT_PASSWORD", "secret")
        assert "Errors: 0." in run_opcua("check")
        set_sensor_settings(site.root, opcua=block | {"server_certificate": str(identity.certificate_file)})
        assert run_opcua("certificates", "--json")[1] == {"role": "server", "fingerprint": fingerprint, "pinned": True}
    assert (site.root / ".labnow/opcua/client-key.pem").stat().st_mode & 0o077 == 0


def test_the_demo_plays_every_row_through_its_server(site, plant):
    process, workspace = plant.process[FIRST_ROW : FIRST_ROW + 3], Workspace(site.root)
    example = Example("quality", process, plant.lab[198:], {"target": "quality"}, {})
    with connect_demo_server(workspace, example, 0) as play, run_bridge(site.root) as service:
        play(service, threading.Event())
    assert service.sensors["quality"].timeline.rows.values[FIRST_ROW:].tolist() == process[TAGS].to_numpy().tolist()
    assert load_params(workspace).sensors["quality"].opcua is None


def test_up_serves_tls_and_marks_its_nodes_when_it_ends(site, server, tmp_path, capsys):
    identity, certificate, port = load_identity(tmp_path, "web"), tmp_path / "web.pem", find_unused_port()
    certificate.write_bytes(read_certificate(identity.certificate_file).public_bytes(Encoding.PEM))
    for flags, message in (([], "Give both"), (["--tls-key", str(certificate)], "its private key")):
        assert main(["-C", str(site.root), "up", "--tls-cert", str(certificate), *flags]) == 1
        assert message in capsys.readouterr().err

    set_sensor_settings(site.root, opcua=build_block(server.url))
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    with run_in_background(site.root, "up", "--port", port, "--tls-cert", certificate, "--tls-key", identity.key_file):
        wait_until(lambda: httpx.get(f"https://127.0.0.1:{port}/health", verify=context).is_success)
        assert wait_for_heartbeats(server)["prediction"][0] > 0
    assert read_outputs(server)["prediction"] == (None, "BadOutOfService")
