// One workload: where its time goes, and which of its devices lag.

import { apiAddress, pageAddress, pick } from "./address.js";
import { el, link } from "./dom.js";
import * as format from "./format.js";
import { peersSection } from "./peers.js";
import { section, sideBySide } from "./section.js";
import { figureColumn, table, textColumn } from "./table.js";
import { FILTERS, busyColumn, completeness, deviceColumn, findingsSection, heading, nothingHere, opsSection } from "./tables.js";
import { activitySection, memorySpreadSection } from "./usage.js";

const DEVICE_COLUMNS = [
  deviceColumn,
  textColumn("State", "state"),
  figureColumn("Rank", "rank", (rank) => String(rank ?? format.MISSING)),
  figureColumn("Sessions", "sessions", format.count),
  busyColumn,
  figureColumn("Last data", "last_ns", format.moment),
];

export function actions(values) {
  const csv = apiAddress("op-statistic", { ...values, format: "csv" });
  const compare = pageAddress("diff", pick(values, FILTERS.slice(0, 3)));
  return el("span.actions", link(compare, "Compare"), el("a", { href: csv, download: "" }, "op_statistic.csv"));
}

export function workloadPage(values, context) {
  const title = heading(values.workload, [], actions(values));
  if (!context.sessions) return [title, nothingHere(context)];
  const devices = { title: "Devices", api: "devices", values: { ...values, limit: 10000 } };
  return [
    title,
    completeness(values, context),
    findingsSection(values),
    opsSection("Top ops", values, "No kernels were recorded in this range."),
    context.devices > 1 && peersSection(values),
    sideBySide(activitySection(values, context), memorySpreadSection(values, context)),
    opsSection("Collectives", { ...values, kind: "communication" }),
    section(devices, (rows, { total_rows: total }) => table(DEVICE_COLUMNS, rows, { total, first: 8 })),
  ];
}
