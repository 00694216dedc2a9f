// Filters that live in the address, so that a list or a chart can be bookmarked and gone back to.

import { queryOf } from "./api.js";
import { fieldTime, zoned } from "./dom.js";

const isTime = (field) => field.type === "datetime-local";

/** A part type that the station no longer has can still be named in the address. */
export function fill(form, query, banks) {
  const names = new Set([...Object.keys(banks), query.bank].filter(Boolean));
  form.elements.bank.replaceChildren(new Option("Any", ""), ...[...names].map((name) => new Option(name, name)));
  for (const field of form.querySelectorAll("[name]")) {
    const value = query[field.name] ?? "";
    field.value = value && isTime(field) ? fieldTime(value) : value;
  }
}

export function submitsTo(form, view) {
  const submit = () => {
    const fields = [...form.querySelectorAll("[name]")];
    const values = fields.map((field) => [field.name, field.value && isTime(field) ? zoned(field.value) : field.value]);
    const hash = `#/${view}?${queryOf(Object.fromEntries(values))}`;
    if (hash === location.hash) dispatchEvent(new Event("hashchange"));
    else location.hash = hash;
  };
  form.addEventListener("submit", (event) => (event.preventDefault(), submit()));
  form.addEventListener("change", (event) => event.target.tagName === "SELECT" && form.requestSubmit());
}
