// One sensor's card: its value, status, age and alert.

import { getSensorPath, post, sensorName } from "./api.js";
import { showReport } from "./dialogs.js";
import { createElement, getElement, renderOnChange, runAction, setText } from "./dom.js";
import { appendUnits, capitalize, formatDuration, formatIsoTime } from "./format.js";
import { createGauge } from "./gauge.js";
import { hideForbiddenElements } from "./session.js";

const SYMBOLS = { normal: "", caution: "◆ ", down: "■ " };

export const getStatusTone = (status) => ({ ok: "normal", down: "down" })[status] ?? "caution";

export class CardView {
  element = getElement("card-template").content.firstElementChild.cloneNode(true);
  #alertId = null;

  constructor(name, onAcknowledged) {
    const path = getSensorPath(name);
    hideForbiddenElements(this.element);
    if (!sensorName) this.getPart("target").href = `/${path}`;
    this.getPart("show-report").onclick = () => runAction(this.getPart("message"), () => showReport(`${path}/report`));
    this.getPart("acknowledge").onclick = () =>
      runAction(this.getPart("message"), async () => {
        await post(`${path}/alerts/${this.#alertId}/acknowledge`);
        await onAcknowledged();
      });
  }

  getPart(className) {
    return this.element.querySelector(`.${className}`);
  }

  /** `card` was received `elapsedSeconds` ago. With `isLost`, only its identity and age still hold. */
  update(card, elapsedSeconds, isLost) {
    const { latest, units } = card;
    const hasValue = !isLost && latest.prediction !== null;
    const isCurrent = hasValue && !latest.stale;
    const formatValue = (value) => value.toFixed(card.decimals);
    const alert = hasValue ? latest.alert : "";
    const { tone, label, reason } = describeStatus(latest, isLost, alert);
    const value = hasValue ? formatValue(latest.prediction) : "– –";
    const texts = {
      target: card.target,
      identity: [card.name !== card.target && card.name, latest.version, card.simulated && "simulated"]
        .filter(Boolean)
        .join(" · "),
      value,
      units: hasValue ? units : "",
      range: hasValue ? `likely ${formatValue(latest.lower)} to ${formatValue(latest.upper)}` : "No prediction",
      status: SYMBOLS[tone] + label,
      reason,
      age: describeAge(card.age_seconds + elapsedSeconds),
      timestamp:
        formatIsoTime(latest.time) + (latest.for_time ? `, for a sample at ${latest.for_time.slice(11, 16)}` : ""),
      chance: describeSpecification(card, isCurrent),
      control: isCurrent ? describeControl(card, formatValue) : "",
    };
    for (const [className, text] of Object.entries(texts)) setText(this.getPart(className), text);
    this.getPart("value").style.setProperty("--character-count", value.length + units.length / 3);
    this.getPart("status").dataset.tone = tone;
    Object.assign(this.element.dataset, { tone: alert ? "alert" : tone, stale: !isCurrent });

    this.#alertId = latest.alert_id;
    this.getPart("banner").hidden = !alert;
    this.getPart("banner").dataset.acknowledged = latest.alert_acknowledged;
    setText(this.getPart("acknowledged"), `Acknowledged by ${latest.alert_acknowledged_by}`);
    setText(this.getPart("banner p"), alert && `▲ ${alert}`);

    const remarks =
      !isLost && latest.feedback_frozen
        ? [`Lab feedback was frozen by ${latest.frozen_by}: new results correct nothing.`]
        : [];
    renderOnChange(this.getPart("remarks"), remarks, () =>
      remarks.map((text) => createElement("li", { className: "warning" }, text)),
    );
    const gauge = isCurrent && [latest.prediction, latest.lower, latest.upper, card.limits];
    renderOnChange(this.getPart("gauge"), gauge, () => gauge && createGauge(...gauge));
  }
}

function describeStatus(latest, isLost, alert) {
  if (isLost) return { tone: "down", label: "Unknown", reason: "The value cannot be refreshed." };
  const [tone, reason] = [getStatusTone(latest.status), latest.reason];
  if (latest.stale && tone !== "down") {
    return { tone: "caution", label: tone === "normal" ? "Stale" : `Stale, ${latest.status}`, reason };
  }
  // Beside an alert, a bare "OK" would seem to speak of the product.
  if (tone === "normal") return { tone, label: "Sensor OK", reason: alert ? "The prediction is valid." : "" };
  return { tone, label: capitalize(latest.status), reason };
}

function describeAge(ageSeconds) {
  const age =
    ageSeconds < -60
      ? `stamped ${formatDuration(-ageSeconds)} ahead`
      : `${formatDuration(Math.max(ageSeconds, 0))} ago`;
  return `Last reading ${age}`;
}

function describeSpecification({ latest, limits: { low, high }, units }, isCurrent) {
  if (low === null && high === null) return "";
  const bounds = appendUnits(
    low === null ? `at most ${high}` : high === null ? `at least ${low}` : `${low} to ${high}`,
    units,
  );
  if (!isCurrent) return `Specification: ${bounds}`;
  const chance = (latest.p_below ?? 0) + (latest.p_above ?? 0);
  const percentage = chance < 0.01 ? "Under 1" : chance > 0.99 ? "Over 99" : (100 * chance).toFixed(0);
  return `${percentage}% chance off specification (${bounds})`;
}

function describeControl({ latest, has_feedback }, formatValue) {
  const terms = [`Control value ${formatValue(latest.control_value ?? latest.prediction)}`];
  if (has_feedback)
    terms.push(`lab correction ${latest.correction < 0 ? "" : "+"}${formatValue(latest.correction ?? 0)}`);
  if (latest.shadow_version)
    terms.push(
      `${latest.shadow_version} in shadow${Number.isFinite(latest.shadow_prediction) ? `: ${formatValue(latest.shadow_prediction)}` : ""}`,
    );
  return terms.join(" · ");
}
