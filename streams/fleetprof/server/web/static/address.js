// The page's address holds all of its state. The API is asked with the same parameters.

const RANGE = ["from", "to", "last"];
export const NO_RANGE = { from: null, to: null, last: null };

const encoded = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

export const here = () => Object.fromEntries(new URLSearchParams(location.search));
export const pick = (values, names) => Object.fromEntries(names.map((name) => [name, values[name]]));
export const askedRange = () => pick(here(), RANGE);

// Another page, over the same time range unless `values` gives one.
export const pageAddress = (page, values = {}) => `?${encoded({ page, ...values, ...askedRange(), ...values })}`;
export const changedAddress = (values) => `?${encoded({ ...here(), ...values })}`;
export const apiAddress = (name, values) => `api/${name}?${encoded(values)}`;

export function go(address) {
  history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

export async function ask(name, values) {
  const response = await fetch(apiAddress(name, values)).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (response.status === 401) throw new Error("the login has expired: reload the page");
  const body = await response.json().catch(() => ({ error: `the server answered with status ${response.status}` }));
  if (body.error) throw new Error(body.error);
  return body;
}
