// The sections about devices over time: how busy they are, and their memory.

import { band, line, timeChart } from "./charts.js";
import { sides } from "./durations.js";
import * as format from "./format.js";
import { section } from "./section.js";

const NO_MEMORY = "Memory was not recorded in this range.";
const MOST_COMPONENTS = 4;
const TONES = ["cool", "warm", "good", "violet"];

export function activitySection(values, context) {
  const empty = "Busy time was not recorded in this range.";
  return section({ title: "Activity", about: "share of the recorded time", api: "activity", values, empty }, (rows) => {
    const [own, peers] = sides(rows);
    const groups = peers.length ? [["affected, ", own, "warm"], ["peers, ", peers, "cool"]] : [["", own, "cool"]];
    const traces = groups.flatMap(([who, some, tone]) =>
      [["busy", "busy_percent"], ["in collectives", "collective_percent", "dot"]]
        .filter(([, field]) => some.some((row) => row[field] != null))
        .map(([name, field, dash]) => {
          const look = { value: (row) => row[field], format: (row) => format.percent(row[field]), tone, dash };
          return line(who + name, some, context, look);
        }));
    return timeChart("Busy time, over time", traces, context, { ticksuffix: "%", rangemode: "tozero" });
  });
}

// `draw` is given a function that makes a line of one field, and the size of the axis's unit.
function memoryChart(rows, context, largest, draw) {
  const [unit, size] = format.byteUnit(Math.max(...rows.map(largest)));
  const trace = (name, some, field, look) => {
    const value = (row) => (row[field] == null ? null : row[field] / size);
    return line(name, some, context, { value, format: (row) => format.bytes(row[field]), ...look });
  };
  const capacity = Math.max(...rows.map((row) => row.capacity_bytes));
  const ends = [context.from, context.to].map((ms) => ({ start_ns: ms * 1e6, capacity }));
  const limit = line("capacity", ends, { step: Infinity }, {
    value: () => capacity / size, format: () => format.bytes(capacity), tone: "quiet", dash: "dash", width: 1, isLimit: true,
  });
  const traces = [...draw(trace, size), ...(capacity ? [limit] : [])];
  return timeChart("Memory over time", traces, context, { ticksuffix: ` ${unit}`, rangemode: "tozero" });
}

export function memorySpreadSection(values, context) {
  const heading = { title: "Memory", about: "each device's peak", api: "memory-spread", values, empty: NO_MEMORY };
  return section(heading, (rows) => memoryChart(rows, context, (row) => row.most_bytes, (trace, size) => {
    const [own, peers] = sides(rows);
    if (peers.length) {
      return [trace("affected", own, "most_bytes", { tone: "warm" }), trace("peers, median", peers, "median_bytes", { tone: "cool" })];
    }
    if (own.every((row) => row.sessions === 1)) return [trace("in use", own, "most_bytes", { tone: "cool" })];
    const spread = { low: (row) => row.least_bytes / size, high: (row) => row.most_bytes / size, tone: "cool" };
    return [
      { ...band("all devices", own, context, spread), showlegend: false },
      trace("fullest device", own, "most_bytes", { tone: "warm" }),
      trace("median device", own, "median_bytes", { tone: "cool" }),
    ];
  }));
}

export function deviceMemorySection(values, context) {
  const heading = { title: "Memory", about: "peaks", api: "device-memory", values: { ...values, limit: 10000 }, empty: NO_MEMORY };
  return section(heading, (rows) => {
    const shown = zoomedIn(rows, context);
    const largest = (row) => Math.max(row.allocated_max_bytes, row.reserved_max_bytes);
    return memoryChart(rows, shown, largest, (trace) =>
      [...Map.groupBy(rows, (row) => row.component)].flatMap(([component, some], index) =>
        [["allocated"], ["reserved", "dot"]]
          .filter(([measure]) => some.some((row) => row[`${measure}_max_bytes`] != null))
          .map(([measure, dash]) => {
            const look = { tone: TONES[index % TONES.length], dash };
            const drawn = trace(`${component} ${measure}`, some, `${measure}_max_bytes`, look);
            return { ...drawn, visible: index < MOST_COMPONENTS || "legendonly" };
          })));
  });
}

// A capture whose every value was kept has points within a window, and may last only a moment.
function zoomedIn(rows, context) {
  const times = rows.map((row) => format.toMs(row.start_ns));
  const [from, to] = [Math.min(...times), Math.max(...times)];
  const isFine = times.some((time) => time % 60000) && from < to;
  return isFine ? { ...context, from, to, step: Math.min(context.step, (to - from) / 10) } : context;
}
