// Freezing and resuming lab feedback.

import { post, sensorPath } from "./api.js";
import { askConfirmation } from "./dialogs.js";
import { getElement, runAction, setText } from "./dom.js";
import { headline } from "./headline.js";

const FREEZE = {
  title: "Freeze lab feedback?",
  text: "Until it is resumed, new lab results are kept but correct nothing. Use this while the lab recalibrates.",
  confirmLabel: "Freeze",
  isReasonRequired: true,
};
const RESUME = {
  title: "Resume lab feedback?",
  text: "New lab results will correct the prediction again.",
  confirmLabel: "Resume",
  optionLabel: "Also use the results that came while it was frozen",
  isReasonRequired: true,
};

export function startFeedback() {
  const [label, button] = getElement("feedback").children;
  headline.addEventListener("update", () => {
    const isFrozen = headline.card?.latest.feedback_frozen;
    getElement("feedback").hidden = !headline.card?.has_feedback || Boolean(headline.failure);
    setText(label, isFrozen ? "◆ Lab feedback is frozen." : "Lab feedback is on.");
    setText(button, isFrozen ? "Resume feedback" : "Freeze feedback");
  });
  button.onclick = () =>
    runAction(getElement("lab-message"), () => toggleFeedback(headline.card.latest.feedback_frozen));
}

async function toggleFeedback(isFrozen) {
  const confirmation = await askConfirmation(isFrozen ? RESUME : FREEZE);
  if (!confirmation) return;
  const { reason, isOptionChecked } = confirmation;
  if (isFrozen) await post(`${sensorPath}/feedback/unfreeze`, { reason, use_results: isOptionChecked });
  else await post(`${sensorPath}/feedback/freeze`, { reason });
  await headline.refresh();
}
