// The live view's list of recent rejects and invalid parts. Rows are added and removed, never rebuilt, so focus stays.

import { $, addressOf, clock, element, nameOf } from "./dom.js";

export const MOST = 12;
const AIMING_MS = 1000;
let unlisted = [];
let newestId = 0;
let aimedAt = -Infinity;
let heldSince = null;

export const newest = () => newestId;

export function clear() {
  [unlisted, newestId] = [[], 0];
  $("rejects").replaceChildren();
}

const row = (record) =>
  element(
    `a.${record.verdict}`,
    { href: addressOf(record.id), title: record.reason },
    element("b", {}, nameOf(record)),
    element("span", {}, record.reason),
    element("small", {}, clock(record.time)),
  );

/** The list waits a moment for a pointer that moves, or a fast line would change it between aim and click. */
function isAimedAt() {
  const now = performance.now();
  heldSince = now - aimedAt < AIMING_MS ? (heldSince ?? now) : null;
  return heldSince !== null && now - heldSince < 3 * AIMING_MS;
}

export function add(records) {
  newestId = records.at(-1)?.id ?? newestId;
  unlisted = [...unlisted, ...records].slice(-MOST);
  if (!unlisted.length || isAimedAt()) return;
  heldSince = null;
  for (const record of unlisted.splice(0)) $("rejects").prepend(row(record));
  for (const old of [...$("rejects").children].slice(MOST)) if (old !== document.activeElement) old.remove();
}

$("rejects").onpointerdown = () => (aimedAt = performance.now());
$("rejects").onpointermove = (event) => {
  if (event.movementX || event.movementY) aimedAt = performance.now();
};
