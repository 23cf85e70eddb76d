// Numbers, times and durations as text. Times are on the plant's clock, never the browser's.

/** At most two whole units, such as "6 h 54 min". */
export function formatDuration(seconds) {
  const days = Math.floor(seconds / 86400);
  const hours = [Math.floor((seconds % 86400) / 3600), "h"];
  const terms = days ? [[days, "d"], hours] : [hours, [Math.floor((seconds % 3600) / 60), "min"]];
  return (
    terms
      .filter(([count]) => count)
      .flat()
      .join(" ") || `${Math.floor(seconds)} s`
  );
}

export const formatSignificant = (value, digits = 5) => String(Number(value.toPrecision(digits)));
export const appendUnits = (text, units) => (units ? `${text}\u00a0${units}` : text);
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Seconds are left off where they are zero. */
export const formatIsoTime = (iso) =>
  iso
    .slice(0, 19)
    .replace("T", " ")
    .replace(/(\d\d:\d\d):00$/, "$1");

/** Without `timezone`, epoch seconds hold the plant's clock read as UTC. */
export function toLocalIso(seconds, timezone) {
  // The Swedish locale writes dates as ISO 8601 does.
  return new Date(seconds * 1000).toLocaleString("sv-SE", { timeZone: timezone ?? "UTC" }).replace(" ", "T");
}

let plantClock = { timezone: null, clock_offset: 0 };

export function setPlantClock(card) {
  plantClock = card;
}

/** An event, such as a decision, is stamped by the server's clock. Show it on the plant's, beside the readings. */
export function formatEventTime(iso) {
  const { timezone, clock_offset } = plantClock;
  const seconds = timezone ? Date.parse(iso) / 1000 : Date.parse(`${iso.slice(0, 19)}Z`) / 1000 + clock_offset;
  return formatIsoTime(toLocalIso(seconds, timezone)).slice(0, 16);
}

/** The API takes an offset only from a sensor with a time zone, where it settles the repeated hour in autumn. */
export function toRequestTime(seconds, timezone) {
  return new Date(seconds * 1000).toISOString().slice(0, timezone ? undefined : -1);
}

/** A comma or a point is the decimal separator. Anything else, such as digit grouping, throws. */
export function parseDecimal(text) {
  const normalized = text.trim().replace(",", ".").replace("−", "-");
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(normalized) || !Number.isFinite(Number(normalized))) {
    throw new Error(`"${text}" is not a number. Write it as 1650.5 or 1650,5.`);
  }
  return Number(normalized);
}
