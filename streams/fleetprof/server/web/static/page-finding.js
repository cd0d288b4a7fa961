// One finding: what it says, before and after, and its evidence.

import { pageAddress } from "./address.js";
import { el, facts, link } from "./dom.js";
import { durationSections, pmuSection } from "./durations.js";
import * as format from "./format.js";
import { peersSection } from "./peers.js";
import { sideBySide } from "./section.js";
import { figureColumn, table, textColumn } from "./table.js";
import {
  KINDS, completeness, deviceLink, heading, shapesColumn, signatureAddress, stateTag, typesColumn, workloadLink,
} from "./tables.js";
import { activitySection, memorySpreadSection } from "./usage.js";

const MINUTE = 60000;
const NAMES = {
  baseline_ns: "Usual time a call", threshold: "Smallest change that counts", gradual: "Gradual", new_release: "New release",
  task_type: "Core type", input_dtypes: "Data types", bytes_a_second: "Growth", used_bytes: "In use", seconds_left: "Full in",
};
// The plots and the PMU profile show these.
const SHOWN_ELSEWHERE = ["compared_with_ns", "pmu"];

// As long before the onset as since, within limits that keep the page quick.
export function findingRange(finding) {
  const [onset, end] = [finding.onset_ns, finding.resolved_ns ?? finding.updated_ns].map(format.toMs);
  const baseline = (finding.evidence.compared_with_ns ?? []).map(format.toMs);
  const from = Math.min(onset - Math.min(Math.max(end - onset, 30 * MINUTE), 180 * MINUTE), ...baseline);
  const to = Math.min(end + 5 * MINUTE, onset + 720 * MINUTE);
  return { from: Math.max(0, Math.floor(from / MINUTE) * MINUTE), to: Math.ceil(to / MINUTE) * MINUTE };
}

function evidenceText(name, value) {
  if (value == null) return format.MISSING;
  if (Array.isArray(value)) return value.map((each) => evidenceText(name, each)).join(", ");
  if (typeof value === "object") {
    const part = (key) => evidenceText(name, value[key]);
    if ("before" in value && "after" in value) return `${part("before")} → ${part("after")}`;
    if ("own" in value) return `${part("own")}, while peers have ${part("peers")}`;
    return Object.entries(value).map(([key, each]) => `${key}: ${evidenceText(key, each)}`).join("\n");
  }
  if (typeof value !== "number") return { true: "yes", false: "no" }[value] ?? value;
  if (name === "bytes_a_second") return `${format.bytes(value * 3600)} an hour`;
  if (name === "seconds_left") return format.duration(value * 1e9);
  if (name === "threshold") return format.change(value);
  return name.endsWith("_ns") ? format.duration(value) : name.endsWith("_bytes") ? format.bytes(value) : format.number(value);
}

const panel = (title, about, ...content) => el("section", el("header", el("h2", title), el("span.quiet", about)), el("div.body", content));

function evidencePanel({ evidence }) {
  const pairs = Object.entries(evidence)
    .filter(([name, value]) => !SHOWN_ELSEWHERE.includes(name) && evidenceText(name, value) !== "")
    .map(([name, value]) => [NAMES[name] ?? format.words(name.replace(/_(ns|bytes)$/, "")), evidenceText(name, value)]);
  return pairs.length > 0 && panel("Evidence", "", facts(pairs, "rows"));
}

function subjects(filters, finding) {
  const { signatures, devices } = finding;
  const some = (listed, all) => (listed.length < all ? `the worst ${listed.length} of ${format.count(all)}` : "");
  const columns = [
    textColumn("Op", "op_type", (row) => link(signatureAddress(filters, row), row.op_type)),
    shapesColumn,
    typesColumn,
    figureColumn("Change", "change", format.change),
  ];
  return [
    sideBySide(
      evidencePanel(finding),
      finding.device_count > 1 && panel("Devices", some(devices, finding.device_count), el("p.links", devices.map(deviceLink))),
    ),
    signatures.length > 0 && panel("Signatures", some(signatures, finding.signature_count), table(columns, signatures, { first: 6 })),
  ];
}

export function findingPage(filters, plain, finding) {
  const { id, kind, workload, signatures, evidence } = finding;
  const context = { ...plain, onset: format.toMs(finding.onset_ns) };
  const values = { ...filters, id };
  const lead = signatures.find((each) => each.op_type === finding.op_type && each.input_shapes === finding.input_shapes) ?? signatures[0];
  const ofLead = lead && { ...values, op_type: lead.op_type, shapes: lead.input_shapes, dtypes: lead.input_dtypes };
  const [from, to] = [Math.max(context.onset, context.from), context.to];
  const compare = pageAddress("diff", { workload, before_from: context.from, before_to: from, from, to, last: null });
  const action = lead && context.from < from && from < to && el("span.actions", link(compare, "Compare before and after"));
  const named = lead && link(signatureAddress(filters, lead), `${lead.op_type} ${lead.input_shapes ? format.shapes(lead.input_shapes) : ""}`);
  return [
    heading(KINDS[kind] ?? kind, [workloadLink(finding)], stateTag(finding), action),
    el("p.summary", finding.summary),
    facts([
      finding.change != null && [evidence.cause === "host" ? "More idle" : "Change", format.change(finding.change)],
      finding.lost_device_hours_a_day > 0 && ["Device-hours lost a day", format.number(finding.lost_device_hours_a_day)],
      ...["bytes_a_second", "seconds_left"].map((name) => evidence[name] != null && [NAMES[name], evidenceText(name, evidence[name])]),
      finding.device_count === 1
        ? ["Device", deviceLink(finding.devices[0])]
        : ["Devices", `${format.count(finding.device_count)} of ${format.count(finding.devices_compared)}`],
      ["Onset, UTC", format.moment(finding.onset_ns)],
      finding.resolved_ns ? [format.words(finding.state), format.moment(finding.resolved_ns)] : ["Last seen", format.moment(finding.updated_ns)],
    ]),
    completeness(filters, context),
    lead && durationSections(ofLead, context, named),
    kind === "straggler" && from < to && peersSection({ ...filters, from }),
    ["straggler", "silent"].includes(kind) && activitySection(values, context),
    kind === "memory_leak" && memorySpreadSection(values, context),
    subjects(filters, finding),
    lead && pmuSection(ofLead),
  ];
}
