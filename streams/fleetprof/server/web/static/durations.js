// The sections about one op: its history, its distribution and its counters.

import { chart, colour, faint, line, timeChart } from "./charts.js";
import { bar, quiet, tag } from "./dom.js";
import * as format from "./format.js";
import { section, sideBySide } from "./section.js";
import { figureColumn, table, textColumn } from "./table.js";

const NO_CALLS = "No calls were recorded in this range.";
const MOST_BINS = 70, SHOWN_SHARE = 0.999;
const PIPES = {
  cube: "Cube", vector: "Vector", scalar: "Scalar", mte1: "MTE1", mte2: "MTE2 (in)", mte3: "MTE3 (out)", fixpipe: "Fixpipe",
};

// The rows of a finding's devices, and those of their peers.
export const sides = (rows) => [true, false].map((affected) => rows.filter((row) => row.affected === affected));

function historyChart(rows, context) {
  const [unit, size] = format.timeUnit(Math.max(...rows.map((row) => row.p50_ns)));
  const [own, peers] = sides(rows);
  const scaled = (field) => (row) => row[field] / size;
  const trace = (name, some, field, look) => {
    const words = (row) => format.duration(row[field]) + (field === "p50_ns" ? `, over ${format.plural(row.count, "call")}` : "");
    return line(name, some, context, { value: scaled(field), format: words, ...look });
  };
  const tone = context.onset ? "warm" : "cool";
  const traces = peers.length
    ? [trace("affected, median", own, "p50_ns", { tone }), trace("peers, median", peers, "p50_ns", { tone: "cool" })]
    : [
      trace("median", own, "p50_ns", { tone }),
      trace("average", own, "avg_ns", { tone: "violet", width: 1 }),
      trace("p95", own, "p95_ns", { tone, width: 1, dash: "dot" }),
      { ...trace("max", own, "max_ns", { tone: "quiet", width: 1 }), visible: "legendonly" },
    ];
  // Without room around it, one step of the sketch would look like an event.
  const medians = rows.map(scaled("p50_ns"));
  const autorangeoptions = { include: [0.93 * Math.min(...medians), 1.07 * Math.max(...medians)] };
  return timeChart("Time a call, over time", traces, context, { ticksuffix: ` ${unit}`, autorangeoptions });
}

// Before against after where there is a before, else the devices against their peers.
function contrasted(rows) {
  const of = (affected, period) => rows.filter((row) => row.affected === affected && row.period === period);
  const [all, before, after, peers] = [of(true, "all"), of(true, "before"), of(true, "after"), of(false, "after")];
  const groups = [["calls", all, "cool"], ["before", before, "cool"], ["peers", peers, before.length ? "quiet" : "cool"]];
  return [...groups, ["after", after, "warm"]].filter(([, some]) => some.length);
}

// A few very slow calls would squeeze all others into a corner.
function endOfBulk(buckets) {
  let left = (1 - SHOWN_SHARE) * buckets.reduce((sum, row) => sum + row.count, 0);
  return buckets.findLast((row) => (left -= row.count) < 0).high_ns * 1.0001;
}

function distributionChart(rows) {
  const tail = Math.max(...contrasted(rows).map(([, some]) => endOfBulk(some)));
  const timed = rows.filter((row) => row.low_ns > 0 && row.low_ns < tail);
  if (!timed.length) return quiet("Every call took no time.");
  const [least, most] = [Math.min(...timed.map((row) => row.low_ns)), Math.max(...timed.map((row) => row.high_ns))];
  const growth = Math.log(timed[0].high_ns / timed[0].low_ns);
  // A bin holds a whole number of the sketch's buckets.
  const width = growth * Math.ceil(Math.log(most / least) / growth / MOST_BINS - 1e-6);
  const edge = (bin) => least * Math.exp(bin * width);
  const [unit, size] = format.timeUnit(Math.sqrt(least * most));
  const traces = contrasted(timed).map(([name, some, tone]) => {
    const counts = new Array(Math.round(Math.log(most / least) / width) + 3).fill(0);
    for (const row of some) counts[1 + Math.floor(Math.log(row.low_ns / least) / width + 1e-6)] += row.count;
    const total = counts.reduce((sum, each) => sum + each);
    return {
      name,
      x: counts.map((_, bin) => edge(bin - 0.5) / size),
      y: counts.map((each) => (100 * each) / total),
      text: counts.map((each, bin) => `${format.plural(each, "call")} near ${format.duration(edge(bin - 0.5))}`),
      hovertemplate: "%{text}",
      mode: "lines",
      line: { shape: "hvh", color: colour(tone), width: 1.5 },
      fill: "tozeroy",
      fillcolor: faint(tone),
    };
  });
  const ticks = [...Array(15).keys()].flatMap((power) => (most / least > 300 ? [1] : [1, 2, 5]).map((digit) => digit * 10 ** power));
  const logScale = { type: "log", tickvals: ticks.map((ns) => ns / size), ticktext: ticks.map((ns) => format.duration(ns)) };
  const xaxis = { ticksuffix: ` ${unit}`, fixedrange: true, hoverformat: ".3r", ...(most / least > 8 ? logScale : {}) };
  const layout = { xaxis, yaxis: { ticksuffix: "%", rangemode: "tozero" }, hovermode: "x unified" };
  return chart("Distribution of the time a call takes", traces, layout);
}

function quantileTable(rows) {
  const named = contrasted(rows).map(([name, [row]]) => ({ ...row, name: format.words(name) }));
  const figures = ["min", "p50", "avg", "p95", "p99", "max"].map((name) =>
    figureColumn(name[0] === "p" ? name : format.words(name), `${name}_ns`, format.duration));
  const first = named.length > 1 ? [textColumn("", "name")] : [];
  return table([...first, figureColumn("Calls", "count", format.count), ...figures], named);
}

export function durationSections(values, context, about) {
  const history = { title: "Time a call", about, api: "history", values, empty: NO_CALLS };
  const distribution = { title: "Distribution", about: "up to p99.9", api: "distribution", values: { ...values, limit: 10000 }, empty: NO_CALLS };
  return [
    sideBySide(section(history, (rows) => historyChart(rows, context)), section(distribution, distributionChart)),
    section({ title: "Quantiles", about: "within 1%", api: "quantiles", values }, quantileTable),
  ];
}

export function pmuSection(values, empty) {
  const about = "the share of cycles in which each pipe is busy";
  return section({ title: "PMU profile", about, api: "pmu", values, empty }, (rows, { total_rows: total }) => {
    const busy = (ratio) => (ratio == null ? format.MISSING : bar(ratio, format.percent(100 * ratio, 0)));
    const verdict = (row) => (row.bottleneck ? Object.assign(tag(row.bottleneck), { title: row.evidence }) : format.MISSING);
    const figures = [
      ...Object.entries(PIPES).map(([pipe, name]) => ({ ...figureColumn(name, `pipe_${pipe}`, busy), style: "figure.pipe" })),
      figureColumn("Cube use", "cube_utilization_percent", format.percent),
      figureColumn("L2 hits", "l2_hit_percent", format.percent),
      figureColumn("Read GB/s", "main_mem_read_bw", format.number),
      figureColumn("Write GB/s", "main_mem_write_bw", format.number),
      figureColumn("Blocks", "blocks", format.number),
      figureColumn("MHz", "clock_mhz", format.number),
    ];
    const columns = [
      values.id
        ? textColumn("", "period", (row) => format.words(row.period))
        : textColumn("Shapes", "input_shapes", (row) => format.shapes(row.input_shapes)),
      textColumn("Bottleneck", "bottleneck", verdict),
      figureColumn("Calls", "count", format.count),
      ...figures.filter(({ field }) => rows.some((row) => row[field] != null)),
    ];
    const order = ["before", "after", "later"];
    return table(columns, rows.toSorted((a, b) => order.indexOf(a.period) - order.indexOf(b.period)), { total, first: 6 });
  });
}
