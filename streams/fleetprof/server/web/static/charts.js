// Draws plots with plotly.js, which is loaded when the first one is needed.

import { changedAddress, go } from "./address.js";
import { el, facts, quiet } from "./dom.js";
import { isoTime, toMs } from "./format.js";

const HEIGHT = 250, LEAST_WIDTH = 150;
let library;

function loadLibrary() {
  return (library ??= new Promise((onload, reject) => {
    const onerror = () => reject(new Error("the chart library cannot be fetched: reload the page"));
    document.head.append(el("script", { src: "static/plotly.min.js", onload, onerror }));
  }));
}

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const faint = (name) => `${colour(name)}38`;
// Plotly reads tags, entities and templates in every label.
export const asText = (name) => name.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

export async function chart(label, traces, { xaxis, yaxis, ...layout }, handlers = {}) {
  await loadLibrary();
  const axis = { gridcolor: colour("line"), linecolor: colour("line"), zeroline: false, automargin: true };
  const node = el("div.chart", { role: "img", ariaLabel: label });
  const whole = {
    height: HEIGHT,
    margin: { l: 8, r: 12, t: 26, b: 8 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("quiet") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hoverlabel: { bgcolor: colour("panel"), bordercolor: colour("line"), font: { color: colour("text") } },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, showgrid: false, ticks: "outside", tickcolor: colour("line"), ...xaxis },
    yaxis: { ...axis, fixedrange: true, ticklabelstandoff: 6, ...yaxis },
    ...layout,
  };
  // It is drawn once it has a width, again when that changes, and is freed when it leaves the page.
  let [drawnWidth, work] = [0, Promise.resolve()];
  async function fit() {
    const width = node.clientWidth;
    if (!node.isConnected && drawnWidth) {
      observer.disconnect();
      Plotly.purge(node);
    }
    if (width < LEAST_WIDTH || width === drawnWidth) return;
    if (drawnWidth) {
      await Plotly.relayout(node, { width });
    } else {
      await Plotly.newPlot(node, traces, { ...whole, width }, { displayModeBar: false, showTips: false, doubleClick: false });
      for (const [name, handler] of Object.entries(handlers)) node.on(`plotly_${name}`, handler);
    }
    drawnWidth = width;
  }
  const observer = new ResizeObserver(() => (work = work.then(fit)));
  observer.observe(node);
  return node;
}

// Splits rows where steps are missing, so that nothing is drawn over a time that was not measured.
function runs(rows, stepMs) {
  const found = [];
  rows.forEach((row, index) => {
    if (!index || toMs(row.start_ns - rows[index - 1].start_ns) > 1.5 * stepMs) found.push([]);
    found.at(-1).push(row);
  });
  return found;
}

const when = (row) => isoTime(toMs(row.start_ns));

// `value` gives a row's height, and `format` the words for it.
export function line(name, rows, { step }, { value, format, tone, dash, width = 2, isLimit }) {
  const parts = runs(rows, step);
  const along = (each) => parts.flatMap((run) => [...run.map((row) => each(row, run)), null]);
  return {
    name: asText(name),
    meta: { name, isLimit },
    x: along(when),
    y: along(value),
    text: along(format),
    hovertemplate: "%{text}",
    mode: parts.some((run) => run.length === 1) ? "lines+markers" : "lines",
    marker: { size: along((row, run) => (run.length === 1 ? 7 : 0)), opacity: 1, line: { width: 0 } },
    line: { color: colour(tone), width, dash },
  };
}

export function band(name, rows, { step }, { low, high, tone }) {
  const outline = runs(rows, step).flatMap((run) => [
    ...run.map((row) => [when(row), high(row)]),
    ...run.toReversed().map((row) => [when(row), low(row)]),
    [null, null],
  ]);
  const [x, y] = [0, 1].map((part) => outline.map((point) => point[part]));
  const look = { mode: "lines", fill: "toself", fillcolor: faint(tone), line: { width: 0 }, hoverinfo: "skip" };
  return { name: asText(name), x, y, ...look };
}

function zoom(changes) {
  const [from, to] = [0, 1].map((end) => Date.parse(`${changes[`xaxis.range[${end}]`]}Z`.replace(" ", "T")));
  if (from < to) go(changedAddress({ from, to, last: null }));
}

// Dragging over it sets the page's time range. `context.onset`, if any, is marked.
export function timeChart(label, traces, context, yaxis) {
  const measured = traces.filter((trace) => trace.text && !trace.meta?.isLimit);
  if (new Set(measured.flatMap((trace) => trace.x).filter(Boolean)).size === 1) {
    const values = traces.filter((trace) => trace.text).map((trace) => [trace.meta.name, trace.text[0]]);
    return [facts(values, "rows"), quiet("All of it lies in one step of time, so there is no line to draw.")];
  }
  const at = context.onset && isoTime(context.onset);
  const mark = { type: "line", x0: at, x1: at, yref: "paper", y0: 0, y1: 1 };
  const words = { x: at, yref: "paper", y: 0.5, text: "onset", textangle: -90, showarrow: false, xanchor: "left" };
  const range = [context.from - context.step / 2, context.to].map(isoTime);
  const isShown = context.onset >= context.from && context.onset < context.to;
  const layout = {
    xaxis: { type: "date", range, hoverformat: "%Y-%m-%d %H:%M UTC", nticks: 8 },
    yaxis,
    hovermode: "x unified",
    shapes: isShown ? [{ ...mark, line: { color: colour("quiet"), width: 1, dash: "dot" } }] : [],
    annotations: isShown ? [words] : [],
  };
  return chart(label, traces, layout, { relayout: zoom });
}
