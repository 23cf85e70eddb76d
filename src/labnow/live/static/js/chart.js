// What all charts share: uPlot's setup, sized to a container, with axes on the plant's clock.

import uPlot from "../vendor/uplot/uPlot.esm.js";

const HOUR = 3600;
const DAY = 24 * HOUR;
// For each tick interval: its label, and the labels of a tick that starts a year, month, day, hour, minute or second.
const TIME_LABELS = [
  [365 * DAY, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * DAY, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [DAY, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  [0.001, "{HH}:{mm}:{ss}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
];

export const getRem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);
export const getFont = (scale = 1) => `${Math.round(0.8 * getRem() * scale)}px system-ui, sans-serif`;

export function createChart(container, options) {
  const getSize = () => ({ width: container.clientWidth, height: container.clientHeight });
  const chart = new uPlot(
    { ...getSize(), legend: { show: false }, cursor: { show: false }, ...options },
    [],
    container,
  );
  new ResizeObserver(() => container.clientWidth && chart.setSize(getSize())).observe(container);
  return chart;
}

export function createAxisOptions(container, timezone) {
  const grid = { stroke: "#e4e7ea", width: 1 };
  const shared = { stroke: "#525c66", font: getFont(), grid, ticks: { ...grid, stroke: "#c3c9cf", size: 4 }, gap: 2 };
  const getAxisWidth = () => parseFloat(getComputedStyle(container).getPropertyValue("--axis-width")) * getRem();
  return {
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), timezone ?? "UTC"),
    padding: [0.5 * getRem(), () => getRem(), 0, 0],
    axes: [
      { ...shared, values: TIME_LABELS, size: 2.6 * getRem(), space: 4.6 * getRem(), lineGap: 1.2 },
      // The default format groups digits by the browser's locale, which the values elsewhere do not.
      { ...shared, values: (_, ticks) => ticks.map(String), size: getAxisWidth, space: 2.2 * getRem() },
    ],
  };
}
