// A part of a page that loads its own table from the API, and offers it as CSV.

import { apiAddress, ask } from "./address.js";
import { el, fill, link, quiet } from "./dom.js";

export const failure = (error) => el("p.bad", { role: "alert" }, `Not loaded: ${error.message}.`);

// Fills the node once `make` has finished. The node says meanwhile that it is busy.
export function loading(node, make) {
  node.ariaBusy = "true";
  make()
    .catch(failure)
    .then((content) => (fill(node, content).ariaBusy = null));
  return node;
}

// `empty` is said when there are no rows. Without it, the section is then left out.
export function section({ title, about, api, values, empty, notesFirst }, draw) {
  const download = link(apiAddress(api, { ...values, limit: null, format: "csv" }), "CSV");
  const whole = el("section", el("header", el("h2", title), about && el("span.quiet", about), download));
  Object.assign(download, { download: "", hidden: true });
  whole.dataset.api = api;
  const body = loading(el("div.body"), async () => {
    const answer = await ask(api, values);
    download.hidden = !answer.rows.length;
    whole.hidden = !answer.rows.length && !empty;
    const content = answer.rows.length ? await draw(answer.rows, answer) : quiet(empty);
    // Advice on the command line's options is of no use here.
    const notes = answer.notes.map((note) => quiet(note.replace(/ --view .*/, "")));
    return notesFirst ? [notes, content] : [content, notes];
  });
  whole.append(body);
  return whole;
}

export const sideBySide = (...sections) => el("div.pair", sections);
