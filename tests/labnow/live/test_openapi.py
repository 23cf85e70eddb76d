"""The OpenAPI document: its examples, its schemas, and its page."""

import json
import os
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from flows.registry.trail import read_trail
from flows.workspace.paths import Workspace
from helpers import (
    create_api_client,
    open_browser_page,
    post_table,
    read_stored_dataset,
    replace_in_file,
)

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
# For a longer search, set these two variables.
EXAMPLE_COUNT, SEED = int(os.environ.get("LABNOW_TEST_EXAMPLES", "10")), int(os.environ.get("LABNOW_TEST_SEED", "0"))
SENSOR = "/api/sensors/quality"
TIME_KEYS = ("time", "reported", "start", "end")
PLANT_TIMES = st.integers(-1440, 14 * 1440).map(lambda minutes: datetime(2026, 1, 1) + timedelta(minutes=minutes))
TIMES = (PLANT_TIMES | st.datetimes(timezones=st.none() | st.just(UTC))).map(datetime.isoformat)
NUMBERS = st.floats(0, 200) | st.floats() | st.integers() | st.none()
TEXTS = st.sampled_from(["", "v1", "v2", "1", "\0", "\ud800"]) | st.text()


@pytest.fixture
def client(site, plant):
    """The sensor has a prediction, both limits, and an acknowledged alert."""
    replace_in_file(site.root / "params.yaml", "low: null", "low: 1")
    replace_in_file(site.root / "params.yaml", "high: null", "high: 2")
    client = create_api_client(site.root)
    post_table(client, "readings", plant.process[1200:1212])
    alert_id = client.get(f"{SENSOR}/prediction").json()["alert_id"]
    assert client.post(f"{SENSOR}/alerts/{alert_id}/acknowledge").is_success
    return client


def list_operations(document):
    return [(method, path, each) for path, item in document["paths"].items() for method, each in item.items()]


def get_example(operation):
    """The arguments of a schemathesis case. A required part without an example is a KeyError."""
    parts = {"path": {}, "query": {}}
    for parameter in operation.get("parameters", []):
        if parameter["required"] or "example" in parameter:
            parts[parameter["in"]][parameter["name"]] = parameter["example"]
    content = operation.get("requestBody", {}).get("content")
    body = {"body": content["application/json"]["example"], "media_type": "application/json"} if content else {}
    return {"path_parameters": parts["path"], "query": parts["query"], **body}


def send_case(client, case):
    arguments = case.as_transport_kwargs(base_url=str(client.base_url))
    headers = {key: value for key, value in arguments["headers"].items() if key.lower() != "authorization"}
    # httpx refuses to encode NaN and lone surrogates, which other clients send.
    options = {"params": arguments["params"], "content": json.dumps(arguments["json"]) if "json" in arguments else None}
    response = client.request(case.method, arguments["url"], headers=headers, follow_redirects=False, **options)
    case.validate_response(response, checks=CHECKS)
    return response


def send_examples(client, sensor):
    document = client.get("/openapi.json", params={"sensor": sensor}).json()
    schema = schemathesis.openapi.from_dict(document)
    for method, path, operation in list_operations(document):
        response = send_case(client, schema[path][method].Case(**get_example(operation)))
        assert response.status_code == 200, (method, path, response.text)
    return document


def test_each_example_is_accepted_and_changes_nothing(client, site):
    def read_state():
        client.service.refresh_sensors()
        dataset, latest = read_stored_dataset(site.root), client.get(f"{SENSOR}/prediction").json()
        results = dataset.results.drop_superseded()
        arrays = [dataset.rows.time, dataset.rows.values, results.time, results.value, results.reported]
        answers = [client.get(f"{SENSOR}/{name}").json() for name in ("decisions", "feedback", "shadow", "alerts")]
        trail = [entry.id for entry in read_trail(Workspace(site.root), None, None, None)]
        return [*map(np.ndarray.tolist, arrays), latest | {"age_seconds": 0}, *answers, trail]

    expected = read_state()
    paths = send_examples(client, "quality")["paths"]
    assert read_state() == expected
    for name, key in (("readings", "flow"), ("lab", "value")):
        assert key in get_example(paths[f"/api/sensors/{{name}}/{name}"]["post"])["body"][0]
    assert get_example(paths["/api/sensors/{name}/what-if"]["post"])["body"].keys() <= {"flow", "temperature"}


def test_without_a_token_the_document_says_where_it_is_and_nothing_of_the_plant(client):
    assert client.get("/openapi.json", headers={"Authorization": "Bearer wrong"}).status_code == 401
    del client.headers["Authorization"]
    response = client.get("/openapi.json", params={"sensor": "quality"})
    assert ".labnow/password" in response.json()["info"]["description"]
    assert not [word for word in ('"quality"', "`quality`", '"flow"', "2026-01") if word in response.text]


def test_every_answer_has_a_schema_and_every_operation_a_description(client):
    for method, path, operation in list_operations(client.get("/openapi.json").json()):
        assert operation["description"], (method, path)
        for code, response in operation["responses"].items():
            for media in response["content"].values():
                schema = media["schema"].get("items", media["schema"])
                assert schema, (method, path, code)
                assert schema.get("additionalProperties") is not True, (method, path, code)


def mutate_value(draw, key, value):
    """Replace some of the leaves with values of the same kind, and keep the structure."""
    if isinstance(value, dict):
        return {name: mutate_value(draw, name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [mutate_value(draw, key, item) for item in value * draw(st.integers(1, 3))]
    if isinstance(value, bool):
        return draw(st.booleans())
    return draw(st.just(value) | (TIMES if key in TIME_KEYS else NUMBERS if isinstance(value, float) else TEXTS))


@st.composite
def vary_example(draw, operation, example):
    """Schemathesis's own times and tags are random text, which the first check of each route refuses."""
    optional = {each.name: draw(TIMES) for each in operation.query if each.name in TIME_KEYS and draw(st.booleans())}
    flags = {key: draw(st.booleans()) for key, value in example["query"].items() if isinstance(value, bool)}
    parts = example | {"query": example["query"] | flags | optional}
    return operation.Case(**parts | ({"body": mutate_value(draw, "", parts["body"])} if "body" in parts else {}))


def test_generated_requests_get_no_server_error_and_no_answer_outside_its_schema(client):
    document = client.get("/openapi.json").json()
    schema, accepted = schemathesis.openapi.from_dict(document), set()
    for method, path, definition in list_operations(document):
        operation, example = schema[path][method], get_example(definition)
        fixed = {"path_parameters": example["path_parameters"]}  # A random name ends at 404.
        strategies = [vary_example(operation, example), operation.as_strategy(**fixed), operation.as_strategy()]
        if "body" in example:
            strategies.append(operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE, **fixed))

        @seed(SEED)
        @settings(max_examples=EXAMPLE_COUNT, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(st.one_of(strategies))
        def check_case(case):
            if send_case(client, case).is_success:
                accepted.add(case.operation.label)

        check_case()
        client.service.refresh_sensors()
    assert len(accepted) == len(list_operations(document))


@pytest.mark.parametrize("odd_value", ["\ud800", float("nan"), 10**400], ids=["surrogate", "nan", "huge"])
def test_a_value_that_breaks_encoders_gets_an_answer_in_every_field(client, odd_value):
    schema = schemathesis.openapi.from_dict(document := client.get("/openapi.json").json())
    for method, path, definition in list_operations(document):
        body = (example := get_example(definition)).get("body") or {}
        item = body[0] if isinstance(body, list) else body
        changes = [{key: odd_value} for key in (*item, "batch", "reason")] + [{str(odd_value): 1}] if item else []
        for change in changes:
            changed = item | {"dry_run": False} | change if "dry_run" in item else item | change
            parts = {"body": [changed] if isinstance(body, list) else changed, "query": {}}
            send_case(client, schema[path][method].Case(**example | parts))


def test_the_page_runs_an_example_after_authorizing_and_requests_no_other_host(serve_api, site):
    with serve_api() as client, open_browser_page() as page:
        requested, errors = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.set_default_timeout(90_000)
        page.goto(f"{client.base_url}/docs")
        page.get_by_text(".labnow/password").wait_for()
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.get_by_label("auth-bearer-value").fill(Workspace(site.root).password)
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_text("They are for the sensor quality").wait_for()
        page.get_by_role("button", name="Close").click()
        operation = page.locator("#operations-predictions-post_readings")
        operation.get_by_text("Post Readings").click()
        operation.get_by_role("button", name="Try it out").click()
        operation.get_by_role("button", name="Execute").click()
        expect(operation.locator(".live-responses-table")).to_contain_text('"control_value"', timeout=90_000)
        operation = page.locator("#operations-predictions-delete_readings")
        operation.get_by_text("Delete Readings").click()
        operation.get_by_role("button", name="Try it out").click()
        operation.get_by_role("button", name="Execute").click()
        expect(operation.locator(".live-responses-table")).to_contain_text('"rows": 1', timeout=90_000)
        assert requested[-1].endswith("dry_run=true")
        assert all(url.startswith((str(client.base_url), "data:")) for url in requested)
        assert errors == []
