// Shows the page that the address names.

import { ask, askedRange, go, here, pick } from "./address.js";
import { el, fill, link } from "./dom.js";
import { brand, frame } from "./frame.js";
import { devicePage } from "./page-device.js";
import { diffPage } from "./page-diff.js";
import { findingPage, findingRange } from "./page-finding.js";
import { fleetPage } from "./page-fleet.js";
import { opPage } from "./page-op.js";
import { workloadPage } from "./page-workload.js";
import { failure } from "./section.js";
import { FILTERS } from "./tables.js";

const REFRESH_MS = 30000;
// Each page, and the parameters that it needs.
const PAGES = new Map([
  ["fleet", [fleetPage]],
  ["finding", [findingPage, "id"]],
  ["workload", [workloadPage, "workload"]],
  ["op", [opPage, "op_type"]],
  ["device", [devicePage, "host", "device"]],
  ["diff", [diffPage]],
]);
const [top, main] = ["top", "page"].map((id) => document.getElementById(id));
let latest = 0;

async function build() {
  const asked = here();
  const [draw, ...needed] = PAGES.get(asked.page ?? "fleet") ?? [];
  if (!draw) throw new Error(`there is no page called ${asked.page}`);
  for (const name of needed) if (asked[name] == null) throw new Error(`this page needs ${name} in its address`);
  const finding = asked.page === "finding" && (await ask("finding", { id: asked.id }));
  const filters = finding ? { workload: finding.workload } : pick(asked, FILTERS);
  const range = finding && !Object.values(askedRange()).some(Boolean) ? findingRange(finding) : askedRange();
  const context = await ask("context", { ...filters, ...range, ...(asked.page === "diff" ? { label: null } : {}) });
  return [frame(context, filters.workload), draw({ ...filters, from: context.from, to: context.to }, context, finding)];
}

async function show(isNewPlace) {
  const turn = ++latest;
  main.ariaBusy = "true";
  const [bar, page] = await build().catch((error) => [brand(), el("div.empty", failure(error), link("?", "Go to the fleet"))]);
  if (turn !== latest) return;
  fill(top, bar);
  // Its sections are still loading, and a shorter page would lose the reader's place.
  main.style.minHeight = isNewPlace ? "" : `${main.clientHeight}px`;
  fill(main, page).ariaBusy = null;
  if (isNewPlace) scrollTo(0, 0);
}

addEventListener("popstate", () => show(true));
addEventListener("refresh", () => show(false));
addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  if (!address?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(address);
});
// Only the first page follows the store by itself: on the others someone is studying a plot.
setInterval(() => {
  const isInUse = document.querySelector(":is(input, select, button):focus, details[open]");
  if (!here().page && !document.hidden && !isInUse) show(false);
}, REFRESH_MS);
show(true);
