// An analogue indicator: the value and its range against the specification.

import { createElement } from "./dom.js";

const MARGIN = 0.15; // of the scale, at each end

export function createGauge(prediction, lower, upper, { low, high }) {
  const limits = [low, high].filter((limit) => limit !== null);
  if (!limits.length) return [];
  const [minimum, maximum] = [Math.min(lower, ...limits), Math.max(upper, ...limits)];
  const toPercent = (value) => 100 * (MARGIN + ((1 - 2 * MARGIN) * (value - minimum)) / (maximum - minimum || 1));
  const createSpan = (className, left, right) =>
    createElement("span", { className, style: { left: `${left}%`, width: `${right - left}%` } });
  const createMark = (className, value, text) =>
    createElement("span", { className, style: { left: `${toPercent(value)}%` } }, text);
  return [
    createSpan("allowed", low === null ? 0 : toPercent(low), high === null ? 100 : toPercent(high)),
    createSpan("interval", toPercent(lower), toPercent(upper)),
    ...limits.map((limit) => createMark("limit", limit, String(limit))),
    createMark("pointer", prediction),
  ];
}
