// One device: what runs on it, how busy it is, and its memory.

import { ask } from "./address.js";
import { el, facts } from "./dom.js";
import * as format from "./format.js";
import { actions } from "./page-workload.js";
import { loading, section, sideBySide } from "./section.js";
import { figureColumn, table, textColumn } from "./table.js";
import { busyColumn, completeness, findingsSection, heading, nothingHere, opsSection, workloadLink } from "./tables.js";
import { activitySection, deviceMemorySection } from "./usage.js";

const MEMORY_COLUMNS = [
  textColumn("Session", "session"),
  textColumn("Component", "component", (row) => format.described(row.component ?? row.reserved_component)),
  figureColumn("Live", "live_bytes", format.bytes),
  figureColumn("Peak", "peak_bytes", format.bytes),
  figureColumn("Peak reserved", "peak_reserved_bytes", format.bytes),
  figureColumn("Fragmentation", "peak_fragmentation_percent", format.percent),
  figureColumn("Illegal frees", "illegal_frees", format.count),
  figureColumn("Outside accesses", "outside_accesses", format.count),
];
const HOLDER_COLUMNS = [
  ...["moment", "owner", "purpose", "origin"].map((name) => textColumn(format.words(name), name, (row) => format.described(row[name]))),
  figureColumn("Blocks", "blocks", format.count),
  figureColumn("Size", "bytes", format.bytes),
];

function identity(row) {
  const labels = Object.entries(JSON.parse(row.labels_json ?? "{}"));
  const own = [["Workload", workloadLink(row)], ["Chip", row.chip], ["Rank", row.rank?.toString()], ["Session", row.state]];
  return facts([...own, ["Busy", busyColumn.cell(row)], ...labels], "tiles.small");
}

export function devicePage(values, context) {
  const title = heading(`Device ${values.device} of ${values.host}`, [], actions(values));
  if (!context.sessions) return [title, nothingHere(context)];
  const listed = (columns) => (rows, { total_rows: total }) => table(columns, rows, { total, first: 8 });
  return [
    title,
    completeness(values, context),
    loading(el("div"), async () => (await ask("devices", values)).rows.map(identity)),
    findingsSection(values),
    sideBySide(activitySection(values, context), deviceMemorySection(values, context)),
    opsSection("Top ops", values, "No kernels were recorded in this range."),
    opsSection("Collectives", { ...values, kind: "communication" }),
    section({ title: "Memory by session", api: "memory", values }, listed(MEMORY_COLUMNS)),
    section({ title: "What holds memory", about: "at the peak, and last", api: "memory-holders", values }, listed(HOLDER_COLUMNS)),
  ];
}
