// The list of past alerts.

import { post, request, sensorPath } from "./api.js";
import { createButton, createElement, createHint, getElement, renderOnChange, runAction } from "./dom.js";
import { capitalize, formatIsoTime, formatSignificant } from "./format.js";
import { headline } from "./headline.js";
import { hasRole } from "./session.js";
import { createTable, createTime } from "./table.js";

const COLUMNS = {
  Raised: ({ raised_at }) => createTime(raised_at),
  Alert: ({ text, time, prediction }) =>
    createElement(
      "div",
      {},
      text,
      createHint(`Prediction ${formatSignificant(prediction, 4)} for ${formatIsoTime(time)}`),
    ),
  Ended: ({ ended_at, end_cause }) =>
    ended_at
      ? createElement("div", {}, createTime(ended_at), createHint(capitalize(end_cause)))
      : createElement("b", { className: "active-alert" }, "▲ Active"),
  Acknowledged: ({ id, acknowledged_by, acknowledged_at }) => {
    if (acknowledged_at)
      return createElement("div", {}, createTime(acknowledged_at), createHint(`by ${acknowledged_by}`));
    return hasRole("operator") ? createButton("Acknowledge", id, () => acknowledgeAlert(id)) : "No";
  },
};

export async function refreshAlerts() {
  const alerts = await request(`${sensorPath}/alerts`);
  renderOnChange(getElement("alert-list"), alerts, () => createTable(COLUMNS, alerts, "There has been no alert."));
}

function acknowledgeAlert(id) {
  return runAction(getElement("alerts-message"), async () => {
    await post(`${sensorPath}/alerts/${id}/acknowledge`);
    await Promise.all([refreshAlerts(), headline.refresh()]);
  });
}
