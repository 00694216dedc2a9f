// Making elements, and the ways in which the page writes times, numbers and names.

export const $ = (id) => document.getElementById(id);

/** `tag` may carry classes, as in "span.faint". Strings among the children become text, never markup. */
export function element(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = Object.assign(document.createElement(name), properties);
  made.classList.add(...classes.filter(Boolean));
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

/** Leaves equal text alone, so that a selection stays and a screen reader does not repeat it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

let telling;

/** A message stays until it is dismissed or replaced, unless it is only good news. */
export function tell(text, briefly = false) {
  clearTimeout(telling);
  if (briefly) telling = setTimeout(() => tell(""), 15000);
  $("message").firstChild.textContent = text;
  $("message").hidden = !text;
}

const two = (number) => String(number).padStart(2, "0");

export function day(time) {
  const date = new Date(time);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
}

export const clock = (time) => new Date(time).toTimeString().slice(0, 8);
export const moment = (time) => (day(time) === day(Date.now()) ? clock(time) : `${day(time)} ${clock(time)}`);

/** As a datetime-local field holds it. */
export const fieldTime = (time) => `${day(time)}T${clock(time).slice(0, 5)}`;

/** With this browser's offset, so that the station counts hours and days as the viewer does. */
export function zoned(time) {
  const minutes = -new Date(time).getTimezoneOffset();
  const offset = `${two(Math.floor(Math.abs(minutes) / 60))}:${two(Math.abs(minutes) % 60)}`;
  return `${day(time)}T${clock(time)}${minutes < 0 ? "-" : "+"}${offset}`;
}

export const digits = (value) => String(Number(value.toPrecision(3)));
export const count = (number) => number.toLocaleString("en");
export const nameOf = ({ origin, part, source }) => {
  if (!["part", "trigger", "plc"].includes(origin)) return source.split("/").pop();
  return part === null ? "Trigger" : `Part ${part}`;
};
export const addressOf = (id) => `#/results/${id}`;
export const badge = (verdict) => element(`span.badge.${verdict}`, {}, verdict);
