// The entry point of both pages: `/` shows all sensors, and `/sensors/NAME` one.

import { sensorName } from "./api.js";
import { startOverview } from "./overview.js";
import { startSensorPage } from "./sensor-page.js";
import { signIn } from "./session.js";

await signIn();
document.querySelector("main").hidden = false;
if (sensorName) startSensorPage();
else startOverview();
