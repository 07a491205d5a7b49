// Says which cells, fit or model a job is of.

import { link } from "../base/address.js";
import { html } from "../base/html.js";
import { useCurrent } from "../base/loading.js";
import { count, counted } from "../base/numbers.js";
import { sourceOf } from "../forms/kinds.js";
import { titleOf } from "../library/titles.js";

const LEFT_OUT = { missing: "lacked a value", failed: "failed in their simulation" };

export function ItemLink({ resource, id, query, text }) {
  const item = useCurrent(`${resource}/${encodeURIComponent(id)}`).value;
  return html`<a href=${link(resource, id, query)}>${text ?? (item ? titleOf(resource, item) : id)}</a>`;
}

function choiceInWords(name, choice) {
  if (typeof choice !== "object" || Array.isArray(choice)) return `${name} is ${[choice].flat().join(" or ")}`;
  const { min, max } = choice;
  if (min != null && max != null) return `${name} is from ${min} to ${max}`;
  return min != null ? `${name} is at least ${min}` : max != null ? `${name} is at most ${max}` : `${name} has any value`;
}

const whereInWords = where =>
  (typeof where === "string" ? where : Object.entries(where).map(([name, choice]) => choiceInWords(name, choice)).join(", and "));

// The view of a dataset that brushes the cells of a request.
export const viewOf = ({ where }) => (where && typeof where === "object" ? { where: JSON.stringify(where), only: "1" } : {});

export function Source({ job: { request }, result }) {
  const source = sourceOf(request);
  const rows = result?.rows ?? result?.datasets?.[0].rows;
  if (source.resource !== "datasets") {
    const data = request.data?.map(each => each.dataset) ?? request.cells_from ?? [];
    return html`
      <p class="source">
        Of ${source.resource === "models" ? "the model" : "the fit"} <${ItemLink} ...${source} />${request.fits && " and others"}
        ${[...new Set([data].flat())].map(id => html`, with the cells of <${ItemLink} resource="datasets" id=${id} />`)}.
      </p>`;
  }
  const all = rows && rows.used + rows.filtered + rows.failed + rows.missing;
  const which = !rows ? "the cells" : rows.used === all ? `all ${counted(all, "cell")}` : `${count(rows.used)} of the ${counted(all, "cell")}`;
  const lost = Object.entries(LEFT_OUT).filter(([name]) => rows?.[name]).map(([name, cause]) => ` ${count(rows[name])} ${cause}.`);
  return html`
    <p class="source">
      Of ${which} of <${ItemLink} ...${source} query=${viewOf(request)} />
      ${(request.stack ?? request.datasets)?.length > 1 && " and others"}${request.where && `, where ${whereInWords(request.where)}`}.${lost}
    </p>`;
}
