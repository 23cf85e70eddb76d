// The form for a new lab result.

import { createWarning, getElement, handleSubmit, setText, showMessage } from "./dom.js";
import { parseDecimal } from "./format.js";
import { headline } from "./headline.js";
import { saveResult } from "./lab-changes.js";

export function startLabForm() {
  const [form, output] = [getElement("lab-form"), getElement("lab-message")];
  headline.addEventListener("update", () => {
    getElement("batch-field").hidden = !headline.card?.has_batches;
    getElement("use-plant-time").disabled = Boolean(headline.failure);
    setText(getElement("lab-units"), headline.card?.units ? `(${headline.card.units})` : "");
  });
  getElement("use-plant-time").onclick = () =>
    (form.elements.time.value = headline.card?.plant_time.slice(0, 16) ?? "");
  handleSubmit(form, async ({ time, value, batch }) => {
    const result = { time: time.value, batch: batch.value.trim() || null };
    try {
      result.value = parseDecimal(value.value);
    } catch (error) {
      return showMessage(output, createWarning(`Not saved. ${error.message}`), true);
    }
    if (await saveResult(result, output)) form.reset();
  });
}
