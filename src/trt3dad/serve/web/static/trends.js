// Trends. The station draws them, with the code that draws the shift report.

import { persist, queryOf } from "./api.js";
import { $, element, zoned } from "./dom.js";
import { fill, submitsTo } from "./forms.js";

export async function open({ query, state, wanted }) {
  const hours = query.since ? "" : (query.hours ?? "8");
  const since = query.since ?? zoned(new Date(query.until ?? state.time) - hours * 3600e3);
  const span = queryOf({ since, until: query.until, bank: query.bank });
  fill($("span"), { ...query, hours }, state.banks);
  $("report").href = `v1/report.html?${span}`;
  $("charts").ariaBusy = "true";
  try {
    // The station escapes every name, and the page's policy would run no script that got through.
    $("charts").innerHTML = (await persist(`v1/trends?${span}`, wanted)).content;
  } catch (error) {
    $("charts").replaceChildren(element("p.card.nothing", {}, error.message));
  }
  $("charts").ariaBusy = "false";
}

const { hours, since, until } = $("span").elements;
hours.onchange = () => (since.value = until.value = "");
submitsTo($("span"), "trends");
