// Requests to labnow. The password or token stays in this browser, and goes out as a bearer token.

export const TOKEN_KEY = "labnowPassword";
const DEFAULT_TIMEOUT_MS = 60_000;
const GATEWAY_STATUSES = [502, 504]; // A proxy answered in labnow's place.

export const sensorName = decodeURIComponent(location.pathname.split("/")[2] ?? "");
export const getSensorPath = (name) => `sensors/${encodeURIComponent(name)}`;
export const sensorPath = getSensorPath(sensorName);

/** No answer came, so the request may or may not have taken effect. */
export class ConnectionError extends Error {
  message = "labnow does not answer.";
}

export class ApiError extends Error {
  constructor(status, body) {
    super(body.detail ?? `labnow answered with status ${status}.`);
    Object.assign(this, { status, body });
  }
}

/** Resolve to the answer's body, as `responseType`: "json", "text" or "blob". */
export async function request(
  path,
  { method = "GET", query = {}, body, responseType = "json", timeoutMs = DEFAULT_TIMEOUT_MS } = {},
) {
  // A header holds bytes, and the server compares UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(localStorage.getItem(TOKEN_KEY) ?? ""));
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== ""));
  let response;
  try {
    response = await fetch(`/api/${path}${search.size ? `?${search}` : ""}`, {
      method,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.timeout(timeoutMs),
    });
    if (response.ok) return await response[responseType]();
  } catch {
    throw new ConnectionError();
  }
  if (GATEWAY_STATUSES.includes(response.status)) throw new ConnectionError();
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw new ApiError(response.status, await response.json().catch(() => ({})));
}

export const post = (path, body, query) => request(path, { method: "POST", body, query });
