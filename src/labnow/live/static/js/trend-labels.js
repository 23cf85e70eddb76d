// The text around the trend's plot: its lanes, its legend and its read-out.

import { getStatusTone } from "./card.js";
import { getRem } from "./chart.js";
import { createElement, createHint, getElement, renderOnChange } from "./dom.js";
import { appendUnits, formatIsoTime, toLocalIso } from "./format.js";

const CHARACTER_REM = 0.5; // the approximate width of a lane's character
const RESULT_REACH = 0.012; // of the period: how near the cursor must be to a lab result

export function renderLanes({ start, end, statuses, versions, batches }) {
  const container = getElement("lanes");
  const toShare = (time) => (time - start) / (end - start);
  const widthRem = container.clientWidth / getRem() - 5;
  const createLane = (name, segments, getClassName = () => "") => [
    createElement("span", {}, name),
    createElement(
      "div",
      { className: "lane", role: "group", ariaLabel: name },
      segments.map((segment) => {
        const share = toShare(segment.end) - toShare(segment.start);
        const style = { left: `${100 * toShare(segment.start)}%`, width: `${100 * share}%` };
        const hasRoom = share * widthRem > CHARACTER_REM * (segment.label.length + 1);
        return createElement(
          "span",
          { className: getClassName(segment.label), title: segment.label, style },
          hasRoom && segment.label,
        );
      }),
    ),
  ];
  container.replaceChildren(
    ...createLane("Status", statuses, getStatusTone),
    ...createLane("Version", versions),
    ...(batches?.length === 0 ? [] : createLane("Batch", batches ?? [{ start, end, label: "Zoom in to see batches" }])),
  );
}

export function renderLegend({ results, limits, statuses }, units, showsControlValue) {
  const tones = statuses.map(({ label }) => getStatusTone(label));
  const entries = [
    ["prediction", units ? `Prediction (${units})` : "Prediction"],
    ["band", "90% range"],
    showsControlValue && ["control", "Control value"],
    ["result", "Lab result"],
    results.set_aside.includes(true) && ["set-aside", "Set aside"],
    Object.values(limits).some(Number.isFinite) && ["limit-line", "Limit"],
    tones.includes("caution") && ["caution", "Doubtful status"],
    tones.includes("down") && ["down", "Down"],
  ].filter(Boolean);
  renderOnChange(getElement("legend"), entries, () =>
    entries.map(([className, text]) =>
      createElement("li", {}, createElement("span", { className: `swatch ${className}` }), text),
    ),
  );
}

/** Return -1 for no `times`. Of equal distances, the last wins. */
export function findNearestIndex(times, time) {
  return times.reduce(
    (best, each, index) => (best < 0 || Math.abs(each - time) <= Math.abs(times[best] - time) ? index : best),
    -1,
  );
}

/** `time` is the cursor's, or null. */
export function renderReadout(trend, time, card) {
  const fields = time === null || !card ? [] : listReadoutFields(trend, time, card);
  const isEmpty = !trend.points.time.length;
  renderOnChange(getElement("readout"), [fields, isEmpty], () =>
    fields.length
      ? fields.map(([label, text]) =>
          createElement("span", {}, createElement("small", {}, label), " ", createElement("b", {}, text)),
        )
      : createHint(isEmpty ? "There are no predictions in this period." : "Point at the trend to read its values."),
  );
}

function listReadoutFields(
  { start, end, points, results, statuses, versions, batches, timezone },
  cursorTime,
  { decimals, units },
) {
  const reach = RESULT_REACH * (end - start);
  const index = findNearestIndex(points.time, cursorTime);
  const isCovered = statuses.some(
    (segment) => segment.start - reach <= cursorTime && cursorTime <= segment.end + reach,
  );
  const time = isCovered ? points.time[index] : cursorTime;
  const findLabel = (segments) => segments?.findLast((segment) => segment.start <= time && time <= segment.end)?.label;
  const formatPoint = (column) => (isCovered ? points[column][index]?.toFixed(decimals) : undefined);
  const resultIndex = findNearestIndex(results.time, cursorTime);
  const result =
    Math.abs(results.time[resultIndex] - cursorTime) <= reach && appendUnits(String(results.value[resultIndex]), units);
  return [
    ["Time", formatIsoTime(toLocalIso(time, timezone))],
    ["Prediction", formatPoint("prediction") ? appendUnits(formatPoint("prediction"), units) : "none"],
    ["Range", formatPoint("lower") && `${formatPoint("lower")} to ${formatPoint("upper")}`],
    ["Control", formatPoint("control_value")],
    ["Status", findLabel(statuses)],
    ["Version", findLabel(versions)],
    ["Batch", findLabel(batches)],
    ["Lab", result && (results.set_aside[resultIndex] ? `${result}, set aside` : result)],
  ].filter(([, text]) => text);
}
