// Polls the station, shows its state in the header, and opens the view that the address names.

import { ask, pause, token } from "./api.js";
import * as changeover from "./changeover.js";
import { $, clock, setText, tell } from "./dom.js";
import "./dropping.js";
import * as history from "./history.js";
import * as live from "./live.js";
import * as part from "./part.js";
import * as results from "./result.js";
import * as teaching from "./teaching.js";
import * as trends from "./trends.js";

const POLL_MS = 200;
const TIMEOUT_MS = 3000;
const VIEWS = { live, history, results, trends, part };
const STATUSES = { ok: "Running", degraded: "Degraded", failed: "Failed", stopping: "Stopping" };
let state = null;
let visit = null;

/** A view's `open` gets the address's parts, and `wanted`, which turns false when the viewer leaves. */
function route() {
  const address = new URL(location.hash.slice(1) || "/", "http://page");
  const [, first, id] = address.pathname.split("/");
  const name = Object.hasOwn(VIEWS, first) ? first : "live";
  const mine = (visit = {});
  document.body.dataset.view = name;
  for (const view in VIEWS) $(view).hidden = view !== name;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.dataset.views.includes(name) ? "page" : null;
  if (state)
    VIEWS[name].open?.({ id, query: Object.fromEntries(address.searchParams), state, wanted: () => visit === mine });
}

function showStatus(status, text, faults = []) {
  $("health").className = status;
  setText($("health"), text);
  setText($("faults"), faults.join("\n"));
  $("faults").hidden = !faults.length;
}

function showLogin(needed) {
  const opening = needed && $("login").hidden;
  $("login").hidden = !needed;
  setText($("login-error"), needed && token.get() ? "That token is wrong." : "");
  if (opening) $("token").focus();
}

async function refresh() {
  const before = state;
  const watching = document.body.dataset.view === "live" && !document.hidden;
  const asked = token.get();
  try {
    const fresh = await ask(`page/state?after=${live.newestFailure()}&watching=${watching}`, { timeoutMs: TIMEOUT_MS });
    if (!before || !$("login").hidden) await ask("page/session", { method: "POST" });
    state = fresh;
  } catch (error) {
    if (asked === token.get()) showLogin(error.status === 401);
    showStatus("offline", error.status === 401 ? "Signed out" : "No connection");
    setText($("clock"), "");
    live.showOffline(error.message);
    return;
  }
  showLogin(false);
  showStatus(state.health.status, STATUSES[state.health.status], Object.values(state.health.faults));
  setText($("clock"), clock(state.time));
  for (const listener of [live, changeover, teaching, part]) listener.update(state);
  if (!before) route();
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  token.set($("token").value);
  $("token").value = $("login-error").textContent = "";
};
$("message").lastChild.onclick = () => tell("");
addEventListener("hashchange", route);
route();
// The next state is asked for only once the last is shown, so a slow browser never falls behind.
for (;;) {
  await refresh().catch(reportError);
  await pause(POLL_MS);
}
