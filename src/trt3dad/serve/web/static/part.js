// A part type: its drawing, and the changes that its bank has had.

import { persist, queryOf } from "./api.js";
import { $, addressOf, element, moment } from "./dom.js";
import * as drawing from "./drawing.js";
import { propose } from "./teaching.js";

let shown = null;

function changeRow({ time, bank, result, summary, before_id, after_id, restorable }, state) {
  const restore = () => propose({ action: "restore", bank, bank_id: before_id });
  const offered = state.may_teach && restorable && before_id !== state.banks[bank];
  return element(
    "div.version",
    {},
    element("small", {}, moment(time)),
    element(result ? "a" : "span", result ? { href: addressOf(result) } : {}, summary),
    element("small", {}, `${before_id.slice(0, 8)} → ${after_id.slice(0, 8)}`),
    offered && element("button", { onclick: restore }, "Restore the bank before this"),
  );
}

const tab = (name, chosen) =>
  element("a.button", { href: `#/part?${queryOf({ bank: name })}`, ariaCurrent: chosen ? "true" : null }, name);

export async function open(visit) {
  const { query, state, wanted } = visit;
  const bank = Object.hasOwn(state.banks, query.bank) ? query.bank : state.health.bank;
  $("part-types").replaceChildren(...Object.keys(state.banks).map((name) => tab(name, name === bank)));
  shown = { visit, key: keyOf(state) };
  $("about").textContent =
    `${bank}, version ${state.banks[bank]} · ${state.source}, ${state.mode} mode · ${state.device}`;
  drawing.open(bank, state, wanted);
  const changes = (await persist("v1/changes", wanted)).content.filter((change) => change.bank === bank);
  const rows = changes.map((change) => changeRow(change, state));
  $("changes").replaceChildren(
    ...(rows.length ? rows : [element("p.nothing", {}, "None has been made from the page.")]),
  );
}

const keyOf = (state) => JSON.stringify([state.health.bank, state.banks, state.proposal === null]);

/** A changeover or a new version of the bank shows at once. */
export function update(state) {
  if (shown?.visit.wanted() && shown.key !== keyOf(state)) open({ ...shown.visit, state });
}
