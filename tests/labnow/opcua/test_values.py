"""Settings, and the conversion of values in both directions."""

import datetime
import math
import re

import pytest
from asyncua import ua

from flows.workspace.paths import Workspace
from flows.workspace.settings import load_params
from labnow.live.service import SensorService
from labnow.opcua.inputs import TagRule, compute_age_limits
from labnow.opcua.outputs import QUALITIES, create_variant, encode_field, find_variant_type
from labnow.opcua.plan import RowClock
from labnow.opcua.session import Variable
from opcua_helpers import set_sensor_settings
from pipeline.errors import InputError
from pipeline.inference.status import STATUSES
from pipeline.settings.opcua import OpcUaSettings, check_opcua_conflicts

URL, Type = "opc.tcp://127.0.0.1:4840", ua.VariantType
ANSWER = {"time": "2026-03-11T22:00:00+01:00", "prediction": 300.6, "status": "ok", "status_code": 0, "stale": False}


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"url": "http://127.0.0.1"}, "no OPC UA address"),
        ({"url": "opc.tcp://ann:secret@127.0.0.1"}, "no user name or password"),
        ({"read": {"flow": "FIC101.PV"}}, "no node id"),
        ({"interval": "0s"}, "at least 0.1s"),
        ({"user": "ann"}, "both `user` and `password_from`"),
        ({"security": "none", "server_certificate": "server.der"}, "cannot verify"),
        ({"constant_tags": ["flow"]}, "not under `read`"),
        ({"read": {"flow": "ns=0;i=07"}, "write": {"lower": "i=7"}}, "both name i=7"),
        ({"write": {"lower": "ns=2;s=A", "upper": "ns=02;s=A"}}, "both name ns=2;s=A"),
    ],
)
def test_invalid_settings_are_refused(site, block, message):
    set_sensor_settings(site.root, opcua={"url": URL} | block)
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        load_params(Workspace(site.root))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("data_name", "block", "message"),
    [
        ("b", {"url": "opc.tcp://LOCALHOST/", "write": {"status": "i=2"}}, "both name i=2"),
        ("b", {"write": {"status": "i=1"}}, "both name i=1"),
        ("a", {"read": {"flow": "i=3"}}, "`opcua.read.flow` must be equal"),
        ("a", {"read": {"level": "i=3"}, "interval": "2s"}, "`opcua.interval` must be equal"),
    ],
)
def test_sensors_must_not_contradict_each_other(data_name, block, message):
    first = OpcUaSettings(url=URL, interval="1s", read={"flow": "i=1"}, write={"prediction": "i=2"})
    assert first.security == "sign-and-encrypt"
    check_opcua_conflicts({"a": ("a", first), "b": ("b", first.model_copy(update={"url": f"{URL}1"}))})
    with pytest.raises(ValueError, match=re.escape(message)):
        check_opcua_conflicts({"a": ("a", first), "b": (data_name, OpcUaSettings(**{"url": URL} | block))})


@pytest.mark.parametrize(
    ("variant", "age", "expected"),
    [
        (ua.Variant.float32(999.9000244140625), 0, 999.9),
        (ua.Variant.boolean(True), 0, 1),
        (ua.Variant.int16(7), 29, 7),
        (ua.Variant.int16(7), 31, None),
        (ua.Variant.double(0.0), 9999, 0),
        (ua.Variant.double(math.nan), 0, None),
        (ua.Variant.double(3.4e38), 0, None),
        (ua.Variant.string("7"), 0, None),
        (ua.Variant([1.0], Type.Double), 0, None),
    ],
)
def test_only_a_recent_number_is_a_reading(variant, age, expected):
    value = ua.DataValue(variant, SourceTimestamp=datetime.datetime.fromtimestamp(1e9 - age, datetime.UTC))
    reading, cause = TagRule("i=1", 30, (0.0,)).to_reading(value, 1e9)
    assert (reading, bool(cause)) == (expected, expected is None)


def test_the_age_limit_follows_how_often_a_tag_changes(site):
    timeline = SensorService(Workspace(site.root)).sensors["quality"].timeline
    values = timeline.rows.values
    values[:, 1], values[:, 2] = values[::4, 1].repeat(4), values[::200, 2].repeat(200)
    limits = compute_age_limits(timeline, 10)
    assert [limits[tag][0] for tag in ("flow", "temperature", "pressure")] == [50, 5 * 3 * 600, math.inf]


def test_rows_keep_the_phase_of_the_record():
    clock = RowClock("UTC", 600, 30)
    assert [clock.find_tick(1829.9), clock.find_tick(1830), clock.find_tick(1830, 1)] == [1230, 1830, 2430]
    assert RowClock("UTC", 0.1, 0).find_tick(1.8e9 + 0.3, 1) == 1.8e9 + 0.4


@pytest.mark.parametrize(
    ("field", "changes", "variant_type", "expected"),
    [
        ("prediction", {}, Type.Int16, (301, "Good")),
        ("prediction", {}, Type.Byte, (None, "BadOutOfRange")),
        ("prediction", {"stale": True}, Type.Double, (300.6, "UncertainLastUsableValue")),
        ("prediction", {"status": "warming", "prediction": None}, Type.Int32, (None, "BadOutOfService")),
        ("status", {"status": "down", "status_code": 7}, Type.Float, (7, "Good")),
        ("status", {"status": "down"}, Type.LocalizedText, ("down", "Good")),
        ("version", {"version": "v12"}, Type.UInt16, (12, "Good")),
        ("alert", {"alert": "Too high"}, Type.Boolean, (True, "Good")),
        ("alert_id", {"alert_id": None}, Type.Int32, (0, "Good")),
        ("time", {}, Type.DateTime, (datetime.datetime(2026, 3, 11, 21, tzinfo=datetime.UTC), "Good")),
        ("heartbeat", {"heartbeat": 2**15 + 1}, Type.Int16, (1, "Good")),
        ("heartbeat", {"heartbeat": 130}, Type.SByte, (2, "Good")),
        ("heartbeat", {"heartbeat": 4}, Type.Boolean, (False, "Good")),
    ],
)
def test_a_field_takes_the_nodes_type(field, changes, variant_type, expected):
    assert find_variant_type(field, Variable(variant_type, False, 3, ua.DataValue())) == variant_type
    assert encode_field(field, ANSWER | changes, variant_type) == expected
    assert create_variant(expected[0], variant_type).VariantType == variant_type


@pytest.mark.parametrize(("field", "variant_type"), [("reason", Type.Double), ("prediction", Type.Boolean)])
def test_a_type_that_cannot_hold_the_field_is_refused(field, variant_type):
    with pytest.raises(InputError, match="cannot hold"):
        find_variant_type(field, Variable(variant_type, False, 3, ua.DataValue()))


def test_only_ok_is_good():
    assert [status for status in STATUSES if ua.StatusCode(getattr(ua.StatusCodes, QUALITIES[status])).is_good()] == [
        "ok"
    ]
