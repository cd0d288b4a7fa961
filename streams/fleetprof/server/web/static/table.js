// A sortable table that starts short.

import { el, fill } from "./dom.js";
import { count } from "./format.js";

const MORE_ROWS = 100;

// A column has a header, the row's field that it sorts by, and a function from a row to its cell.
export const textColumn = (header, field, cell = (row) => row[field]) => ({ header, field, cell, style: "text" });
export const figureColumn = (header, field, format) => ({
  header, field, cell: (row) => format(row[field]), style: "figure",
});

// A long op type may wrap between its words.
const breakable = (name) => name.split(/(?<=[a-z\d_])(?=[A-Z])/).flatMap((part, index) => [index > 0 && el("wbr"), part]);

export function table(columns, rows, { first = 12, total = rows.length, isChosen = () => false } = {}) {
  const box = el("div");
  let [shown, order, sorted] = [rows.length <= first + 4 ? rows.length : first, null, rows];

  function sortBy(column) {
    const sign = order?.column === column ? -order.sign : column.style === "text" ? 1 : -1;
    const value = (row) => (typeof column.field === "function" ? column.field(row) : row[column.field]);
    const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
    order = { column, sign };
    sorted = rows.toSorted((one, other) => {
      const [a, b] = [value(one), value(other)];
      return a == null || b == null ? (a == null) - (b == null) : sign * compare(a, b);
    });
    draw();
    box.querySelector("[aria-sort] button").focus();
  }

  function header(column) {
    const ariaSort = order?.column === column ? (order.sign > 0 ? "ascending" : "descending") : null;
    const button = el("button", { onclick: () => sortBy(column), title: column.header }, breakable(column.header));
    return el(`th.${column.style}`, { ariaSort }, button);
  }

  function line(row) {
    const cells = columns.map((column) => {
      const cell = el(`td.${column.style}`, column.cell(row));
      if (cell.textContent.length > 36) cell.title = cell.textContent;
      return cell;
    });
    return el(isChosen(row) ? "tr.chosen" : "tr", cells);
  }

  function showMore() {
    shown += MORE_ROWS;
    draw();
  }

  function draw() {
    const lines = sorted.slice(0, shown).map(line);
    const rest = shown < rows.length ? el("button", { onclick: showMore }, "Show more") : "The CSV has all.";
    fill(
      box,
      el("div.scroll", el("table", el("thead", el("tr", columns.map(header))), el("tbody", lines))),
      lines.length < total && el("p.quiet.more", `${count(lines.length)} of ${count(total)} rows. `, rest),
    );
  }

  draw();
  return box;
}
