// A job's page, and the brief form of its result that stands beside the cells.

import { link, queryOf } from "../base/address.js";
import { html } from "../base/html.js";
import { useLoad } from "../base/loading.js";
import { Download, ErrorNote, Folded, Pending } from "../base/widgets.js";
import { SCALES } from "../cells/scales.js";
import { FOLLOWING, sourceOf } from "../forms/kinds.js";
import { KindLinks } from "../forms/new_job.js";
import { Heading } from "../library/heading.js";
import { jobTitle } from "../library/titles.js";
import { answerOf } from "./answers.js";
import { Gallery, Plot } from "./plots.js";
import { Awaited, WhenSucceeded, useJob, useWording } from "./progress.js";
import { JobRecipe } from "./recipes.js";
import { ItemLink, Source, viewOf } from "./source.js";
import { Tables } from "./tables.js";

const MADE = { dataset: "Explore its cells", trajectories: "Time courses", bands: "Bands", estimates: "Estimates by group" };
const SHOWN_WARNINGS = 3;

// Compares two values of JSON, whatever the order of their keys.
const isSame = (a, b) => (a && b && typeof a === "object"
  ? [...Object.keys(a), ...Object.keys(b)].every(key => isSame(a[key], b[key])) : (a ?? null) === (b ?? null));

function Answer({ job, result }) {
  const worded = useWording(job.kind);
  const warnings = result.warnings.map(each => html`<p class="warning">${worded(each.message)}</p>`);
  const others = warnings.slice(SHOWN_WARNINGS);
  return html`
    <p class="answer" role="status">${answerOf(job.kind).sentence(result, (id, text) => html`<${ItemLink} resource="jobs" id=${id} text=${text} />`)}</p>
    <${Source} job=${job} result=${result} />
    ${warnings.slice(0, SHOWN_WARNINGS)}
    ${others.length > 0 && html`<${Folded} summary="${others.length} more to check">${others}<//>`}`;
}

// The fit's own cells, on the axes that were shown. Brushes and other results stay behind.
function membershipLink(job, result, shown) {
  const earlier = shown?.dataset.columns.filter(column => column.role === "membership").map(column => column.name);
  const kept = ["axis", ...SCALES, "view", "x", "y"].map(key => [key, shown?.query.getAll(key).filter(name => !earlier.includes(name))]);
  return link("datasets", result.dataset, { ...Object.fromEntries(kept), tab: "mixture", mixture: job.id });
}

function Brief({ job, shown }) {
  const loaded = useLoad(`jobs/${job.id}/result`);
  const plots = useLoad(`jobs/${job.id}/plots`).value ?? [];
  const result = loaded.value;
  if (!result) return html`<${Pending} of=${loaded} />`;
  const { dataset, where } = shown;
  const source = sourceOf(job.request).id;
  const isOwn = result.dataset === dataset.id;
  const isBrushedAlike = !job.request.where || isSame(job.request.where, where ?? {});
  const isOfOthers = !isOwn && !([dataset.id, dataset.job].includes(source) && isBrushedAlike);
  const plot = answerOf(job.kind).plots?.find(each => plots.includes(each)) ?? plots[0];
  const own = source === dataset.id ? shown.query : queryOf({ tab: job.kind, [job.kind]: job.id });
  return html`
    ${isOfOthers && html`
      <p class="warning other">
        This result is of other cells than the plot shows. <a href=${link("datasets", source, queryOf({ where: [], ...viewOf(job.request) }, own))}>Show its cells</a>
      </p>`}
    <${Answer} job=${job} result=${result} />
    <p class="links">
      ${job.kind === "mixture" && !isOwn && html`<a class="button" href=${membershipLink(job, result, shown)}>Colour the cells by membership</a>`}
      <a href=${link("jobs", job.id)}>All plots and next steps</a>
    </p>
    ${plot && html`<${Plot} job=${job} plot=${plot} name=${jobTitle(job)} />`}
    <${Tables} job=${job} name=${jobTitle(job)} brief />
    <${JobRecipe} request=${job.request} />`;
}

// `shown` has the `dataset`, `where` and `query` of the plot beside it.
export const BriefResult = ({ id, shown }) => html`<${WhenSucceeded} id=${id}>${job => html`<${Brief} job=${job} shown=${shown} />`}<//>`;

function Whole({ job }) {
  const loaded = useLoad(`jobs/${job.id}/result`);
  const plots = useLoad(`jobs/${job.id}/plots`);
  const result = loaded.value;
  if (!result) return html`<${Pending} of=${loaded} />`;
  const name = jobTitle(job);
  const isFit = job.kind === "mixture";
  const following = Object.entries(FOLLOWING[job.kind] ?? {}).map(([kind, given]) => [kind, given(job)]).filter(([, given]) => given);
  const button = (href, label) => html`<a class="button" href=${href}>${label}</a>`;
  return html`
    <${Answer} job=${job} result=${result} />
    <p class="links">
      ${Object.keys(MADE).filter(key => typeof result[key] === "string").map(key => (isFit && key === "dataset"
        ? button(membershipLink(job, result), "Colour the cells by membership") : button(link("datasets", result[key]), MADE[key])))}
      ${job.kind === "markers" && button(link("datasets", job.request.dataset, { markers: job.id, ...viewOf(job.request) }), "See it beside the cells")}
      ${result.fit && button(link("jobs", result.fit), "The winning fit")}
      ${result.dataset && html`
        <${Download} path="datasets/${result.dataset}/rows?format=csv" name="${name}-cells.csv">Download ${isFit ? "the memberships" : "its rows"}<//>`}
      ${button(link("new", job.kind, { like: job.id }), "Change the settings")}
    </p>
    <${Tables} job=${job} name=${name} />
    ${following.length > 0 && html`<h2>Next steps</h2><${KindLinks} given=${Object.fromEntries(following)} />`}
    ${plots.value?.length > 0 && html`<h2>Plots</h2><${Gallery} job=${job} plots=${plots.value} name=${name} />`}
    <${ErrorNote} ...${plots} />
    <p><${Download} class="quiet" path="jobs/${job.id}/export.eln" name="${name}.eln">Download everything, as an archive for a lab notebook<//></p>
    <${Folded} summary="The whole result"><pre tabindex="0">${JSON.stringify(result, null, 1)}</pre><//>`;
}

export function JobPage({ id }) {
  const loaded = useJob(id);
  const job = loaded.value;
  return html`
    <article class="page">
      ${job && html`<${Heading} title=${jobTitle(job)} path="jobs/${id}" loss="The datasets that it made go too." />`}
      ${job && job.status !== "succeeded" && html`<${Source} job=${job} />`}
      <${Awaited} loaded=${loaded}>${done => html`<${Whole} job=${done} />`}<//>
      ${job && html`<${JobRecipe} request=${job.request} />`}
    </article>`;
}
