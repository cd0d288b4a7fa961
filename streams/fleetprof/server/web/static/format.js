// Numbers and times as people read them. What was not measured is a dash, never 0.

export const MISSING = "–";

const known = (format) => (value, ...rest) => (value == null ? MISSING : format(value, ...rest));
const figures = (value) => Number(value.toPrecision(3)).toLocaleString("en-US");

const TIME_UNITS = [["h", 3600e9], ["min", 60e9], ["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];
const BYTE_UNITS = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
const unitOf = (units) => (value) => units.find(([, size]) => Math.abs(value) >= size) ?? units.at(-1);
export const timeUnit = unitOf(TIME_UNITS);
export const byteUnit = unitOf(BYTE_UNITS);
const scaled = (unit) => known((value) => `${figures(value / unit(value)[1])} ${unit(value)[0]}`);

export const duration = scaled(timeUnit);
export const bytes = scaled(byteUnit);
export const number = known(figures);
export const count = known((value) => value.toLocaleString("en-US"));
export const percent = known((value, places = 1) => `${value.toFixed(places)}%`);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const change = known((fraction, places = 1) => {
  const size = Math.abs(fraction * 100).toFixed(places);
  return `${Number(size) === 0 ? "" : fraction > 0 ? "+" : "−"}${size}%`;
});

export const toMs = (ns) => Math.round(ns / 1e6);
export const isoTime = (ms) => new Date(ms).toISOString().slice(0, -1);
export const minute = known((ms) => isoTime(ms).slice(0, 16).replace("T", " "));
export const moment = known((ns) => minute(toMs(ns)));

export function period(from, to) {
  const [start, end] = [minute(from), minute(to)];
  return `${start} to ${start.slice(0, 10) === end.slice(0, 10) ? end.slice(11) : end} UTC`;
}

export const described = (text) => (text == null || text === "N/A" || text === "" ? MISSING : text);
export const shapes = (text) => described(text).replaceAll(",", "×").replaceAll(";", "; ");
export const types = (text) => described(text).replaceAll(";", "; ");
export const deviceName = ({ host, device }) => `${host} / ${device}`;
