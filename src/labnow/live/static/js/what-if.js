// What-if: choose a tag, give a change, and see the prediction that would follow.

import { post, request, sensorPath } from "./api.js";
import {
  createElement,
  createHint,
  createWarning,
  getElement,
  handleSubmit,
  renderOnChange,
  setText,
  showError,
  showMessage,
} from "./dom.js";
import { formatIsoTime, formatSignificant, parseDecimal } from "./format.js";
import { headline } from "./headline.js";
import { startPolling } from "./polling.js";

const POLL_INTERVAL_MS = 3000;
const MAX_ANSWER_AGE_MS = 60_000; // An answer stays this long, though new readings have moved its starting point.

const form = getElement("what-if").querySelector("form");
const output = form.querySelector("output");
let tags = [];
let selectedTag;
let questionCount = 0;
let answerBasis = null;

export function startWhatIf() {
  form.addEventListener("input", ({ target }) => {
    if (target.name === "tag") selectedTag = target.value;
    clearAnswer();
    renderTags();
  });
  handleSubmit(form, askQuestion);
  headline.addEventListener("update", handleUpdate);
  startPolling(async () => {
    tags = await request(`${sensorPath}/tags`);
    renderTags();
  }, POLL_INTERVAL_MS);
}

function getBasis() {
  const { latest, limits } = headline.card;
  return {
    model: JSON.stringify([latest.version, limits]),
    time: latest.time,
    prediction: latest.prediction,
    askedAt: Date.now(),
  };
}

function handleUpdate() {
  form.hidden = !headline.hasCurrentValue;
  getElement("what-if-unavailable").hidden = !form.hidden;
  if (form.hidden) return clearAnswer();
  if (!answerBasis) return;
  const basis = getBasis();
  const isExpired =
    basis.prediction !== answerBasis.prediction && basis.askedAt - answerBasis.askedAt > MAX_ANSWER_AGE_MS;
  if (isExpired || basis.model !== answerBasis.model) clearAnswer();
}

function clearAnswer() {
  questionCount++;
  answerBasis = null;
  showMessage(output);
}

function renderTags() {
  const words = form.elements.search.value.toLowerCase().split(/\s+/);
  const matches = tags.filter(({ tag }) => words.every((word) => tag.toLowerCase().includes(word)));
  if (!matches.some(({ tag }) => tag === selectedTag)) selectedTag = matches[0]?.tag;
  const list = getElement("tag-list");
  renderOnChange(
    list,
    matches.map(({ tag, influence }) => [tag, influence]),
    () => (matches.length ? matches.map(createTagOption) : createHint("No tag matches.")),
  );
  // The values change with each reading, and rebuilding the list for that would swallow a click.
  matches.forEach(({ tag, value }, index) => {
    list.children[index].querySelector("input").checked = tag === selectedTag;
    setText(list.children[index].querySelector("small"), value === null ? "" : formatSignificant(value));
  });
}

function createTagOption({ tag, influence }) {
  return createElement(
    "label",
    {},
    createElement("input", { type: "radio", name: "tag", value: tag, dataset: { key: tag } }),
    createElement("span", { className: "tag" }, tag),
    createElement("small", { title: "Present value" }),
    createElement("span", {
      className: "influence",
      title: `${(100 * influence).toFixed(0)}% of the influence`,
      style: { "--share": `${(100 * influence) / (tags[0].influence || 1)}%` },
    }),
  );
}

async function askQuestion({ change }) {
  clearAnswer();
  const [questionNumber, basis] = [questionCount, getBasis()];
  try {
    if (!selectedTag) throw new Error("Choose a tag.");
    const answer = await post(`${sensorPath}/what-if`, { [selectedTag]: parseDecimal(change.value) });
    if (questionNumber !== questionCount || answer.stale) return;
    const warnings = [answer.limit_crossing, ...answer.caveats].filter(Boolean).map(createWarning);
    const source = createHint(`From the readings of ${formatIsoTime(basis.time)}.`);
    showMessage(output, [createElement("p", {}, answer.summary), ...warnings, source], warnings.length > 0);
    answerBasis = basis;
  } catch (error) {
    if (questionNumber === questionCount) showError(output, error);
  }
}
