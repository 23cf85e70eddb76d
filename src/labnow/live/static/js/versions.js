// For engineers: pending approvals, last night's outcome, the shadow, versions and decisions.

import { ConnectionError, request, sensorPath } from "./api.js";
import { askConfirmation, showReport } from "./dialogs.js";
import {
  createButton,
  createElement,
  createHint,
  createWarning,
  getElement,
  renderOnChange,
  runAction,
  setText,
} from "./dom.js";
import { capitalize, formatEventTime, formatIsoTime, formatSignificant } from "./format.js";
import { startPolling } from "./polling.js";
import { hasRole } from "./session.js";
import { PagedTable, createActions, createTable, createTime } from "./table.js";

const BADGE_INTERVAL_MS = 30_000;
const NIGHT_STATES = {
  running: "is still running",
  finished: "finished",
  failed: "failed",
  interrupted: "was interrupted",
};
const ACTIONS = {
  promote: {
    label: "Promote",
    text: "It will replace the live version within seconds.",
    method: "POST",
    path: "promote",
  },
  rollback: {
    label: "Roll back to",
    text: "It will replace the live version within seconds. For a week, the nightly gate then only advises.",
    method: "POST",
    path: "rollback",
  },
  shadow: {
    label: "Shadow",
    text: "It will predict beside the live version, and reach no controller.",
    method: "PUT",
    path: "shadow",
  },
  endShadow: { label: "Stop shadowing", text: "The live version is not affected.", method: "DELETE", path: "shadow" },
};

const output = getElement("versions-message");
const decisionTable = new PagedTable(
  getElement("decision-list"),
  {
    Time: ({ time }) => createTime(time),
    Decision: ({ decision, version, user }) =>
      createElement(
        "div",
        {},
        createElement("b", {}, `${capitalize(decision)} ${version ?? ""}`),
        user && createHint(`by ${user}`),
      ),
    Reason: createExplanation,
  },
  "There has been no decision.",
  (page) => request(`${sensorPath}/decisions`, { query: page }),
);

/** Return the function that refreshes the view. */
export function startVersions() {
  startPolling(refreshVersions, BADGE_INTERVAL_MS);
  return refreshView;
}

const refreshView = () => Promise.all([refreshVersions(), decisionTable.refresh(), refreshShadow()]);
const formatError = (value) => (Number.isFinite(value) ? formatSignificant(value, 3) : "–");
const createNotice = (isCaution, ...children) =>
  createElement("div", { className: isCaution ? "notice caution" : "notice" }, children);

async function refreshVersions() {
  const { previous, versions, pending, last_night } = await request(`${sensorPath}/versions`);
  getElement("pending-count").hidden = !pending.length;
  setText(getElement("pending-count"), `${pending.length} pending`);
  renderOnChange(getElement("pending"), pending, () => pending.map(createPendingNotice));
  renderOnChange(getElement("last-night"), last_night, () => createNightNotice(last_night));
  renderOnChange(getElement("version-list"), [versions, previous], () => createVersionTable(versions, previous));
}

function createPendingNotice({ action, version, time, reason }) {
  const subject = action === "promote" ? `The promotion of ${version}` : `A rollback to ${version}`;
  const title = createWarning(`${subject} has awaited approval since ${formatEventTime(time)}.`);
  return createNotice(true, createElement("div", {}, title, createHint(reason)), createActionButton(action, version));
}

function createNightNotice(night) {
  if (!night) return createNotice(false, "No night has run yet.");
  const { started, state, error, decision } = night;
  const isFailure = state === "failed" || state === "interrupted";
  const outcome = decision ? `: ${[decision.decision, decision.version].filter(Boolean).join(" ")}` : "";
  const title = `The last night (${formatEventTime(started)}) ${NIGHT_STATES[state]}${outcome}.`;
  const heading = isFailure ? createWarning(title) : createElement("b", {}, title);
  return createNotice(
    isFailure,
    createElement("div", {}, heading, error && createHint(error), decision && createExplanation(decision)),
  );
}

function createExplanation({ reason, evidence }) {
  return createElement("div", {}, (evidence?.warnings ?? []).map(createWarning), createElement("p", {}, reason));
}

function createVersionTable(versions, previous) {
  const liveIndex = versions.findIndex(({ current }) => current);
  const columns = {
    Version: ({ version, current }) =>
      createElement(
        "div",
        {},
        createElement("b", {}, version),
        current ? " live" : version === previous && createElement("small", {}, " previous"),
      ),
    Created: ({ created }) => createTime(created),
    "Test RMSE": ({ rmse, rmse_last_lab }) =>
      createElement("div", {}, formatError(rmse), createHint(`last lab value: ${formatError(rmse_last_lab)}`)),
    "Against live": ({ comparison }) =>
      comparison &&
      createElement(
        "div",
        {},
        `${formatError(comparison.rmse)} against ${formatError(comparison.rmse_live)}`,
        createHint(`on ${comparison.results} results`),
      ),
    "": (item) => {
      const { version, current } = item;
      const isOlder = liveIndex >= 0 && versions.indexOf(item) > liveIndex;
      return createActions(
        createButton("Report", version, () =>
          runAction(output, () => showReport(`${sensorPath}/versions/${version}/report`)),
        ),
        !current && createActionButton("shadow", version),
        !current && createActionButton(isOlder ? "rollback" : "promote", version),
      );
    },
  };
  return createTable(columns, versions, "No version has been saved yet.");
}

async function refreshShadow() {
  const shadow = await request(`${sensorPath}/shadow`);
  const { version, since, problem, latest, comparison } = shadow;
  renderOnChange(
    getElement("shadow"),
    shadow,
    () =>
      version &&
      createNotice(
        Boolean(problem),
        createElement(
          "div",
          {},
          createElement("b", {}, `${version} has run in shadow since ${formatEventTime(since)}.`),
          problem && createWarning(problem),
          Number.isFinite(latest?.prediction) &&
            createHint(`It predicts ${formatSignificant(latest.prediction, 4)} for ${formatIsoTime(latest.time)}.`),
          comparison?.result_count > 0 &&
            createHint(
              `RMSE on ${comparison.result_count} lab results: ${formatError(comparison.shadow_rmse)}, against ${formatError(comparison.live_rmse)} of the live version.`,
            ),
        ),
        createActionButton("endShadow", version),
      ),
  );
}

function createActionButton(action, version) {
  const label = `${ACTIONS[action].label} ${version}`;
  return (
    hasRole("engineer") &&
    createButton(label, "", () => runAction(output, () => applyAction(ACTIONS[action], label, version)))
  );
}

async function applyAction({ text, method, path }, label, version) {
  const confirmation = await askConfirmation({ title: `${label}?`, text, confirmLabel: label, isReasonRequired: true });
  if (!confirmation) return;
  const { reason } = confirmation;
  const parameters = method === "DELETE" ? { query: { reason } } : { body: { version, reason } };
  await request(`${sensorPath}/${path}`, { method, ...parameters }).catch((error) => {
    throw error instanceof ConnectionError
      ? new Error("labnow did not answer. The lists below will show whether it was done.")
      : error;
  });
  await refreshView().catch(() => {}); // The next poll shows it.
  return `Done: ${label}.`;
}
