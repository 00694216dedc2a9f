// Requests to the station, with the token if there is one.

const TIMEOUT_MS = 30000;

/** The station's refusal, or with a status of 0, its silence. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => localStorage.getItem("token") ?? "",
  set: (text) => localStorage.setItem("token", text.trim()),
};

/** A header holds bytes, and fetch throws at any other character. */
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text.replace(/[\0\r\n]/g, "")));

export const queryOf = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));

export async function request(path, { method = "GET", json, body, timeoutMs = TIMEOUT_MS } = {}) {
  const headers = token.get() ? { Authorization: `Bearer ${asHeader(token.get())}` } : {};
  if (json) headers["Content-Type"] = "application/json";
  const options = { method, headers, body: json ? JSON.stringify(json) : body, signal: AbortSignal.timeout(timeoutMs) };
  let response, content;
  try {
    response = await fetch(path, options);
    content = await (response.headers.get("Content-Type") === "application/json" ? response.json() : response.blob());
  } catch {
    if (response?.status !== 204) throw new Refusal(0, "The station does not answer");
  }
  if (response.ok) return { content, headers: response.headers };
  const detail = content?.detail ?? response.statusText;
  const faults = Array.isArray(detail) && detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}`).join("; ");
  throw new Refusal(response.status, faults || detail);
}

export const ask = async (path, options) => (await request(path, options)).content;

/** Puts a picture into an <img> only once it is whole, so that the last one stays through a network cut. */
export async function setPicture(image, blob) {
  const previous = image.src;
  image.src = URL.createObjectURL(blob);
  await image.decode().catch(() => {});
  URL.revokeObjectURL(previous);
  image.hidden = false;
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Asks again for as long as the station is silent or busy, and the answer is still `wanted`. */
export async function persist(path, wanted) {
  while (wanted()) {
    try {
      const answer = await request(path);
      if (wanted()) return answer;
    } catch (error) {
      if (![0, 401, 503].includes(error.status) && wanted()) throw error;
      await pause(1000);
    }
  }
  return new Promise(() => {}); // the viewer has moved on, so the caller stops here
}
