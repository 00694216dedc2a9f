// The part's picture with its features and zones, and the form that edits its specification.

import { ask, persist, queryOf, setPicture } from "./api.js";
import { $, digits, element, tell } from "./dom.js";
import { propose } from "./teaching.js";

const SMALLEST_ZONE = 0.01; // of the picture; anything less was a click
const image = $("sheet").firstChild;
let bank = null;
let saved = null;
let sheet = null; // a copy of it, with the edits
let editable = false;

function mark(kind, name, [left, top, right, bottom]) {
  const made = element(
    `div.${kind}`,
    { onclick: () => formOf(name, kind)?.querySelector("input").focus() },
    element("span", {}, name),
  );
  const shares = { left, top, width: right - left, height: bottom - top };
  for (const [side, share] of Object.entries(shares)) made.style[side] = `${100 * share}%`;
  return made;
}

const formOf = (name, kind) =>
  [...$(kind === "zone" ? "zones" : "tolerances").children].find((set) => set.name === name);

function showMarks(chosen) {
  // The widest go underneath, so that a hole in a boss can be clicked.
  const features = Object.entries(sheet.features)
    .sort(([, a], [, b]) => b[2] - b[0] - (a[2] - a[0]))
    .map(([name, place]) => mark(sheet.spec.features[name].kind, name, place));
  const zones = sheet.zones.map(({ name, place }) => mark("zone", name, place));
  $("marks").replaceChildren(...zones, ...features);
  for (const made of $("marks").children) made.classList.toggle("chosen", made.textContent === chosen);
}

/** A number field that writes to `table[key]`. An empty one leaves the key out. */
function amount(table, key, label, required = true) {
  const field = element("input", {
    type: "number",
    step: "any",
    min: 0,
    required,
    ariaLabel: label,
    value: table[key] ?? "",
  });
  field.oninput = () => {
    table[key] = field.value ? field.valueAsNumber : undefined;
    field.classList.add("edited");
  };
  return field;
}

function featureForm([name, { kind, at_mm, ...dimensions }]) {
  const rows = Object.entries(dimensions).map(([dimension, limits]) => {
    const key = `${name}.${dimension}`;
    const sized = "nominal_mm" in limits;
    return element(
      "div.dimension",
      {},
      element("span", {}, dimension),
      sized ? amount(limits, "nominal_mm", `${key} nominal`) : element("span"),
      element("span", {}, sized ? "±" : "≤"),
      amount(limits, "tolerance_mm", `${key} tolerance`),
      element(
        "small",
        { title: "The standard deviation among good parts" },
        `σ ${sheet.repeatability_mm[key].toFixed(3)}`,
      ),
    );
  });
  const set = element("fieldset", { name, disabled: !editable }, element("b", {}, name), ...rows);
  set.addEventListener("focusin", () => showMarks(name));
  return set;
}

function zoneForm(zone) {
  const name = element("input", { value: zone.name, required: true, maxLength: 64 });
  const rule = element(
    "select",
    {},
    new Option("Ignored", "ignore"),
    new Option("Own limits", "own", false, !zone.table.ignore),
  );
  const limits = [
    element("label", {}, "Depth, mm", amount(zone.table, "defect_depth_mm", "Depth", false)),
    element("label", {}, "Area, mm²", amount(zone.table, "defect_area_mm2", "Area", false)),
  ];
  const remove = () => (sheet.zones.splice(sheet.zones.indexOf(zone), 1), showZones());
  const set = element(
    "fieldset",
    { name: zone.name, disabled: !editable, title: `box_mm ${zone.table.box_mm.map(digits).join(", ")}` },
    element("label", {}, "Name", name),
    element("label", {}, "Rule", rule),
    element("button", { type: "button", onclick: remove, hidden: !editable }, "Remove"),
    ...limits,
  );
  name.oninput = () => showMarks((zone.name = set.name = name.value));
  rule.onchange = () => {
    zone.table.ignore = rule.value === "ignore";
    for (const label of limits) label.hidden = zone.table.ignore;
  };
  rule.onchange();
  return set;
}

function showZones() {
  $("zones").replaceChildren(...(sheet.zones.length ? sheet.zones.map(zoneForm) : [element("small", {}, "None")]));
  showMarks();
}

function reset() {
  sheet = structuredClone(saved);
  sheet.zones = Object.entries(sheet.zones).map(([name, place]) => ({ name, place, table: sheet.spec.zones[name] }));
  $("tolerances").replaceChildren(...Object.entries(sheet.spec.features).map(featureForm));
  showZones();
}

/** Edits are kept for as long as the bank's version is the same. */
export async function open(name, state, wanted) {
  if (name === bank && saved?.bank_id === state.banks[name] && editable === state.may_teach) return;
  [bank, saved, editable] = [name, null, state.may_teach];
  for (const id of ["sheet", "spec", "draw-zone"]) $(id).hidden = true;
  try {
    const current = () => wanted() && bank === name;
    const [fresh, picture] = await Promise.all(
      ["", "/picture.jpg"].map((end) => persist(`v1/drawing${end}?${queryOf({ bank })}`, current)),
    );
    await setPicture(image, picture.content);
    saved = fresh.content;
  } catch (error) {
    $("sheet-note").textContent = error.message;
    return;
  }
  reset();
  $("sheet").hidden = $("spec").hidden = false;
  $("draw-zone").hidden = $("spec-reset").parentNode.hidden = !editable;
  $("sheet-note").textContent = "";
  $("spec-note").textContent = editable ? "" : "To edit these here, set allow_teaching = true in the station file.";
}

function arm(armed) {
  $("sheet").classList.toggle("armed", armed);
  $("draw-zone").ariaPressed = armed;
}

function shareAt({ clientX, clientY }) {
  const { left, top, width, height } = image.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((share) => Math.min(Math.max(share, 0), 1));
}

async function addZone([left, top, right, bottom]) {
  const box_mm = await ask(`v1/drawing/box?${new URLSearchParams({ bank, left, top, right, bottom })}`);
  let number = 1;
  while (sheet.zones.some(({ name }) => name === `zone_${number}`)) number++;
  sheet.zones.push({ name: `zone_${number}`, place: [left, top, right, bottom], table: { box_mm, ignore: true } });
  showZones();
  $("zones").lastChild.querySelector("input").focus();
}

$("sheet").onpointerdown = (press) => {
  if (!$("sheet").classList.contains("armed") || !press.isPrimary) return; // a second finger, or a palm, draws nothing
  const [x0, y0] = shareAt(press);
  const placeOf = (event) => {
    const [x, y] = shareAt(event);
    return [Math.min(x0, x), Math.min(y0, y), Math.max(x0, x), Math.max(y0, y)];
  };
  $("sheet").setPointerCapture(press.pointerId);
  $("sheet").onpointermove = (event) => {
    if (!event.isPrimary) return;
    showMarks();
    $("marks").append(mark("zone", "", placeOf(event)));
  };
  $("sheet").onpointerup = $("sheet").onpointercancel = (event) => {
    if (!event.isPrimary) return;
    const [left, top, right, bottom] = placeOf(event);
    $("sheet").onpointermove = $("sheet").onpointerup = $("sheet").onpointercancel = null;
    showMarks();
    if (event.type === "pointercancel" || Math.min(right - left, bottom - top) < SMALLEST_ZONE) return;
    arm(false);
    addZone([left, top, right, bottom]).catch((error) => tell(error.message));
  };
};
$("draw-zone").onclick = () => arm($("draw-zone").ariaPressed !== "true");
$("spec-reset").onclick = reset;
$("spec").onsubmit = (event) => {
  event.preventDefault();
  const ruleOf = ({ box_mm, ignore, ...limits }) => (ignore ? { box_mm, ignore } : { box_mm, ...limits });
  const zones = Object.fromEntries(sheet.zones.map(({ name, table }) => [name, ruleOf(table)]));
  if (Object.keys(zones).length < sheet.zones.length) return tell("Two zones have the same name.");
  propose({ action: "spec", bank, bank_id: sheet.bank_id, spec: { features: sheet.spec.features, zones } });
};
