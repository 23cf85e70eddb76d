// The modal dialogs: a confirmation with a reason for the audit trail, and a report.

import { request } from "./api.js";
import { getElement } from "./dom.js";

/** Resolve to `{reason, isOptionChecked}`, or to null if the user cancels. */
export function askConfirmation({ title, text, confirmLabel, optionLabel, isReasonRequired = false }) {
  const dialog = getElement("confirmation");
  const form = dialog.querySelector("form");
  const { reason, option, confirm } = form.elements;
  form.reset();
  getElement("confirmation-title").textContent = title;
  getElement("confirmation-text").textContent = text;
  getElement("confirmation-option").hidden = !optionLabel;
  option.nextElementSibling.textContent = optionLabel ?? "";
  getElement("reason-label").textContent = isReasonRequired ? "Reason" : "Reason (optional)";
  reason.required = isReasonRequired;
  confirm.textContent = confirmLabel;
  dialog.returnValue = "";
  dialog.showModal();
  // A second press of Enter, as after a form, must not confirm a question that was never read.
  if (!isReasonRequired) form.querySelector('[value="cancel"]').focus();
  return new Promise((resolve) => {
    const getAnswer = () => ({ reason: reason.value.trim(), isOptionChecked: option.checked });
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "confirm" ? getAnswer() : null), {
      once: true,
    });
  });
}

export async function showReport(path) {
  getElement("report").querySelector("iframe").srcdoc = await request(path, { responseType: "text" });
  getElement("report").showModal();
}
