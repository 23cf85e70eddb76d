// Changing lab results. Each change ends in a message that says whether it was saved.

import { ConnectionError, post, request, sensorPath } from "./api.js";
import { askConfirmation } from "./dialogs.js";
import { createButton, createElement, createWarning, showMessage } from "./dom.js";
import { appendUnits, formatIsoTime } from "./format.js";
import { headline } from "./headline.js";
import { sleep } from "./polling.js";

const RETRY_INTERVAL_MS = 2000;
const EXPECTED_STATES = ["accepted", "waiting", "withdrawn"];
const labPath = `${sensorPath}/lab`;

const formatResult = (value) => appendUnits(String(value), headline.card?.units);

/** Resolve to whether `result` was saved. Replacing another value needs the user's confirmation. */
export function saveResult(result, output) {
  return applyChange(
    output,
    result,
    (stored) => stored?.value === result.value,
    async () => {
      try {
        return await post(labPath, [result], { replace: false });
      } catch (error) {
        if (!error.body?.conflicts) throw error;
        const confirmation = await askConfirmation({
          title: "Replace a lab result?",
          text: `The sample of ${formatIsoTime(result.time)} already has the result ${formatResult(error.body.conflicts[0].value)}. Replace it with ${formatResult(result.value)}? If this is another sample, cancel and correct its time.`,
          confirmLabel: "Replace",
        });
        if (!confirmation) throw new Error("The earlier result stays.");
        return await post(labPath, [{ ...result, reason: confirmation.reason }]);
      }
    },
  );
}

export async function withdrawResult({ time, value, batch }, output) {
  const confirmation = await askConfirmation({
    title: "Withdraw a lab result?",
    text: `The result ${formatResult(value)} of ${formatIsoTime(time)} will count neither for predictions nor for training.`,
    confirmLabel: "Withdraw",
  });
  if (!confirmation) return;
  const withdrawal = { time, value: null, batch: batch || null, reason: confirmation.reason };
  await applyChange(
    output,
    withdrawal,
    (stored) => stored?.value === null,
    () => post(labPath, [withdrawal]),
  );
}

export function undoChange({ time, undo_id }, output) {
  return applyChange(
    output,
    { time },
    (stored) => stored?.undo_id !== undo_id,
    () => post(`${labPath}/undo`, [{ id: undo_id }]),
  );
}

/** `isApplied` tells from the stored result whether a request whose answer was lost took effect. */
async function applyChange(output, sample, isApplied, sendRequest) {
  showMessage(output, "Saving…");
  try {
    if (headline.isDisconnected) throw new Error("There was no connection to labnow.");
    const [answer] = await sendRequest().catch(async (error) => {
      if (!(error instanceof ConnectionError)) throw error;
      showMessage(
        output,
        createWarning("labnow did not answer, so it is not known yet whether this was saved. Checking…"),
        true,
      );
      const stored = await waitForResult(sample);
      if (!isApplied(stored)) throw new Error("The connection was lost before labnow received it. Try again.");
      return [{ ...stored, message: `Saved. ${stored.message}` }];
    });
    showOutcome(output, answer, sample.value);
    dispatchEvent(new Event("lab-change"));
    headline.refresh();
    return true;
  } catch (error) {
    showMessage(output, createWarning(`Not saved. ${error.message}`), true);
    return false;
  }
}

async function waitForResult({ time, batch }) {
  // A sample that was taken after its batch is stored at the batch's end.
  const query = batch ? { end: time, search: batch } : { start: time, end: time };
  for (;;) {
    const page = await request(labPath, { query }).catch(() => null);
    if (page) return page.items[0];
    await sleep(RETRY_INTERVAL_MS);
  }
}

function showOutcome(output, answer, value) {
  const isUnexpected = !EXPECTED_STATES.includes(answer.state) && headline.card?.has_feedback;
  const text = `${Number.isFinite(value) ? `${formatResult(value)}, sampled` : "Sampled"} ${formatIsoTime(answer.time)}: ${answer.message}`;
  const paragraph = isUnexpected ? createWarning(text) : createElement("p", {}, text);
  showMessage(
    output,
    [paragraph, answer.undo_id && createButton("Undo", "", () => undoChange(answer, output))],
    isUnexpected,
  );
}
