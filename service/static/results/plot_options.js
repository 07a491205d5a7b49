// The form in which a plot gets the user's own labels, order and size.

import { html } from "../base/html.js";
import { Select } from "../base/widgets.js";

const TEXTS = [
  ["title", "Title"], ["x_label", "Label of x"], ["x_unit", "Unit of x"], ["y_label", "Label of y"], ["y_unit", "Unit of y"],
  ["legend_title", "Title of the legend"], ["width", "Width", "85mm, 3.5in, single or double"], ["height", "Height", "as needed"],
  ["font_size", "Font size in points"], ["dpi", "Dots per inch"],
];
const LISTS = [["names", "New names, one to a line", "c1 = Slow"], ["order", "Conditions in order, one to a line", ""]];
const LEGENDS = [["above", "above"], ["right", "on the right"], ["none", "none"]];

const lines = (text = "") => text.split("\n").map(line => line.trim()).filter(Boolean);

// Returns the query of the plot's call for what was typed.
export function queryOfTyped({ names, order, ...texts }) {
  // An old name may hold an equals sign, as "dose = 1" does.
  const pairs = lines(names).map(line => line.match(/^(.*\S)\s*=\s*(.*)$/)?.slice(1)).filter(Boolean);
  return {
    ...Object.fromEntries(Object.entries(texts).filter(([, text]) => text).map(([name, text]) => [name, text.trim()])),
    names: pairs.length ? JSON.stringify(Object.fromEntries(pairs)) : undefined,
    order: lines(order),
  };
}

// The plot is drawn again when a field is left, and not at each key.
export function PlotOptions({ typed, onChange }) {
  const set = name => value => onChange(before => ({ ...before, [name]: value }));
  const input = ([name, , placeholder]) => ({ placeholder, defaultValue: typed[name], onChange: ({ target }) => set(name)(target.value) });
  return html`
    <div class="fields plot-options">
      ${TEXTS.map(each => html`<label class="field">${each[1]}<input type="text" autocomplete="off" ...${input(each)} /></label>`)}
      <label class="field">Legend<${Select} options=${LEGENDS} none="where it fits" value=${typed.legend} onChange=${set("legend")} /></label>
      ${LISTS.map(each => html`<label class="field">${each[1]}<textarea rows="3" ...${input(each)} /></label>`)}
    </div>`;
}
