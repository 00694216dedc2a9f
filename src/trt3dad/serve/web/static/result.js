// One result in full, at its own address. It stays for as long as the viewer does.

import { pause, persist, setPicture } from "./api.js";
import { $, badge, clock, count, day, element, nameOf } from "./dom.js";
import { findings } from "./findings.js";
import { propose } from "./teaching.js";

const WRITING_MS = 5000; // a scan is stored just after its verdict is told
const ORIGINS = {
  frame: "a frame or file",
  part: "a followed part",
  trigger: "an HTTP trigger",
  plc: "the PLC's trigger",
  request: "an upload",
  fault: "a fault of the source",
  withdrawal: "a pass that the PLC never took",
};

function facts(record) {
  const values = {
    Id: String(record.id),
    "Part type": record.bank,
    "Bank version": record.bank_id,
    Source: record.source,
    "Judged as": ORIGINS[record.origin] ?? record.origin,
    Score: record.score?.toFixed(2),
    Points: record.points && count(record.points),
    Latency: `${record.latency_ms.toFixed(0)} ms`,
  };
  const known = Object.entries(values).filter(([, value]) => value);
  return known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
}

function actions(record, state) {
  const teach = (action, text) => element("button", { onclick: () => propose({ action, result: record.id }) }, text);
  const teachable = state.may_teach && Object.hasOwn(state.banks, record.bank);
  return [
    element("a.button", { href: `v1/results/${record.id}/scan.npz`, download: `${record.id}.npz` }, "Save scan"),
    ...(teachable ? [teach("good", "This part is good"), teach("bad", "This part is bad")] : []),
  ];
}

function show(record) {
  const reasons = (record.verdict === "reject" ? record.reason.split("; ") : [record.reason]).filter(Boolean);
  $("result-head").className = `card ${record.verdict}`;
  $("result-head").replaceChildren(
    element(
      "h2",
      {},
      `Recorded ${day(record.time)} ${clock(record.time)}`,
      element("a", { href: "#/" }, "Back to live"),
    ),
    element("h1", {}, badge(record.verdict), nameOf(record)),
    element("ul", {}, ...reasons.map((reason) => element("li", {}, reason))),
    element("p.actions"),
  );
  $("result-details").replaceChildren(...findings(record));
  $("facts").replaceChildren(...facts(record));
}

async function showPicture(record, state, wanted) {
  const [image, caption] = $("result-view").children;
  [image.hidden, caption.textContent] = [true, "Drawing…"];
  try {
    await setPicture(image, (await persist(`v1/results/${record.id}/heatmap.jpg`, wanted)).content);
    const version = state.banks[record.bank];
    caption.textContent = version && version !== record.bank_id ? "Colours are from the bank's present version" : "";
  } catch (error) {
    caption.textContent = error.status === 404 ? "No picture: the scan is not kept" : error.message;
  }
}

export async function open({ id, state, wanted }) {
  const path = `v1/results/${encodeURIComponent(id)}`;
  [$("result").hidden, $("result-note").hidden, $("result-note").textContent] = [true, false, "Looking…"];
  try {
    let { content: record, headers } = await persist(path, wanted);
    show(record);
    [$("result").hidden, $("result-note").hidden] = [false, true];
    showPicture(record, state, wanted);
    const givenUpAt = performance.now() + WRITING_MS - (new Date(state.time) - new Date(record.time));
    while (!headers.has("Link") && state.has_history && performance.now() < givenUpAt) {
      await pause(300);
      ({ headers } = await persist(path, wanted));
    }
    if (headers.has("Link")) $("result-head").lastChild.append(...actions(record, state));
  } catch (error) {
    $("result-note").textContent = error.message;
  }
}
