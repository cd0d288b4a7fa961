// Builds elements. A string always becomes a text node, so a name can never be markup.

export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export const link = (href, ...children) => el("a", { href }, ...children);
export const quiet = (...children) => el("p.quiet", ...children);
export const tag = (text, tone = "plain") => el(`span.tag.${tone}`, text);

export function select(label, options, chosen, onChange) {
  const items = options.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  return el("select", { ariaLabel: label, onchange: (event) => onChange(event.target.value) }, items);
}

// Pairs of a name and its value. Those without a value are left out.
export function facts(pairs, layout = "tiles") {
  const known = pairs.filter((pair) => pair && pair[1] != null);
  return el(`dl.${layout}`, known.map(([name, value]) => el("div", el("dt", name), el("dd", value))));
}

export function bar(fraction, text) {
  const filled = el("i");
  filled.style.width = `${Math.min(1, Math.max(0, fraction)) * 100}%`;
  return el("span.bar", el("span", filled), el("b", text));
}
