// The list of past results.

import { persist, queryOf } from "./api.js";
import { $, addressOf, badge, clock, day, element, nameOf } from "./dom.js";
import { fill, submitsTo } from "./forms.js";

const PAGE_ROWS = 50;

const row = (record) =>
  element(
    "a.row",
    { href: addressOf(record.id) },
    element("time", {}, element("small", {}, day(record.time)), ` ${clock(record.time)}`),
    element("span", {}, badge(record.verdict)),
    element("b", {}, nameOf(record)),
    element("span.type", {}, record.bank),
    element("span.why", {}, record.reason),
    element("span.score", {}, record.score?.toFixed(2)),
  );

export function open({ query, state, wanted }) {
  async function addPage(before) {
    $("older").hidden = true;
    $("rows-note").textContent = "Looking…";
    try {
      const { content } = await persist(`v1/results?${queryOf({ ...query, before, limit: PAGE_ROWS })}`, wanted);
      $("rows").append(...content.map(row));
      $("older").hidden = content.length < PAGE_ROWS;
      $("older").onclick = () => addPage(content.at(-1).id);
      const scope = state.has_history ? "" : "This station keeps no history, so only its last results are here.";
      $("rows-note").textContent = $("rows").firstChild ? scope : `No result matches. ${scope}`.trim();
    } catch (error) {
      $("rows-note").textContent = error.message;
    }
  }

  fill($("filters"), query, state.banks);
  $("rows").replaceChildren();
  addPage();
}

submitsTo($("filters"), "history");
