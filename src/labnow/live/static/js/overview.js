// The page of all sensors: a card for each, with a small recent trend.

import { getSensorPath, request } from "./api.js";
import { createChart } from "./chart.js";
import { headline } from "./headline.js";
import { startPolling } from "./polling.js";

const SPARKLINE_INTERVAL_MS = 15_000;
const SPARKLINE_BUCKETS = 150;
const sparklines = new WeakMap();

export async function startOverview() {
  document.body.classList.add("overview");
  await headline.start();
  startPolling(refreshSparklines, SPARKLINE_INTERVAL_MS);
}

async function refreshSparklines() {
  for (const [name, view] of headline.views) {
    const { points } = await request(`${getSensorPath(name)}/trend`, { query: { width: SPARKLINE_BUCKETS } });
    if (!sparklines.has(view)) {
      const options = {
        axes: [{ show: false }, { show: false }],
        padding: [4, 0, 4, 0],
        series: [{}, { stroke: "#525c66", width: 1.5, points: { show: false } }],
      };
      sparklines.set(view, createChart(view.getPart("sparkline"), options));
    }
    sparklines.get(view).setData([points.time, points.prediction]);
  }
}
