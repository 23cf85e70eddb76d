// One sensor's page: its headline, its views and its tools.

import { refreshAlerts } from "./alerts.js";
import { startDetails } from "./details.js";
import { getElement } from "./dom.js";
import { startFeedback } from "./feedback.js";
import { setPlantClock } from "./format.js";
import { headline } from "./headline.js";
import { startLabForm } from "./lab-form.js";
import { startLabList } from "./lab-list.js";
import { startTabs } from "./tabs.js";
import { startTrend } from "./trend.js";
import { startVersions } from "./versions.js";
import { startWhatIf } from "./what-if.js";

export async function startSensorPage() {
  await headline.start();
  headline.addEventListener("update", () => headline.card && setPlantClock(headline.card));
  getElement("sensor").hidden = false;
  startTabs({ trend: startTrend(), results: startLabList(), alerts: refreshAlerts, versions: startVersions() });
  startLabForm();
  startFeedback();
  startDetails();
  startWhatIf();
  headline.dispatchEvent(new Event("update"));
}
