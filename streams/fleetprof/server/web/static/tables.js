// The tables and notices that several pages share.

import { NO_RANGE, ask, changedAddress, pageAddress, pick } from "./address.js";
import { bar, el, link, quiet, tag } from "./dom.js";
import * as format from "./format.js";
import { loading, section } from "./section.js";
import { figureColumn, table, textColumn } from "./table.js";

export const KINDS = {
  regression: "Regression", straggler: "Straggler", memory_leak: "Memory leak", fallback: "AI CPU fallback", silent: "Silent rank",
};
export const FILTERS = ["workload", "host", "device", "label"];

export const stateTag = ({ state }) => tag(state, state === "open" ? "bad" : "plain");
export const workloadLink = ({ workload }) => link(pageAddress("workload", { workload }), workload);
export const deviceLink = (row) => link(pageAddress("device", pick(row, ["host", "device"])), format.deviceName(row));
export const deviceColumn = textColumn("Device", format.deviceName, deviceLink);
export const shapesColumn = textColumn("Shapes", "input_shapes", (row) => format.shapes(row.input_shapes));
export const typesColumn = textColumn("Data types", "input_dtypes", (row) => format.types(row.input_dtypes));
export const busyColumn = {
  ...figureColumn("Busy", "busy_percent"),
  cell: (row) => (row.busy_incomplete ? "≥ " : "") + format.percent(row.busy_percent),
};
export const timeColumns = [
  figureColumn("Calls", "count", format.count),
  figureColumn("Avg", "avg_ns", format.duration),
  figureColumn("Max", "max_ns", format.duration),
  figureColumn("Total", "total_ns", format.duration),
  figureColumn("Share", "ratio_percent", (share) => bar(share / 100, format.percent(share))),
];

export function signatureAddress(filters, row) {
  const signature = { op_type: row.op_type, shapes: row.input_shapes, dtypes: row.input_dtypes };
  const range = filters.from == null ? {} : { ...NO_RANGE, ...pick(filters, ["from", "to"]) };
  return pageAddress("op", { ...pick(filters, [...FILTERS, "kind"]), ...signature, ...range });
}

export function heading(title, trail, ...rest) {
  document.title = `${title} · fleetprof`;
  const steps = [link(pageAddress(null), "Fleet"), ...(trail ?? [])].filter(Boolean);
  return el("div.heading", trail && el("nav", { ariaLabel: "Trail" }, steps), el("h1", el("span", title), ...rest));
}

export function findingsSection(values, empty) {
  const columns = [
    textColumn("State", "state", stateTag),
    textColumn("Finding", "kind", ({ id, kind }) => link(pageAddress("finding", { id, ...NO_RANGE }), KINDS[kind] ?? kind)),
    { ...textColumn("What", "summary"), style: "prose" },
    figureColumn("Device-hours a day", "lost_device_hours_a_day", (hours) => format.number(hours || null)),
  ];
  const draw = (rows, answer) => table(columns, rows, { first: values.workload ? 4 : 10, total: answer.total_rows });
  return section({ title: "Findings", api: "findings", values, empty }, draw);
}

export function opsSection(title, values, empty) {
  return section({ title, api: "ops", values, empty }, (rows, { total_rows: total }) => {
    const address = (row) => pageAddress("op", { ...pick(values, [...FILTERS, "kind"]), ...pick(row, ["workload", "op_type"]) });
    const columns = [
      textColumn("Op", "op_type", (row) => link(address(row), row.op_type)),
      rows.some((row) => row.workload !== rows[0].workload) && textColumn("Workload", "workload", workloadLink),
      !values.kind && textColumn("Core", "core_types", (row) => format.described(row.core_types)),
      !values.kind && figureColumn("Signatures", "signatures", format.count),
      ...timeColumns,
    ];
    return table(columns.filter(Boolean), rows, { total, first: 10 });
  });
}

// One line beside the numbers, on what is missing from them.
export function completeness(values, context) {
  return loading(el("div.completeness"), async () => {
    const { rows, notes } = await ask("completeness", values);
    const scope = `${format.plural(context.devices, "device")}, ${format.period(context.from, context.to)}. `;
    const used = rows.filter((row) => row.outcome === "used").reduce((sum, row) => sum + row.count, 0);
    const verdict = notes.length
      ? el("span.warn", `Incomplete. ${notes.slice(0, 2).join(" ")}`, notes.length > 2 && ` And ${notes.length - 2} more.`)
      : rows.length ? `Nothing is known to be missing: ${format.plural(used, "record")} used.` : "Whether its records are complete is not known.";
    if (!rows.length) return quiet(scope, verdict);
    const columns = ["record", "outcome", "reason"].map((name) => textColumn(format.words(name), name));
    return el("details", el("summary", scope, verdict), table([...columns, figureColumn("Count", "count", format.count)], rows));
  });
}

// What a page shows in place of its sections when the range or the filters choose nothing.
export function nothingHere(context) {
  if (context.first == null) return el("div.empty", el("h2", "Nothing is stored for this"), quiet("Check the names in the address."));
  const stored = format.period(context.first, context.last);
  const back = link(changedAddress(NO_RANGE), "Show the latest");
  return el("div.empty", el("h2", "No data in this range"), quiet(`There is data from ${stored}. `, back));
}
