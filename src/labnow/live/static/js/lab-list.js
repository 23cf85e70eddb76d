// All lab results, with a search and each one's history.

import { request, sensorPath } from "./api.js";
import { createButton, createElement, getElement } from "./dom.js";
import { capitalize, formatEventTime, formatIsoTime } from "./format.js";
import { undoChange, withdrawResult } from "./lab-changes.js";
import { hasRole } from "./session.js";
import { PagedTable, createActions, createTime } from "./table.js";

const SEARCH_DELAY_MS = 200;
const DOUBTFUL_STATES = ["set aside", "frozen"];

/** Return the function that refreshes the list. */
export function startLabList() {
  const [search, output] = [getElement("result-search"), getElement("results-message")];
  const columns = {
    Sampled: ({ time, batch }) =>
      createElement("div", {}, createTime(time, formatIsoTime), batch && createElement("small", {}, ` batch ${batch}`)),
    Value: ({ value }) => createElement("b", {}, value === null ? "–" : String(Number(value.toPrecision(10)))),
    State: ({ state, message }) =>
      createElement(
        "span",
        { className: DOUBTFUL_STATES.includes(state) ? "warning" : "", title: message },
        capitalize(state),
      ),
    History: createHistory,
    "": (result) =>
      hasRole("operator") &&
      createActions(
        result.undo_id && createButton("Undo", result.time, () => undoChange(result, output)),
        result.value !== null && createButton("Withdraw", result.time, () => withdrawResult(result, output)),
      ),
  };
  const table = new PagedTable(getElement("result-list"), columns, "No lab result matches.", (page) =>
    request(`${sensorPath}/lab`, { query: { ...page, search: search.value.trim() } }),
  );
  let searchTimer;
  search.addEventListener("input", () => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => table.refresh(0), SEARCH_DELAY_MS);
  });
  addEventListener("lab-change", () => getElement("results").hidden || table.refresh());
  return () => table.refresh();
}

function createHistory({ time, history }) {
  const entries = history.map(({ changed_at, action, value, user, source, reason }) => {
    const terms = [
      action === "corrected" ? "Corrected to" : capitalize(action),
      value,
      user ? `by ${user}` : `from ${source}`,
      changed_at && `at ${formatEventTime(changed_at)}`,
    ];
    return createElement(
      "li",
      { className: "hint" },
      terms.filter((term) => term !== null).join(" "),
      reason && `: ${reason}`,
    );
  });
  const label = `${history.length} ${history.length === 1 ? "entry" : "entries"}`;
  return createElement(
    "details",
    {},
    createElement("summary", { dataset: { key: `history ${time}` } }, label),
    createElement("ol", {}, entries),
  );
}
