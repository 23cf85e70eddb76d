// Repeated requests.

import { ApiError, ConnectionError } from "./api.js";

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Call `task` forever, `intervalMs` after each call has ended. The headline reports a server that fails. */
export async function startPolling(task, intervalMs) {
  for (;;) {
    try {
      await task();
    } catch (error) {
      if (!(error instanceof ConnectionError || error instanceof ApiError)) reportError(error);
    }
    await sleep(intervalMs);
  }
}
