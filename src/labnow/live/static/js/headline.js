// The cards and problems at the top of a page, and whether labnow still answers.

import { ApiError, getSensorPath, request, sensorName } from "./api.js";
import { CardView } from "./card.js";
import { createElement, getElement, renderOnChange, setText } from "./dom.js";
import { startPolling } from "./polling.js";

const POLL_INTERVAL_MS = 1000;
const TIMEOUT_MS = 8000; // A value that has not been confirmed for this long leaves the screen.

/** Dispatches "answer" after each request, and "update" then and each second. */
class Headline extends EventTarget {
  cards = [];
  views = new Map();
  failure = "";
  #problems = [];
  #receivedAt = Date.now();
  #isDisconnected = false;

  /** On a sensor's page: its card as last received. */
  get card() {
    return this.cards[0];
  }

  get hasCurrentValue() {
    return Boolean(this.card) && !this.failure && !this.card.latest.stale && this.card.latest.prediction !== null;
  }

  get isDisconnected() {
    return this.#isDisconnected;
  }

  /** Resolve after the first answer or failure. */
  start() {
    startPolling(() => this.refresh(), POLL_INTERVAL_MS);
    setInterval(() => this.#render(), POLL_INTERVAL_MS);
    return new Promise((resolve) => this.addEventListener("answer", resolve, { once: true }));
  }

  async refresh() {
    const path = sensorName ? `panels/${encodeURIComponent(sensorName)}/headline` : "panels/overview";
    try {
      ({ cards: this.cards, problems: this.#problems } = await request(path, { timeoutMs: TIMEOUT_MS }));
      this.#receivedAt = Date.now();
      this.#setFailure("", false);
    } catch (error) {
      this.#setFailure(error.message, !(error instanceof ApiError));
    }
    this.#render();
    this.dispatchEvent(new Event("answer"));
  }

  #setFailure(text, isDisconnected) {
    this.failure = isDisconnected ? "No connection to labnow. There is no current value." : text;
    this.#isDisconnected = isDisconnected;
  }

  #render() {
    const elapsedMs = Date.now() - this.#receivedAt;
    // A suspended computer wakes with an old value, before any request has failed.
    if (elapsedMs > TIMEOUT_MS + POLL_INTERVAL_MS && !this.failure) this.#setFailure("", true);
    document.body.dataset.connection = this.#isDisconnected ? "lost" : "open";
    getElement("lost").hidden = !this.failure;
    setText(getElement("lost"), this.failure && `■ ${this.failure}`);

    const names = this.cards.map((card) => card.name);
    renderOnChange(getElement("cards"), names, () => {
      this.views = new Map(names.map((name) => [name, new CardView(name, () => this.refresh())]));
      return [...this.views.values()].map((view) => view.element);
    });
    for (const card of this.cards) this.views.get(card.name).update(card, elapsedMs / 1000, Boolean(this.failure));
    renderOnChange(getElement("problems"), this.#problems, () => this.#problems.map(createProblem));
    const hasAlert = !this.failure && this.cards.some((card) => card.latest.alert);
    document.title = `${hasAlert ? "▲ " : ""}${sensorName || "All sensors"} · labnow`;
    this.dispatchEvent(new Event("update"));
  }
}

function createProblem({ sensor, text }) {
  const link = sensor && !sensorName && createElement("a", { href: `/${getSensorPath(sensor)}` }, sensor);
  return createElement("li", {}, link, link && ": ", text);
}

export const headline = new Headline();
