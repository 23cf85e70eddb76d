// The lab correction, under the trend and over the same period.

import { createAxisOptions, createChart } from "./chart.js";
import { getElement } from "./dom.js";

let chart, period;

export function renderCorrections({ start, end, points, timezone }) {
  const container = getElement("correction-chart");
  const bound = 1.15 * points.correction.reduce((maximum, value) => Math.max(maximum, Math.abs(value)), 0);
  getElement("correction").hidden = !bound;
  if (!bound) return;
  period = [start, end];
  if (!chart) {
    const options = createAxisOptions(container, timezone);
    options.axes[1].space /= 2;
    chart = createChart(container, {
      ...options,
      scales: { x: { range: () => period }, y: { auto: false } },
      series: [{}, { stroke: "#525c66", width: 1.5, points: { show: false } }],
    });
  }
  chart.setData([points.time, points.correction]);
  chart.setScale("y", { min: -bound, max: bound });
}
