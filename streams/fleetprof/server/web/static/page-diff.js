// Two ranges or two versions of a workload, signature by signature.

import { changedAddress, go, here } from "./address.js";
import { el, link, select, tag } from "./dom.js";
import * as format from "./format.js";
import { rangeInputs } from "./frame.js";
import { section } from "./section.js";
import { figureColumn, table, textColumn } from "./table.js";
import { completeness, heading, shapesColumn, signatureAddress, workloadLink } from "./tables.js";

const MINUTE = 60000;
const TONES = { slower: "bad", faster: "good", new: "warn", gone: "warn" };

// For each label that has had several values, its last two.
function versionPairs(context) {
  const byKey = Map.groupBy(Object.keys(context.labels), (label) => label.split("=")[0]);
  return [...byKey.values()].filter((all) => all.length > 1).map((all) => all.slice(-2));
}

// Unless the address has both ranges, two labels share one. Else it is cut where a label last changed, or in half.
function chosenSides(context) {
  const { before_from, before_to, before_label, label } = here();
  const after = { from: context.from, to: context.to, label };
  if (before_from && before_to) return [{ from: Number(before_from), to: Number(before_to), label: before_label }, after];
  if (before_label) return [{ ...after, label: before_label }, after];
  const [from, to] = [Math.max(context.from, context.first), Math.min(context.to, context.last)];
  const changes = versionPairs(context).map(([, latest]) => context.labels[latest]).filter((time) => from < time && time < to);
  const middle = changes.length ? Math.max(...changes) : Math.round((from + to) / 2 / MINUTE) * MINUTE;
  if (!(from < middle && middle < to)) return [{ from: 2 * context.from - context.to, to: context.from }, after];
  return [{ from, to: middle }, { from: middle, to, label }];
}

const asParameters = (before, after) => ({ before_from: before.from, before_to: before.to, before_label: before.label, ...after });

function controls(sides, context) {
  const labels = [["", "Any version"], ...Object.keys(context.labels).map((label) => [label, label])];
  const rows = ["Before", "After"].map((name, which) => {
    const change = (values) => {
      const changed = sides.with(which, { ...sides[which], ...values });
      go(changedAddress({ ...asParameters(...changed), last: null }));
    };
    return [
      el("h2", name),
      rangeInputs(name, sides[which], (from, to) => change({ from, to })),
      select(`${name}: label`, labels, sides[which].label ?? "", (label) => change({ label: label || null })),
    ];
  });
  const shortcuts = versionPairs(context).slice(0, 4).map((pair) => {
    const [before, after] = pair.map((label) => ({ from: sides[0].from, to: sides[1].to, label }));
    return link(changedAddress({ ...asParameters(before, after), last: null }), `${before.label} against ${after.label}`);
  });
  return el("section", el("div.controls", rows, shortcuts.length > 0 && [el("span.quiet", "Versions"), el("p.links", shortcuts)]));
}

function columns(filters, rows) {
  const moved = (row) => ["task_type", "input_formats"]
    .map((name) => [row[`${name}_before`], row[`${name}_after`]])
    .filter(([before, after]) => before && after && before !== after)
    .map((pair) => pair.join(" → "))
    .join(", ");
  const address = (row) => signatureAddress({ ...filters, label: null, kind: row.collective ? "communication" : null }, row);
  return [
    textColumn("Op", "op_type", (row) => link(address(row), row.op_type)),
    shapesColumn,
    textColumn("Verdict", "verdict", (row) => tag(row.verdict, TONES[row.verdict])),
    figureColumn("Change", "change", format.change),
    figureColumn("Noise", "noise_floor", (floor) => (floor == null ? format.MISSING : `±${format.percent(100 * floor)}`)),
    figureColumn("Before", "typical_ns_before", format.duration),
    figureColumn("After", "typical_ns_after", format.duration),
    figureColumn("Time lost", "lost_ns", (lost) => format.duration(lost || null)),
    figureColumn("Calls before", "count_before", format.count),
    figureColumn("Calls after", "count_after", format.count),
    ...(rows.some(moved) ? [textColumn("Also changed", moved, moved)] : []),
  ];
}

export function diffPage(filters, context) {
  const sides = chosenSides(context);
  const values = { ...filters, ...asParameters(...sides) };
  const whole = { ...filters, label: null, from: Math.min(sides[0].from, sides[1].from), to: Math.max(sides[0].to, sides[1].to) };
  const differences = { title: "Differences", about: "the typical time a call; what is proven comes first", api: "diff", values, notesFirst: true };
  return [
    heading("Compare", [filters.workload != null && workloadLink(filters)]),
    controls(sides, context),
    completeness(whole, { ...context, ...whole }),
    section(differences, (rows, { total_rows: total }) => table(columns(whole, rows), rows, { total, first: 15 })),
  ];
}
