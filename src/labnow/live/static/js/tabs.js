// The views of a sensor's page. Only the visible one is refreshed, and the address names it.

import { getElement } from "./dom.js";
import { startPolling } from "./polling.js";

const POLL_INTERVAL_MS = 3000;
const KEY_STEPS = { ArrowLeft: -1, ArrowRight: 1 };

/** `refreshers` maps each panel's id to the function that refreshes it. */
export function startTabs(refreshers) {
  const tabs = [...document.querySelectorAll('[role="tab"]')];
  const ids = tabs.map((tab) => tab.getAttribute("aria-controls"));
  let selectedId;

  function selectTab(id) {
    selectedId = id;
    tabs.forEach((tab, index) => {
      const isSelected = ids[index] === id;
      Object.assign(tab, { ariaSelected: String(isSelected), tabIndex: isSelected ? 0 : -1 });
      getElement(ids[index]).hidden = !isSelected;
    });
  }

  tabs.forEach((tab, index) => {
    tab.addEventListener("click", () => {
      selectTab(ids[index]);
      const address = new URL(location);
      address.searchParams.set("view", selectedId);
      history.replaceState(null, "", address);
      refreshers[selectedId]();
    });
    tab.addEventListener("keydown", ({ key }) => {
      if (!KEY_STEPS[key]) return;
      const neighbor = tabs.at((index + KEY_STEPS[key]) % tabs.length);
      neighbor.focus();
      neighbor.click();
    });
  });
  const requestedId = new URLSearchParams(location.search).get("view");
  selectTab(ids.includes(requestedId) ? requestedId : ids[0]);
  startPolling(() => refreshers[selectedId](), POLL_INTERVAL_MS);
}
