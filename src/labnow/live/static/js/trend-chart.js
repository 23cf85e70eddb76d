// The trend's plot: predictions with their range, lab results and limits.

import { createAxisOptions, createChart, getFont, getRem } from "./chart.js";

const COLORS = {
  line: "#1b2229",
  band: "rgb(110 126 145 / 26%)",
  limit: "#525c66",
  control: "#0b5cad",
  setAside: "#9a6200",
};
const MIN_DRAG_PIXELS = 8;
const MAX_LIMIT_DISTANCE = 2; // in heights of the data; a limit that is further away would flatten the line
const DENSE_RESULT_PIXELS = 5; // With less width per result, their markers shrink.

export class TrendChart {
  #plot;
  #trend;
  showsControlValue = false;

  /** `onCursor` gets a time, or null; `onSelect` gets a start and an end. */
  constructor(container, trend, { onCursor, onSelect }) {
    this.#trend = trend;
    const noPoints = { points: { show: false } };
    const toTime = (position) => this.#plot.posToVal(position, "x");
    this.#plot = createChart(container, {
      ...createAxisOptions(container, trend.timezone),
      scales: {
        x: { range: () => [this.#trend.start, this.#trend.end] },
        y: { range: () => computeValueRange(this.#trend) },
      },
      series: [
        {},
        { ...noPoints, width: 0 },
        { ...noPoints, width: 0 },
        { ...noPoints, stroke: COLORS.control, width: 1.5, dash: [2, 3] },
        { ...noPoints, stroke: COLORS.line, width: getRem() / 10 },
      ],
      bands: [{ series: [1, 2], fill: COLORS.band }],
      cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: MIN_DRAG_PIXELS } },
      hooks: {
        draw: [() => this.#drawOverlays()],
        setSelect: [
          (plot) => {
            const { left, width } = plot.select;
            plot.setSelect({ width: 0, height: 0 }, false);
            if (width) onSelect(toTime(left), toTime(left + width));
          },
        ],
      },
    });
    // Pointer events cover touch too, which uPlot's own mouse events do not.
    for (const type of ["pointerdown", "pointermove"]) {
      this.#plot.over.addEventListener(type, ({ offsetX }) => onCursor(toTime(offsetX)));
    }
    this.#plot.over.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && onCursor(null));
  }

  setTrend(trend) {
    this.#trend = trend;
    const { time, upper, lower, control_value, prediction } = trend.points;
    // Among more points than pixels, the dotted line cannot be seen, and is slow to draw.
    this.showsControlValue = time.length < this.#plot.width && control_value.some(Number.isFinite);
    const control = this.showsControlValue ? control_value : time.map(() => null);
    this.#plot.setData([time, upper, lower, control, prediction]);
  }

  setCursor(time) {
    this.#plot.setCursor(time === null ? { left: -10, top: -10 } : { left: this.#plot.valToPos(time, "x"), top: 1 });
  }

  #drawOverlays() {
    const { ctx: context, bbox: box } = this.#plot;
    const { limits, results, points } = this.#trend;
    const unit = (getRem() / 16) * devicePixelRatio;
    const toX = (time) => this.#plot.valToPos(time, "x", true);
    const toY = (value) => this.#plot.valToPos(value, "y", true);
    const drawCircle = (x, y, radius, fillStyle) => {
      Object.assign(context, { fillStyle, strokeStyle: COLORS.line, lineWidth: radius / 2.5 }).beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    };
    context.save();
    context.setLineDash([]);

    // A value between two gaps has no line to show it.
    points.prediction.forEach((value, index, values) => {
      if (value !== null && (values[index - 1] ?? values[index + 1] ?? null) === null) {
        drawCircle(toX(points.time[index]), toY(value), 1.5 * unit, COLORS.line);
      }
    });
    const radius = (results.time.length * DENSE_RESULT_PIXELS * unit > box.width ? 1.6 : 3.6) * unit;
    Object.assign(context, {
      font: `bold ${getFont(1.3 * devicePixelRatio)}`,
      textAlign: "center",
      textBaseline: "middle",
    });
    results.time.forEach((time, index) => {
      const y = toY(results.value[index]);
      if (!results.set_aside[index]) return drawCircle(toX(time), y, radius, "#fff");
      // An outlier is held at the edge, so that it does not compress the trend.
      context.fillStyle = COLORS.setAside;
      context.fillText("✕", toX(time), Math.min(Math.max(y, box.top + 8 * unit), box.top + box.height - 8 * unit));
    });

    Object.assign(context, { font: getFont(devicePixelRatio), textAlign: "left", textBaseline: "bottom" });
    for (const [side, limit] of Object.entries(limits)) {
      const y = toY(limit);
      if (limit === null || y < box.top || y > box.top + box.height) continue;
      Object.assign(context, { strokeStyle: COLORS.limit, fillStyle: COLORS.line, lineWidth: 1.5 * unit }).beginPath();
      context.setLineDash([7 * unit, 5 * unit]);
      context.moveTo(box.left, y);
      context.lineTo(box.left + box.width, y);
      context.stroke();
      const label = [`${side} limit ${limit}`, box.left + 5 * unit, y + (side === "high" ? -2 : 17) * unit];
      context.setLineDash([]);
      Object.assign(context, { strokeStyle: "#fff", lineWidth: 3 * unit, lineJoin: "round" }).strokeText(...label);
      context.fillText(...label);
    }
    context.restore();
  }
}

function computeValueRange({ points, results, limits }) {
  const accepted = results.value.filter((_, index) => !results.set_aside[index]);
  const values = [points.lower, points.upper, points.prediction, points.control_value, accepted]
    .flat()
    .filter(Number.isFinite);
  if (!values.length) return [null, null];
  let minimum = values.reduce((first, second) => Math.min(first, second));
  let maximum = values.reduce((first, second) => Math.max(first, second));
  const maxDistance = MAX_LIMIT_DISTANCE * (maximum - minimum);
  for (const limit of Object.values(limits).filter(Number.isFinite)) {
    if (limit > minimum - maxDistance && limit < maximum + maxDistance) {
      [minimum, maximum] = [Math.min(minimum, limit), Math.max(maximum, limit)];
    }
  }
  const margin = 0.09 * (maximum - minimum || Math.abs(maximum) || 1);
  return [minimum - margin, maximum + margin];
}
