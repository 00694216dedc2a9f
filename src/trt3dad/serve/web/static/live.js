// The live view. Every reject gets its turn on the banner, in order; a pass goes up only while it is the newest result.

import { ask, pause, setPicture } from "./api.js";
import { $, addressOf, clock, count, element, moment, nameOf, setText } from "./dom.js";
import * as failures from "./failures.js";
import { findings } from "./findings.js";

const CURRENT_MS = 10000; // an older verdict is no longer shown as the verdict
const NEWS_MS = 3000; // an older reject, as after a network cut, goes only to the list
const TURN_MS = 500; // a reject's time on the banner, shared with those that wait
let state = null;
let waiting = [];
let turn = null;
let detailed;
let wanted = null;
let pictured = null;
let fetching = false;

export const newestFailure = failures.newest;
const ageOf = (record) => new Date(state.time) - new Date(record.time);

function showBanner(verdict, title, reason, record = null) {
  document.body.dataset.state = verdict;
  setText($("verdict"), verdict);
  setText($("now"), `Now: ${verdict}`);
  setText($("part-name"), title);
  setText($("reason"), reason);
  if (record) $("banner").href = addressOf(record.id);
  else $("banner").removeAttribute("href");
  if (detailed !== record?.id || !$("details").firstChild) $("details").replaceChildren(...findings(record));
  detailed = record?.id;
  wantPicture(record);
}

function showRecord(record) {
  const type = state.mixed && record.bank ? ` · ${record.bank}` : "";
  const reason = record.reason || (record.verdict === "pass" ? "Within all limits" : "");
  showBanner(record.verdict, `${nameOf(record)}${type} · ${clock(record.time)}`, reason, record);
}

function advance() {
  const { latest } = state.live;
  if (waiting.length) {
    showRecord(waiting.shift());
    turn = setTimeout(() => ((turn = null), advance()), TURN_MS / (1 + waiting.length));
  } else if (!latest) {
    showBanner("waiting", "", "No part yet");
  } else if (ageOf(latest) > CURRENT_MS || (latest.late && latest.verdict === "pass")) {
    showBanner(
      "waiting",
      `Last: ${nameOf(latest)}, ${latest.verdict}, at ${moment(latest.time)}`,
      latest.reason,
      latest,
    );
  } else {
    showRecord(latest);
  }
}

function interrupt() {
  clearTimeout(turn);
  [turn, waiting] = [null, []];
}

function wantPicture(record) {
  const { latest, picture } = state?.live ?? {};
  const sampled = record?.origin === "frame" && record.verdict === latest?.verdict;
  wanted = record && record.verdict !== "empty" ? { ...record, id: sampled ? picture : record.id } : null;
  showCaption();
  if (!fetching) fetchPictures();
}

/** A picture takes longer than its verdict. Until it comes, the last one is named, and dimmed if it could mislead. */
function showCaption() {
  const visible = Boolean(wanted && pictured?.drawn && new Date(wanted.time) - new Date(pictured.time) < CURRENT_MS);
  $("heatmap").hidden = !visible;
  const alike = pictured?.verdict === wanted?.verdict && (wanted?.verdict === "pass" || wanted?.origin === "frame");
  $("view").classList.toggle("behind", visible && pictured.id !== wanted.id && !alike);
  const caption = visible ? (pictured.origin === "frame" ? "" : nameOf(pictured)) : "No part to show";
  setText($("view").lastChild, caption);
}

async function fetchPictures() {
  fetching = true;
  while (wanted && wanted.id !== pictured?.id && !$("live").hidden && !document.hidden) {
    const asked = wanted;
    try {
      await setPicture($("heatmap"), await ask(`v1/results/${asked.id}/heatmap.jpg?live=true`));
      pictured = { ...asked, drawn: true };
    } catch (error) {
      if (error.status && error.status !== 503) pictured = asked;
      else await pause(200);
    }
    showCaption();
  }
  fetching = false;
}

function showFigures({ figures, health, live: { counts, scores, since } }) {
  const judged = counts.pass + counts.reject;
  const timed = figures.median_ms !== null;
  setText($("since"), `since ${moment(since).slice(0, -3)}`);
  setText($("yield"), judged ? `${((100 * counts.pass) / judged).toFixed(1)}%` : "–");
  const told = ["pass", "reject", ...(counts.invalid ? ["invalid"] : [])];
  setText($("counts"), told.map((verdict) => `${count(counts[verdict])}\u00a0${verdict}`).join(", "));
  setText($("rate"), figures.frames_per_s.toFixed(1));
  setText($("rate-note"), `${count(health.dropped.frames ?? 0)} dropped`);
  setText($("latency"), timed ? `${figures.median_ms.toFixed(0)} ms` : "–");
  setText($("latency-note"), timed ? `p99 ${figures.p99_ms.toFixed(0)} ms` : "");
  const bars = scores.map(([verdict, score]) => {
    const bar = element(`i.${verdict}`);
    bar.style.height = `${Math.min(Math.max(50 * (score ?? 2), 2), 100)}%`;
    return bar;
  });
  $("scores").replaceChildren(...bars);
}

export function update(fresh) {
  if (fresh.live.since !== state?.live.since) {
    interrupt();
    failures.clear();
    pictured = null;
  }
  state = fresh;
  const { health, live } = state;
  failures.add(live.failures);
  showFigures(state);
  if (["ok", "degraded"].includes(health.status)) {
    waiting = [...waiting, ...live.failures.filter((record) => ageOf(record) < NEWS_MS)].slice(-failures.MOST);
    if (!turn) advance();
  } else {
    interrupt();
    showBanner("fault", "Parts are not being judged", Object.values(health.faults)[0] ?? "The station is stopping");
  }
}

export function showOffline(reason) {
  interrupt();
  showBanner("offline", "No verdicts reach this page", reason);
  for (const id of ["rate", "latency"]) setText($(id), "–");
  for (const id of ["rate-note", "latency-note"]) setText($(id), "");
}
