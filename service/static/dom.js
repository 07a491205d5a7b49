// Building the page. Text only ever becomes text nodes, so no name in a dataset can be markup.

export function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const { style, ...rest } = properties;
  const node = Object.assign(document.createElement(name), rest);
  node.classList.add(...classes);
  Object.assign(node.style, style);
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(child => child || child === 0));
  return node;
}

export const byId = id => document.getElementById(id);
export const count = value => value.toLocaleString("en");
export const percent = share => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : "–");
export const figure = value =>
  value == null ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 4 });

// `none` is the label of a first choice whose value is empty.
export function select(choices, value, { none, ...properties } = {}) {
  const options = choices.map(choice => new Option(choice, choice));
  const node = el("select", properties, none && new Option(none, ""), options);
  if (choices.includes(value)) node.value = value;
  return node;
}

export const field = (label, control) =>
  el("label.field", {}, el("span", {}, label), Object.assign(control, { ariaLabel: label }));

export const table = (head, rows) =>
  el("table", {},
    el("thead", {}, el("tr", {}, head.map(cell => el("th", {}, cell)))),
    el("tbody", {}, rows.map(row => el("tr", {}, row.map(cell => el("td", {}, cell))))));

export function notify(message) {
  const close = el("button.quiet", { ariaLabel: "Dismiss", onclick: () => notify("") }, "×");
  fill(byId("notice"), message, close).hidden = !message;
}

// A view that was left has its calls aborted, which is no fault.
export const reporting = action => async (...values) => {
  try {
    await action(...values);
  } catch (error) {
    if (error.name !== "AbortError") notify(error.message);
  }
};
