"""The pages, in Chromium. The tests share one server. `LABNOW_SCREENSHOTS` names a directory for pictures of them."""

import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from flows.registry.store import Registry
from flows.registry.versions import add_version, load_version
from flows.workspace.audit import NIGHTLY_ACTOR, UNKNOWN_ACTOR
from flows.workspace.last_night import record_night
from flows.workspace.users import Role, add_user, remove_user
from helpers import build_settings, open_browser_page, train_on
from page_server import PageServer
from pipeline.policy.state import Decision, Outcome
from pipeline.report.page import render_report

expect.set_options(timeout=30_000)
VIEWPORTS = {"phone": (390, 844), "tablet": (820, 1180), "monitor": (1920, 1080), "wall": (3840, 2160)}
API = "/api/sensors/quality"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(first_training, plant, tmp_path_factory):
    server = PageServer(shutil.copytree(first_training, tmp_path_factory.mktemp("pages") / "plant"))
    server.tokens = {role: add_user(server.workspace, f"the {role}", role, UNKNOWN_ACTOR) for role in Role}
    server.start()
    server.post_recent_data(plant)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def browser():
    with open_browser_page() as page:
        yield page.context.browser


@pytest.fixture(params=["phone", "monitor"])
def screen(request):
    return request.param


@pytest.fixture
def page(browser, server, screen):
    """The browser is in another time zone than the plant. No test may see a script error or a foreign request."""
    width, height = VIEWPORTS[screen]
    context = browser.new_context(
        viewport={"width": width, "height": height},
        base_url=server.url,
        has_touch=screen in ("phone", "tablet"),
        timezone_id="Asia/Kolkata",
    )
    page, urls, errors = context.new_page(), [], []
    context.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.screen = screen
    server.change_settings()
    yield page
    context.close()
    assert errors == []
    assert [url for url in urls if not url.removeprefix("blob:").startswith((f"{server.url}/", "data:"))] == []


def sign_in(page, token, path="/sensors/quality"):
    page.goto(path)
    page.get_by_label("Password or token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator(".value")).to_be_visible()


def check_layout(page, name):
    """Nothing may be wider than the screen."""
    if directory := os.environ.get("LABNOW_SCREENSHOTS"):
        page.screenshot(path=Path(directory, f"{name}-{page.screen}.png"), full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm_dialog(page, button, reason=""):
    (dialog := page.locator("#confirmation")).get_by_label("Reason").fill(reason)
    click_button(dialog, button)


def enter_result(page, time, value):
    page.get_by_label("Sampled at").fill(f"{time:%Y-%m-%dT%H:%M}")
    page.locator("#lab").get_by_label("Value").fill(value)
    page.keyboard.press("Enter")


def read_results(server, time):
    return server.client.get(f"{API}/lab", params=dict.fromkeys(["start", "end"], time.isoformat())).json()["items"]


def select_unsampled_row(server, page, index):
    """Return the time and the prediction of a row that has no lab result, and that no other screen's test uses."""
    row = server.predictions[6 * index + list(VIEWPORTS).index(page.screen)]
    return pd.Timestamp(row["time"]), round(row["prediction"], 2)


def request_trend(page, action):
    """Return the trend that `action` loads, once its period is in the address."""
    address = page.url
    action()
    page.wait_for_url(lambda url: url != address, wait_until="commit")
    return [pd.Timestamp(page.get_by_label(label, exact=True).input_value()) for label in ("From", "To")]


def assert_nothing_says_now(page):
    expect(page.locator("#what-if-unavailable")).to_be_visible()
    expect(page.get_by_label("Change by")).to_be_hidden()
    expect(page.locator("#what-if output")).to_be_empty()
    assert not re.search(r"\bnow\b|chance", page.locator("main").inner_text(), re.IGNORECASE)


@pytest.mark.parametrize("screen", VIEWPORTS)
def test_the_pages_fit_the_screen_and_show_a_long_value_whole(page, server):
    server.change_settings(low=15.0, high=25.0)
    sign_in(page, server.workspace.password, "/")
    expect(page.locator(".value")).to_have_text(f"{server.get_latest()['prediction']:.2f}")
    expect(page.locator(".sparkline canvas")).to_be_visible()
    check_layout(page, "overview")
    page.locator(".card").click()
    expect(page.locator("#contributions")).to_contain_text(re.compile("(raises|lowers) it by"))
    expect(page.locator(".age")).to_contain_text(re.compile(r"Last reading \d+ min ago"))
    assert page.locator("#chart .u-over").bounding_box()["height"] >= 200
    check_layout(page, "sensor")

    def enlarge_value(route):
        (body := route.fetch().json())["cards"][0]["latest"]["prediction"] = 1650123.45
        route.fulfill(json=body)

    page.route("**/headline", enlarge_value)
    expect(page.locator(".value")).to_have_text("1650123.45")
    value, column = (page.locator(selector).bounding_box() for selector in (".value", ".reading"))
    page.unroute_all(behavior="ignoreErrors")
    assert value["width"] <= column["width"]


def test_an_alert_follows_the_present_state_through_a_restart(page, server):
    prediction, banner = server.get_latest()["prediction"], page.locator(".banner")
    sign_in(page, server.tokens[Role.OPERATOR])
    expect(page.locator("#contributions")).to_contain_text("now")
    expect(banner).to_be_hidden()
    server.change_settings(high=(limit := round(prediction - 2)))
    expect(banner).to_contain_text(f"▲ Risk of being over the limit of {limit}")
    check_layout(page, "alert")
    click_button(banner, "Acknowledge")
    expect(banner.get_by_text("Acknowledged by the operator")).to_be_visible()

    server.stop()
    try:
        expect(page.locator("#lost")).to_contain_text("No connection")
        expect(page.locator(".value")).to_have_text("– –")
        expect(page.locator(".age")).to_contain_text("min ago")
        expect(banner).to_be_hidden()
        assert_nothing_says_now(page)
        enter_result(page, server.rows["time"].iloc[-2], "20")
        expect(page.locator("#lab-message")).to_contain_text("Not saved. There was no connection")
        check_layout(page, "lost")
    finally:
        server.start()
    expect(page.locator(".value")).to_have_text(f"{prediction:.2f}")
    expect(page.locator("#lost")).to_be_hidden()
    expect(banner.get_by_text("Acknowledged by the operator")).to_be_visible()

    server.change_settings()
    expect(banner).to_be_hidden()
    page.get_by_role("tab", name="Alerts").click()
    expect(newest := page.locator("#alert-list tbody tr").first).to_contain_text(f"over the limit of {limit}")
    expect(newest).to_contain_text("by the operator")
    assert abs(pd.Timestamp(newest.locator("time").first.inner_text()) - pd.Timestamp.now()) < pd.Timedelta("20min")
    expect(newest).not_to_contain_text("Active")
    check_layout(page, "alerts")


def test_nothing_describes_the_present_beside_a_stale_or_missing_value(page, server):
    sign_in(page, server.tokens[Role.VIEWER])
    page.get_by_label("Change by").fill("1")
    click_button(page, "Show")
    expect(page.locator("#what-if output")).to_contain_text("would go from")
    server.post_next_row()
    server.change_settings(high=10.0, stopped_after="5min")  # Readings arrive, but are ten minutes old.
    expect(page.locator(".status")).to_contain_text("Stale")
    expect(page.locator(".reason")).to_contain_text(re.compile(r"stamped \d+ min ago"))
    assert_nothing_says_now(page)
    check_layout(page, "stale")

    server.change_settings(high=10.0, stopped_after="1s")
    expect(page.locator(".status-line")).to_contain_text("■ Down Readings have stopped")
    expect(page.locator(".range")).to_have_text("No prediction")
    expect(page.locator(".banner")).to_be_hidden()
    assert_nothing_says_now(page)
    assert server.client.post(f"{API}/what-if", json={"flow": 1}).status_code == 409
    check_layout(page, "down")


def test_the_trend_looks_back_zooms_reads_out_and_downloads(page, server):
    sign_in(page, server.tokens[Role.VIEWER])
    for name, duration in (("Shift", "8h"), ("Week", "7D"), ("Day", "24h")):
        start, end = request_trend(page, lambda name=name: click_button(page, name))
        assert end - start == pd.Timedelta(duration)
    assert abs(end - pd.Timestamp.now()) < pd.Timedelta("10min")

    first, last = server.predictions[20], server.predictions[80]
    page.get_by_label("From", exact=True).fill(first["time"][:16])
    page.get_by_label("To", exact=True).fill("2020-01-01T00:00")
    click_button(page, "Show period")
    expect(page.locator("#trend-message")).to_contain_text("must be before its end")
    page.get_by_label("To", exact=True).fill(last["time"][:16])
    start, end = request_trend(page, lambda: click_button(page, "Show period"))
    expect(page.locator("#history-notice")).to_be_visible()
    expect(page.get_by_role("group", name="Version")).to_have_text("v1")
    expect(page.get_by_role("group", name="Status")).to_contain_text(last["status"])

    page.locator("#chart").press("Home")
    page.keyboard.press("ArrowRight")
    second = server.predictions[21]
    expect(readout := page.locator("#readout")).to_contain_text(f"Time {second['time'][:16].replace('T', ' ')}")
    expect(readout).to_contain_text(f"Prediction {second['prediction']:.2f}")
    expect(readout).to_contain_text(f"Status {second['status']}Version v1")
    check_layout(page, "trend")
    with page.expect_download() as download:
        click_button(page, "Download CSV")
    table = pd.read_csv(download.value.path())
    assert table["prediction"].dropna().tolist() == pytest.approx(
        [row["prediction"] for row in server.predictions[20:81]]
    )
    assert set(server.results["quality"][4:14]) <= set(table["lab_result"])

    (plot := page.locator("#chart .u-over")).scroll_into_view_if_needed()
    box = plot.bounding_box()
    position = {"x": box["width"] / 2, "y": 50}
    (plot.tap if page.screen == "phone" else plot.hover)(position=position)
    expect(readout).to_contain_text(f"Prediction {server.predictions[50]['prediction']:.2f}")
    target = {"x": 0.75 * box["width"], "y": 50}
    zoomed = request_trend(page, lambda: plot.drag_to(plot, source_position=position, target_position=target))
    assert [(time - start) / (end - start) for time in zoomed] == pytest.approx([0.5, 0.75], abs=0.02)
    earlier = request_trend(page, lambda: page.locator("#chart").press("PageUp"))
    assert (zoomed[0] - earlier[0]) / (zoomed[1] - zoomed[0]) == pytest.approx(0.5, abs=0.02)
    start, end = request_trend(page, lambda: click_button(page, "Back to latest"))
    assert end - start == pd.Timedelta("24h")


def test_a_lab_result_is_entered_replaced_found_withdrawn_and_restored(page, server):
    (time, value), message = select_unsampled_row(server, page, 44), page.locator("#lab-message")
    sign_in(page, server.tokens[Role.OPERATOR])
    enter_result(page, time, "1,650.5")
    expect(message).to_contain_text('Not saved. "1,650.5" is not a number')
    enter_result(page, time, str(value).replace(".", ","))
    expect(message).to_contain_text(re.compile(f"{value}, sampled .* Saved. It is accepted"))
    expect(page.get_by_label("Sampled at")).to_be_empty()
    expect(page.locator("#lab").get_by_label("Value")).to_be_empty()

    enter_result(page, time, "19.5")
    expect(page.locator("#confirmation")).to_contain_text(f"already has the result {value}. Replace it with 19.5?")
    check_layout(page, "replace")
    page.keyboard.press("Enter")  # Cancel has the focus.
    expect(message).to_contain_text("Not saved. The earlier result stays.")
    assert read_results(server, time)[0]["value"] == value
    click_button(page, "Save")
    confirm_dialog(page, "Replace", f"{MARKUP} {page.screen}")
    expect(message).to_contain_text(f"Saved in place of {value}")
    click_button(message, "Undo")
    expect(message).to_contain_text("Saved in place of 19.5")
    assert read_results(server, time)[0]["value"] == value

    wrong_year = time - pd.DateOffset(years=5)
    enter_result(page, wrong_year, "20")
    expect(message).to_contain_text("no effect. Is the date right?")

    page.get_by_role("tab", name="Lab results").click()
    click_button(page, "Older")
    expect(page.locator(".pager")).to_contain_text(re.compile(r"16 to 30 of 2\d\d"))
    page.get_by_label("Search results").fill(f"onerror {page.screen}")
    expect(row := page.locator("#result-list tbody tr")).to_have_count(1)
    row.get_by_text("3 entries").click()
    expect(row.locator("li").nth(1)).to_contain_text(
        re.compile(f"Corrected to 19.5 by the operator .*{re.escape(MARKUP)}")
    )
    check_layout(page, "results")

    page.get_by_label("Search results").fill("2026-01-01 03:00")  # one of the oldest
    expect(row).to_contain_text("2026-01-01 03:00")
    click_button(row, "Withdraw")
    confirm_dialog(page, "Withdraw")
    expect(row.locator('[data-label="State"]')).to_have_text("Withdrawn")
    click_button(row, "Undo")
    expect(row.locator('[data-label="State"]')).to_have_text("Stored")


@pytest.mark.parametrize("is_delivered", [True, False])
def test_a_lost_answer_ends_in_whether_the_result_was_saved(page, server, is_delivered):
    time, value = select_unsampled_row(server, page, 40 + is_delivered)

    def lose_answer(route):
        if is_delivered:
            route.fetch()
        route.abort()

    sign_in(page, server.tokens[Role.OPERATOR])
    page.route("**/lab?replace=false", lose_answer)
    enter_result(page, time, str(value))
    expect(page.locator("#lab-message")).to_contain_text("Saved. It is" if is_delivered else "Not saved.")
    expect(page.locator("#lab").get_by_label("Value")).to_have_value("" if is_delivered else str(value))
    assert len(read_results(server, time)) == is_delivered


def test_an_operator_freezes_and_resumes_feedback(page, server):
    sign_in(page, server.tokens[Role.OPERATOR])
    click_button(page, "Freeze feedback")
    confirm_dialog(page, "Freeze", "The lab recalibrates.")
    expect(page.locator(".remarks")).to_contain_text("frozen by the operator")
    check_layout(page, "frozen")
    click_button(page, "Resume feedback")
    confirm_dialog(page, "Resume", "Done.")
    expect(page.locator(".remarks")).to_be_empty()
    assert not server.get_latest()["feedback_frozen"]


def test_what_if_names_the_change_and_the_limit_and_clears_its_answer(page, server):
    prediction, flow = server.get_latest()["prediction"], server.rows["flow"].iloc[-1]
    server.change_settings(high=(limit := round(prediction + 1, 1)))
    sign_in(page, server.tokens[Role.VIEWER])
    tags, answer = page.locator("#tag-list .tag"), page.locator("#what-if output")
    expect(tags).to_contain_text(["flow", "temperature", "pressure"])
    page.get_by_label("Change by").fill("7,5")
    page.keyboard.press("Enter")
    expect(answer).to_contain_text(f"With flow changed by +7.5, from {flow:.5g} to {flow + 7.5:.5g}, the prediction")
    expect(answer).to_contain_text(f"That crosses the upper limit of {limit:g}")
    check_layout(page, "what-if")
    page.get_by_label("Find a tag").fill("PRES")
    expect(tags).to_have_text(["pressure"])
    expect(answer).to_be_empty()
    click_button(page, "Show")
    expect(answer).to_contain_text("With pressure changed by +7.5")
    server.change_settings()
    expect(answer).to_be_empty()


def test_an_engineer_approves_a_version_and_rolls_back(page, server):
    registry = Registry(server.workspace, "quality", NIGHTLY_ACTOR)
    with record_night(server.workspace):
        add_version(registry, version := registry.get_next_version(), load_version(registry, "v1"), "")
        registry.record_decision(Decision(outcome=Outcome.KEPT, reason="It is better.", version="v1", proposed=version))
    sign_in(page, server.tokens[Role.ENGINEER])
    page.get_by_role("tab", name="Versions 1 pending").click()
    expect(page.locator("#last-night")).to_contain_text("finished: kept v1")
    click_button(page, f"Shadow {version}")
    confirm_dialog(page, f"Shadow {version}", "A trial.")
    expect(page.locator("#shadow")).to_contain_text(f"{version} has run in shadow")
    check_layout(page, "versions")
    click_button(page, f"Stop shadowing {version}")
    confirm_dialog(page, f"Stop shadowing {version}", "Enough.")
    expect(page.locator("#shadow")).to_be_empty()

    click_button(page.locator("#pending"), f"Promote {version}")
    confirm_dialog(page, f"Promote {version}")
    expect(page.locator("#confirmation")).to_be_visible()  # It needs a reason.
    confirm_dialog(page, f"Promote {version}", MARKUP)
    expect(page.locator(".identity")).to_have_text(version)
    expect(decision := page.locator("#decision-list tbody tr").first).to_contain_text(MARKUP)
    expect(decision).to_contain_text("by the engineer")
    expect(page.locator("#pending-count")).to_be_hidden()
    click_button(page, "Roll back to v1")
    confirm_dialog(page, "Roll back to v1", "It drifts.")
    expect(page.locator(".identity")).to_have_text("v1")
    page.get_by_role("tab", name="Trend").click()
    expect(page.locator(f'#lanes [title="{version}"]')).to_have_count(1)

    click_button(page, "Engineer's report")
    expect(page.frame_locator("iframe").locator("#verdict")).to_contain_text("The tags help")
    check_layout(page, "report")


def test_a_viewer_gets_no_controls_and_signs_out_by_keyboard(page, server):
    server.change_settings(high=10.0)
    page.goto("/sensors/quality?view=results")
    page.get_by_label("Password or token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#sign-in output")).to_contain_text("not a valid password or token")
    check_layout(page, "sign-in")
    sign_in(page, server.tokens[Role.VIEWER], page.url)
    expect(page.locator(".banner")).to_be_visible()
    controls = page.get_by_role("button", name=re.compile("Save|Withdraw|Undo|Acknowledge|Freeze|Promote|Roll|Shadow"))
    page.get_by_role("tab", name="Lab results").focus()
    for list_id in ("result-list", "alert-list", "version-list"):
        expect(page.locator(f"#{list_id} table")).to_be_visible()
        assert controls.count() == 0
        page.keyboard.press("ArrowRight")

    page.reload()
    expect(page.locator("#user")).to_have_text("the viewer (viewer)")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Password or token")).to_be_focused()
    assert page.evaluate("localStorage.length") == 0

    sign_in(page, add_user(server.workspace, "leaver", Role.VIEWER, UNKNOWN_ACTOR))
    remove_user(server.workspace, "leaver", UNKNOWN_ACTOR)
    expect(page.get_by_label("Password or token")).to_be_visible()
    expect(page.locator(".value")).to_have_count(0)


@pytest.mark.parametrize("screen", ["monitor"])
def test_the_api_docs_load_from_the_server(page):
    page.goto("/docs")
    expect(page.get_by_text("/api/sensors/{name}/readings").first).to_be_visible()


@pytest.mark.parametrize("screen", ["monitor"])
def test_odd_names_stay_text_in_a_report(page, plant):
    names = {"flow": "<script>alert(1)</script>", "temperature": "=1+1 $x^$", "quality": "<img src=x>"}
    process, lab = (table.rename(columns=names) for table in (plant.process[:900], plant.lab[:150]))
    settings = build_settings(process, target=names["quality"], reported="reported")
    page.set_content(render_report("odd", settings, train_on(process, lab, settings), [names["flow"]], {}, []))
    assert page.locator("script, img").count() == 0
    expect(page.locator("h1")).to_have_text(names["quality"])
    assert names["temperature"] in page.locator("svg text").all_text_contents()
