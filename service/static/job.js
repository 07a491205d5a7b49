// A job's view: its progress, then its result and all its plots.

import { ended, get, plotAddress, post } from "./api.js";
import { el, fill, percent, reporting } from "./dom.js";
import { kindTitle } from "./library.js";
import { jobRecipe } from "./recipes.js";
import { summary } from "./summaries.js";

const TABLES = { dataset: "Explore its dataset", trajectories: "Trajectories", bands: "Bands" };
const PLOTS_AT_ONCE = 24;

// Shows progress in `node`, and resolves to the job once it has ended.
async function awaited(node, id, signal) {
  const [label, bar] = [el("span"), el("progress")];
  const cancel = el("button", { onclick: reporting(() => post(`jobs/${id}/cancel`)) }, "Cancel");
  const waiting = el("p.waiting", {}, label, bar, cancel);
  const job = await ended(id, signal, ({ kind, status, progress }) => {
    if (!waiting.isConnected) fill(node, waiting);
    fill(label, `${kindTitle(kind)}: ${status === "queued" ? status : percent(progress)}`);
    bar.value = progress;
  });
  fill(node);
  return job;
}

const outcomeOf = async (job, signal) => ({
  job,
  result: await get(`jobs/${job.id}/result`, signal),
  names: await get(`jobs/${job.id}/plots`, signal),
});

const failure = job => job.error?.detail ?? `The job was ${job.status}.`;

export async function succeeded(node, id, signal) {
  const job = await awaited(node, id, signal);
  if (job.status !== "succeeded") throw new Error(failure(job));
  return outcomeOf(job, signal);
}

// Drawn once it is in sight.
export function plotFigure(job, name, signal) {
  const image = el("img", { alt: `The plot ${name}` });
  const link = el("a", { target: "_blank" }, image);
  const save = format => el("button.quiet", {
    onclick: reporting(async () => {
      const download = `${name}.${format}`;
      el("a", { download, href: await plotAddress(job, download, signal) }).click();
    }),
  }, format.toUpperCase());
  const node = el("figure.loading", {}, link, el("figcaption", {}, el("span", {}, name), save("png"), save("svg")));
  const sight = new IntersectionObserver(reporting(async entries => {
    if (!entries.some(entry => entry.isIntersecting)) return;
    sight.disconnect();
    link.href = await plotAddress(job, `${name}.png`, signal);
    image.srcset = `${link.href} 1.6x`;
    node.classList.remove("loading");
  }), { rootMargin: "200px" });
  sight.observe(node);
  return node;
}

function gallery(job, names, signal) {
  const rest = names.slice(PLOTS_AT_ONCE);
  const more = el("button", { onclick: () => more.replaceWith(...gallery(job, rest, signal)) }, `${rest.length} more`);
  return [...names.slice(0, PLOTS_AT_ONCE).map(name => plotFigure(job, name, signal)), ...(rest.length ? [more] : [])];
}

export async function showJob(main, id, signal) {
  const submitted = await get(`jobs/${id}`, signal);
  const body = el("div");
  fill(main, el("article.page", {},
    el("h1", {}, kindTitle(submitted.kind), el("small", {}, id)), jobRecipe(submitted), body));
  const job = await awaited(body, id, signal);
  if (job.status !== "succeeded") return void fill(body, el("p.error", {}, failure(job)));
  const { result, names } = await outcomeOf(job, signal);
  const link = (href, label) => el("a.button", { href }, label);
  const links = Object.keys(TABLES).filter(key => result[key]).map(key => link(`#/datasets/${result[key]}`, TABLES[key]));
  if (job.kind === "markers") links.push(link(`#/datasets/${job.request.dataset}?markers=${id}`, "See it beside the cells"));
  if (result.fit) links.push(link(`#/jobs/${result.fit}`, "The winning fit"));
  fill(body, el("p.links", {}, links), summary(result),
    el("details", {}, el("summary", {}, "The whole result"), el("pre", {}, JSON.stringify(result, null, 1))),
    el("div.gallery", {}, gallery(id, names, signal)));
}
