// The bar at the top: the workload, the time range and the filters.

import { NO_RANGE, changedAddress, go, here, pageAddress } from "./address.js";
import { el, link, select, tag } from "./dom.js";
import { minute, plural } from "./format.js";

const RANGES = { "15m": "Last 15 minutes", "1h": "Last hour", "6h": "Last 6 hours", "24h": "Last day", "7d": "Last week", "30d": "Last 30 days" };

// Two UTC times. `onChange` is called with both once they make a range.
export function rangeInputs(name, { from, to }, onChange) {
  const inputs = Object.entries({ from, to }).map(([end, ms]) =>
    el("input.time", { value: minute(ms), ariaLabel: `${name} ${end}, UTC`, placeholder: "YYYY-MM-DD HH:MM", spellcheck: false }));
  function onchange(event) {
    const [start, end] = inputs.map((input) => Date.parse(`${input.value.trim().replace(" ", "T")}Z`));
    const trouble = !(start >= 0 && end >= 0) ? "Write times as YYYY-MM-DD HH:MM." : start >= end ? "The start must come before the end." : "";
    for (const input of inputs) Object.assign(input, { title: trouble, ariaInvalid: trouble && input === event.target ? "true" : null });
    if (!trouble) onChange(start, end);
  }
  return el("span.range", { onchange }, inputs[0], "to", inputs[1], "UTC");
}

function rangeChoice(context) {
  const { last, from, to } = here();
  const isLastHour = !from && !to && context.to - context.from === 3600000 && context.to >= context.now;
  const chosen = last ?? (isLastHour ? "1h" : context.from === context.first && context.to === context.last ? "all" : "");
  const options = [...Object.entries(RANGES), ...(context.first == null ? [] : [["all", "All data"]])];
  if (!options.some(([value]) => value === chosen)) options.unshift([chosen, chosen ? `Last ${chosen}` : "Chosen times"]);
  const range = (value) => (value === "all" ? { from: context.first, to: context.last } : { last: value });
  return select("Time range", options, chosen, (value) => go(changedAddress({ ...NO_RANGE, ...range(value) })));
}

function filterChips() {
  const { page, host, device, label } = here();
  const chip = (text, cleared) => el("a.tag.plain", { href: changedAddress(cleared), title: "Remove this filter" }, `${text} ×`);
  return [
    page !== "device" && host != null && chip(device == null ? host : `${host} / ${device}`, { host: null, device: null }),
    page !== "diff" && label != null && chip(label, { label: null }),
  ];
}

export const brand = () => el("a.brand", { href: "?" }, "fleetprof");

export function frame(context, workload) {
  const workloads = [["", "All workloads"], ...context.workloads.map((name) => [name, name])];
  const open = (name) => go(name ? pageAddress("workload", { workload: name }) : pageAddress(null));
  return [
    brand(),
    select("Workload", workloads, workload ?? "", open),
    context.simulated && tag("Simulated fleet", "warn"),
    context.open_findings > 0 && link(pageAddress(null), tag(plural(context.open_findings, "open finding"), "bad")),
    filterChips(),
    el("span.spacer"),
    here().page !== "diff" && [
      rangeChoice(context),
      rangeInputs("Range", context, (from, to) => go(changedAddress({ from, to, last: null }))),
    ],
    el("button", { onclick: () => dispatchEvent(new Event("refresh")) }, "Refresh"),
  ];
}
