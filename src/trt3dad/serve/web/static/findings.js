// A result's checks, defects and measurements, for the live view and for the result's own.

import { digits, element } from "./dom.js";

const percent = (share) => `${100 * Math.min(Math.max(share, 0), 1)}%`;
const heading = (text, note) => element("h2", {}, text, note && element("small", {}, note));
const isOutside = ({ value_mm, nominal_mm, tolerance_mm }) =>
  value_mm === null || Number(Math.abs(value_mm - nominal_mm).toFixed(4)) > tolerance_mm;

function checkRow([name, { score, limit }]) {
  const bar = element("i");
  bar.style.width = percent(score / limit / 2);
  const figures = element("span", {}, `${digits(score)} / ${digits(limit)}`);
  return element(
    `div.check.${score > limit ? "over" : ""}`,
    {},
    element("span", {}, name),
    element("div.gauge", {}, bar),
    figures,
  );
}

function defectRow({ kind, name, depth_mm, area_mm2, center_mm }) {
  const depth = depth_mm ? ` ${Math.abs(depth_mm).toFixed(2)} mm` : "";
  const place = element("small", {}, `at ${center_mm.map(Math.round).join(", ")} mm`);
  return element("div.defect", {}, `${name || kind}${depth}, ${digits(area_mm2)} mm²`, place);
}

function measurementRow([name, measurement]) {
  const { value_mm, nominal_mm, tolerance_mm } = measurement;
  const needle = element("i", { hidden: value_mm === null });
  needle.style.left = percent(0.5 + (value_mm - nominal_mm) / tolerance_mm / 4);
  const allowed = nominal_mm
    ? `${Number(nominal_mm.toFixed(3))} ± ${digits(tolerance_mm)}`
    : `≤ ${digits(tolerance_mm)}`;
  return element(
    `div.measure.${isOutside(measurement) ? "over" : ""}`,
    {},
    element("span", {}, name),
    element("div.band", {}, needle),
    element("b", {}, value_mm === null ? "none" : value_mm.toFixed(2)),
    element("small", {}, allowed),
  );
}

/** Measurements that failed come first. */
export function findings(record) {
  const checks = Object.entries(record?.checks ?? {});
  const measurements = Object.entries(record?.measurements ?? {}).sort(([, a], [, b]) => isOutside(b) - isOutside(a));
  const unmeasured = measurements.filter(([, { value_mm }]) => value_mm === null).length;
  const outside = measurements.filter(([, measurement]) => isOutside(measurement)).length - unmeasured;
  const notes = [outside && `${outside} of ${measurements.length} out`, unmeasured && `${unmeasured} not measured`];
  const coverage = record?.coverage != null && `${(100 * record.coverage).toFixed(0)}% of the part seen`;
  return [
    heading("Checks", coverage),
    ...(checks.length ? checks.map(checkRow) : [element("p.nothing", {}, "No checks to show")]),
    ...(record?.defects ?? []).map(defectRow),
    ...(measurements.length ? [heading("Measurements, mm", notes.filter(Boolean).join(", ") || "all within")] : []),
    ...measurements.map(measurementRow),
  ];
}
