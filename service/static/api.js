// The public API, and nothing else.

export const events = new EventTarget();
export const UNFINISHED = ["queued", "running"];

export async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.apiKey}` };
  const reply = await fetch(`v1/${path}`, { ...options, headers }).catch(error => {
    throw error.name === "AbortError" ? error : new Error("The service does not answer.");
  });
  if (reply.ok) {
    if (options.method) events.dispatchEvent(new Event("change"));
    return reply;
  }
  const { detail } = await reply.json().catch(() => ({ detail: reply.statusText }));
  if (reply.status === 401) events.dispatchEvent(new CustomEvent("refused", { detail }));
  throw new Error(detail);
}

export const get = async (path, signal) => (await call(path, { signal })).json();
export const post = async (path, body) => (await call(path, { method: "POST", body })).json();
export const submit = request => post("jobs", JSON.stringify(request));

// The families that can be fitted on their own, from the service's description of itself.
let families;
export async function familyNames(signal) {
  if (!families) {
    const { components } = await (await fetch("openapi.json", { signal })).json();
    families = components.schemas.FittedComponent.properties.family.enum.filter(name => name !== "never");
  }
  return families;
}

// Resolves to the job once it has ended, and shows it to `watch` until then.
export async function ended(id, signal, watch) {
  for (let wait = 0; ; wait = 0.3) {
    const job = await get(`jobs/${encodeURIComponent(id)}?wait=${wait}`, signal);
    if (!UNFINISHED.includes(job.status)) return job;
    watch(job);
  }
}

// An image cannot send the key, so a plot is fetched. Its address lasts as long as the view.
export async function plotAddress(job, file, signal) {
  const reply = await call(`jobs/${job}/plots/${file}`, { signal });
  const address = URL.createObjectURL(await reply.blob());
  signal.addEventListener("abort", () => URL.revokeObjectURL(address));
  return address;
}
