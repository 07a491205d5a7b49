// Signing in, and the view that the address names.

import { events, get } from "./api.js";
import { showDataset } from "./dataset.js";
import { byId, el, fill, notify } from "./dom.js";
import { showJob } from "./job.js";
import { markCurrent, watchLibrary } from "./library.js";

let view = new AbortController();
let session = new AbortController();

async function route() {
  view.abort();
  view = new AbortController();
  if (byId("app").hidden) return;
  notify("");
  markCurrent();
  const main = fill(document.querySelector("main"));
  const [, kind, id, query] = location.hash.match(/^#\/(datasets|jobs)\/(\w+)\??(.*)$/) ?? [];
  try {
    if (kind === "datasets") await showDataset(main, id, new URLSearchParams(query), view.signal);
    else if (kind === "jobs") await showJob(main, id, view.signal);
    else fill(main, welcome());
  } catch (error) {
    if (error.name !== "AbortError") fill(main, el("p.error.page", {}, error.message));
  }
}

const welcome = () =>
  el("article.page", {},
    el("h1", {}, "See the population"),
    el("p", {}, "Drop a table with one row per cell anywhere on this page, or run the caspase " +
      "study: 100,000 simulated cells, of which some die and some survive."),
    el("ol", {},
      el("li", {}, "Look at every cell in parallel coordinates. Drag along an axis to brush."),
      el("li", {}, "Tick the axes where the colours part, and score them as markers."),
      el("li", {}, "Fit subpopulations to a column, and see the cells by membership.")));

function signOut(reason = "") {
  delete sessionStorage.apiKey;
  session.abort();
  view.abort();
  for (const node of document.querySelectorAll("main, nav ul")) fill(node);
  fill(byId("refusal"), reason);
  byId("app").hidden = true;
  byId("sign-in").hidden = false;
  byId("key").focus();
}

async function signIn() {
  try {
    await get("jobs?limit=1");
  } catch (error) {
    return signOut(error.message);
  }
  byId("sign-in").hidden = true;
  byId("app").hidden = false;
  session.abort();
  session = new AbortController();
  watchLibrary(session.signal);
  route();
}

byId("sign-in").onsubmit = event => {
  event.preventDefault();
  sessionStorage.apiKey = byId("key").value.trim();
  byId("key").value = "";
  signIn();
};
byId("sign-out").onclick = () => signOut();
events.addEventListener("refused", event => signOut(event.detail));
addEventListener("hashchange", route);
if (sessionStorage.apiKey) signIn();
else signOut();
