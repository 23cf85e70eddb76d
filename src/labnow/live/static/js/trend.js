// The trend's period and its controls. The address holds the period, so that it can be bookmarked.

import { request, sensorName, sensorPath } from "./api.js";
import { renderCorrections } from "./correction-chart.js";
import { createElement, getElement, handleSubmit, runAction, showError, showMessage } from "./dom.js";
import { toLocalIso, toRequestTime } from "./format.js";
import { headline } from "./headline.js";
import { TrendChart } from "./trend-chart.js";
import { findNearestIndex, renderLanes, renderLegend, renderReadout } from "./trend-labels.js";

const PERIOD_KEYS = ["period", "start", "end"];
const [MIN_BUCKETS, MAX_BUCKETS] = [150, 1200];
const BUCKET_PIXELS = 2;
const MIN_PERIOD_SECONDS = 60;
const MAX_REFRESH_DELAY_MS = 60_000;
const LONG_BUCKET_SECONDS = 1800; // From about a month on, a new reading moves the trend by far less than a bucket.
// The new start and end, as shares of the shown period.
const MOVES = { earlier: [-0.5, 0.5], later: [0.5, 1.5], zoomIn: [0.25, 0.75], zoomOut: [-0.5, 1.5] };
const MOVE_KEYS = { PageUp: "earlier", PageDown: "later", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut" };

let query = Object.fromEntries([...new URLSearchParams(location.search)].filter(([key]) => PERIOD_KEYS.includes(key)));
let followedPeriod = query.period ?? "";
let trend, chart;
let cursorTime = null;
let requestCount = 0;
let nextRefreshAt = 0;
let isPeriodEdited = false;

/** Return the function that refreshes the trend. */
export function startTrend() {
  for (const button of getElement("periods").children)
    button.onclick = () => showPeriod({ period: button.dataset.period });
  for (const button of getElement("moves").children) button.onclick = () => movePeriod(button.dataset.move);
  getElement("follow").onclick = getElement("chart").ondblclick = () => showPeriod({ period: followedPeriod });
  getElement("download").onclick = () => trend && runAction(getElement("trend-message"), downloadCsv);
  getElement("chart").addEventListener("keydown", handleKey);
  getElement("period").addEventListener("input", () => (isPeriodEdited = true));
  handleSubmit(getElement("period"), ({ start, end }) => showPeriod({ start: start.value, end: end.value }));
  return async () => Date.now() >= nextRefreshAt && (await loadTrend(query));
}

/** A period that is refused leaves the shown one as it is. */
async function showPeriod(newQuery) {
  const previousQuery = query;
  query = newQuery;
  cursorTime = null;
  try {
    if (!(await loadTrend(newQuery, true))) return;
  } catch (error) {
    if (query === newQuery) query = previousQuery;
    return showError(getElement("trend-message"), error);
  }
  showMessage(getElement("trend-message"));
  followedPeriod = query.period ?? followedPeriod;
  const address = new URL(location);
  for (const key of PERIOD_KEYS)
    query[key] ? address.searchParams.set(key, query[key]) : address.searchParams.delete(key);
  history.replaceState(null, "", address);
}

/** Return false if a later request has superseded this one. */
async function loadTrend(requested, isChosen = false) {
  const requestNumber = ++requestCount;
  const width = Math.min(
    Math.max(Math.round(getElement("chart").clientWidth / BUCKET_PIXELS), MIN_BUCKETS),
    MAX_BUCKETS,
  );
  nextRefreshAt = Infinity;
  try {
    const received = await request(`${sensorPath}/trend`, { query: { ...requested, width } });
    if (requestNumber !== requestCount) return false;
    trend = received;
  } catch (error) {
    if (!trend && error.status === 422) showError(getElement("trend-message"), error);
    throw error;
  } finally {
    if (requestNumber === requestCount) nextRefreshAt = 0;
  }
  if (trend.bucket_seconds > LONG_BUCKET_SECONDS) nextRefreshAt = Date.now() + MAX_REFRESH_DELAY_MS;
  isPeriodEdited &&= !isChosen;
  renderTrend();
  return true;
}

function renderTrend() {
  chart ??= new TrendChart(getElement("chart"), trend, { onCursor: setCursor, onSelect: showRange });
  chart.setTrend(trend);
  renderCorrections(trend);
  renderLanes(trend);
  renderLegend(trend, headline.card?.units, chart.showsControlValue);
  renderReadout(trend, cursorTime, headline.card);
  for (const button of getElement("periods").children) {
    button.ariaPressed = String(!query.start && button.dataset.period === (query.period ?? ""));
  }
  getElement("history-notice").hidden = !query.end;
  const form = getElement("period");
  if (!isPeriodEdited && !form.contains(document.activeElement)) {
    for (const name of ["start", "end"])
      form.elements[name].value = toLocalIso(trend[name], trend.timezone).slice(0, 16);
  }
}

function toRangeQuery(start, end) {
  return { start: toRequestTime(start, trend.timezone), end: toRequestTime(end, trend.timezone) };
}

function showRange(start, end) {
  const padding = Math.max(MIN_PERIOD_SECONDS - (end - start), 0) / 2;
  showPeriod(toRangeQuery(Math.floor(start - padding), Math.ceil(end + padding)));
}

function movePeriod(move) {
  if (!trend) return;
  const duration = trend.end - trend.start;
  const [start, end] = MOVES[move].map((share) => trend.start + share * duration);
  if (!move.startsWith("zoom")) return showRange(start, end);
  // A zoom centres on the cursor. Without one, a trend that follows the plant goes on doing so.
  if (cursorTime === null && !query.end)
    return showPeriod({ period: `${Math.max(Math.round(end - start), MIN_PERIOD_SECONDS)}s` });
  const shift = cursorTime === null ? 0 : cursorTime - (start + end) / 2;
  showRange(start + shift, end + shift);
}

function setCursor(time) {
  cursorTime = time;
  chart.setCursor(time);
  renderReadout(trend, time, headline.card);
}

function handleKey(event) {
  if (!trend || event.ctrlKey || event.metaKey || event.altKey) return;
  const times = [...new Set(trend.points.time)];
  const index = cursorTime === null ? times.length : findNearestIndex(times, cursorTime);
  const step = event.shiftKey ? Math.ceil(times.length / 20) : 1;
  const target = { ArrowLeft: index - step, ArrowRight: index + step, Home: 0, End: Infinity }[event.key];
  if (target !== undefined) setCursor(times[Math.min(Math.max(target, 0), times.length - 1)] ?? null);
  else if (event.key === "Escape") setCursor(null);
  else if (MOVE_KEYS[event.key]) movePeriod(MOVE_KEYS[event.key]);
  else return;
  event.preventDefault();
}

async function downloadCsv() {
  const { start, end, timezone } = trend;
  // A request holds whole milliseconds, so rounding outwards keeps the first and the last row.
  const range = toRangeQuery(Math.floor(start), Math.ceil(end));
  const blob = await request(`${sensorPath}/trend.csv`, { query: range, responseType: "blob" });
  const dates = [start, end].map((time) => toLocalIso(time, timezone).slice(0, 10));
  const link = createElement("a", {
    href: URL.createObjectURL(blob),
    download: `${[sensorName, ...dates].join("_")}.csv`,
  });
  link.click();
  URL.revokeObjectURL(link.href);
}
