// Devices against their peers: a dot for each, and a device-by-op heat map.

import { go, pageAddress, pick } from "./address.js";
import { asText, chart, colour } from "./charts.js";
import { el, link, quiet } from "./dom.js";
import * as format from "./format.js";
import { section } from "./section.js";
import { figureColumn, table } from "./table.js";
import { FILTERS, deviceColumn } from "./tables.js";

// Devices differ by the first of these anyway. The colour is full at the second.
const USUAL_CHANGE = 0.02, FULL_CHANGE = 0.16;
const FIRST_ROWS = 12;

function heat(change, address) {
  const cell = address && change != null ? link(address, format.change(change)) : el("span", format.change(change));
  const strength = Math.min(1, Math.max(0, (Math.abs(change) - USUAL_CHANGE) / (FULL_CHANGE - USUAL_CHANGE)));
  cell.className = !strength ? "usual" : change > 0 ? "slower" : "faster";
  cell.style.setProperty("--strength", `${10 + 45 * strength}%`);
  return cell;
}

function dots(rows) {
  const name = format.deviceName;
  const ordered = rows.toSorted((a, b) => a.host.localeCompare(b.host, "en", { numeric: true }) || a.device - b.device);
  const trace = {
    y: ordered.map((row) => (row.change == null ? null : 100 * row.change)),
    text: ordered.map((row) => `${asText(name(row))}: ${format.change(row.change)}`),
    hovertemplate: "%{text}<extra></extra>",
    mode: "markers",
    marker: {
      size: ordered.map((row) => (row.change > 2.5 * USUAL_CHANGE ? 9 : 4)),
      color: ordered.map((row) => colour(row.change > 2.5 * USUAL_CHANGE ? "warm" : "cool")),
      line: { width: 0 },
    },
  };
  const title = { text: `${format.plural(rows.length, "device")}, by host`, standoff: 4, font: { size: 12 } };
  const xaxis = { showticklabels: false, ticks: "", fixedrange: true, range: [-1, rows.length], title };
  const layout = { height: 150, showlegend: false, margin: { l: 8, r: 12, t: 8, b: 8 }, xaxis, yaxis: { ticksuffix: "%" } };
  const click = ({ points }) => go(pageAddress("device", pick(ordered[points[0].pointIndex], ["host", "device"])));
  return chart("Each device against its peers", [trace], layout, { click });
}

export function peersSection(values, empty) {
  const about = "kernel time against the median device's for the same calls, slowest first";
  const heading = { title: "Devices against their peers", about, api: "heat-map", values: { ...values, limit: 10000 }, empty };
  return section(heading, async (rows, { total_rows: total }) => {
    if (rows.every((row) => row.change == null)) return quiet("No two devices ran the same signature, so none has a peer.");
    const fullest = rows.reduce((most, row) => (row.ops?.length > (most.ops?.length ?? 0) ? row : most));
    const ops = values.op_type ? [] : [...new Set([fullest, ...rows].flatMap((row) => row.ops ?? []).map((op) => op.op_type))];
    const opColumn = (op_type) => {
      const field = (row) => row.ops?.find((op) => op.op_type === op_type)?.change;
      const address = (row) => pageAddress("op", { ...pick(values, FILTERS), ...pick(row, ["host", "device"]), op_type });
      return { header: op_type, field, cell: (row) => heat(field(row), address(row)), style: "heat" };
    };
    const columns = [
      deviceColumn,
      ...(ops.length ? [] : [figureColumn("Calls", "count", format.count), figureColumn("Total", "total_ns", format.duration)]),
      { ...figureColumn(ops.length ? "All kernels" : "Against peers", "change", heat), style: "heat.overall" },
      ...ops.map(opColumn),
    ];
    return [rows.length > 2 * FIRST_ROWS && (await dots(rows)), table(columns, rows, { total, first: FIRST_ROWS })];
  });
}
