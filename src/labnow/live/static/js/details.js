// What explains the value: the tags that move it, and the recipe's own chart.

import { request, sensorName } from "./api.js";
import { createElement, getElement, renderOnChange } from "./dom.js";
import { appendUnits, formatSignificant } from "./format.js";
import { headline } from "./headline.js";
import { startPolling } from "./polling.js";

const POLL_INTERVAL_MS = 2000;
let details = null;

export function startDetails() {
  headline.addEventListener("update", renderPresentState);
  startPolling(async () => {
    details = await request(`panels/${encodeURIComponent(sensorName)}/details`);
    renderPresentState();
  }, POLL_INTERVAL_MS);
}

/** These describe the present, so they are shown only beside a current value. */
function renderPresentState() {
  const { contributions = [], chart = null } = (headline.hasCurrentValue && details) || {};
  const emptyText = headline.hasCurrentValue
    ? details
      ? "Nothing stands out."
      : "Calculating…"
    : "Not available without a current value.";
  renderOnChange(getElement("contributions").querySelector("ul"), [contributions, emptyText], () =>
    contributions.length
      ? contributions.map(createContribution)
      : createElement("li", { className: "hint" }, emptyText),
  );

  const figure = getElement("recipe-chart");
  figure.hidden = !chart;
  renderOnChange(figure.querySelector("figcaption"), chart, () => {
    if (!chart) return [];
    // As an image, the SVG can neither run anything nor restyle the page.
    Object.assign(figure.querySelector("img"), {
      src: `data:image/svg+xml,${encodeURIComponent(chart.svg)}`,
      alt: chart.title,
    });
    return [createElement("h2", {}, chart.title), " ", chart.caption];
  });
}

function createContribution({ tag, value, usual, effect }) {
  const { decimals, units, has_batches } = headline.card;
  return createElement(
    "li",
    {},
    createElement("b", {}, tag),
    ` ${effect > 0 ? "raises" : "lowers"} it by ${appendUnits(Math.abs(effect).toFixed(decimals), units)}`,
    createElement(
      "small",
      {},
      `${has_batches ? "on average so far" : "now"} ${formatSignificant(value, 4)}, usually ${formatSignificant(usual, 4)}`,
    ),
  );
}
