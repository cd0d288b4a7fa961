// Where a visit starts: the findings, and every workload.

import { NO_RANGE, pageAddress } from "./address.js";
import { el, link, quiet } from "./dom.js";
import * as format from "./format.js";
import { section } from "./section.js";
import { figureColumn, table, textColumn } from "./table.js";
import { busyColumn, completeness, findingsSection, heading } from "./tables.js";

function emptyStore() {
  const commands = "fleetprof collect ./PROF_000001 --store STORE --workload NAME\nfleetprof worker --brokers HOST:PORT --store STORE";
  const advice = quiet("Collect a capture into it, or run a worker on it. This page looks again every half minute.");
  return el("div.empty", el("h2", "The store is empty"), advice, el("pre", commands));
}

export function fleetPage(values, context) {
  if (!context.workloads.length) return [heading("Fleet"), emptyStore()];
  // A workload that is not in the range opens on its own.
  const address = ({ workload, in_range }) => pageAddress("workload", { workload, ...(in_range ? {} : NO_RANGE) });
  const columns = [
    textColumn("Workload", "workload", (row) => link(address(row), row.workload)),
    textColumn("Chip", "chip", (row) => format.described(row.chip)),
    figureColumn("Devices", "devices", format.count),
    figureColumn("Sessions", "sessions", format.count),
    busyColumn,
    figureColumn("First data", "first_ns", format.moment),
    figureColumn("Last data", "last_ns", format.moment),
  ];
  const workloads = { title: "Workloads", about: "all that are stored; busy time is of this range", api: "workloads", values };
  return [
    heading("Fleet"),
    completeness(values, context),
    findingsSection(values, "None is open, and there was none in this range."),
    section(workloads, (rows, { total_rows: total }) => table(columns, rows, { total, first: 30 })),
  ];
}
