// A job's plots. Each is drawn once it is in sight.

import { getBlob, withQuery } from "../base/api.js";
import { html, useEffect, useMemo, useRef, useState } from "../base/html.js";
import { useLoad } from "../base/loading.js";
import { Download, ErrorNote } from "../base/widgets.js";
import { PlotOptions, queryOfTyped } from "./plot_options.js";

const AT_ONCE = 24;

function useSight() {
  const node = useRef();
  const [isSeen, setSeen] = useState(false);
  useEffect(() => {
    const observer = new IntersectionObserver(entries => entries.some(entry => entry.isIntersecting) && setSeen(true), { rootMargin: "200px" });
    observer.observe(node.current);
    return () => observer.disconnect();
  }, []);
  return [node, isSeen];
}

// `name` begins the names of downloads.
export function Plot({ job, plot, name }) {
  const [typed, setTyped] = useState({});
  const [isOpen, setOpen] = useState(false);
  const path = (format, changes) => withQuery(`jobs/${job.id}/plots/${encodeURIComponent(plot)}.${format}`, { ...queryOfTyped(typed), ...changes });
  const [node, isSeen] = useSight();
  // An image cannot send the key, so the plot is fetched. The resolution is for downloads alone.
  const loaded = useLoad(isSeen && path("png", { dpi: undefined }), { load: getBlob });
  // The last picture stays until the next has come, so that the form under it does not jump.
  const picture = loaded.error ? undefined : loaded.last;
  const address = useMemo(() => picture && URL.createObjectURL(picture), [picture]);
  useEffect(() => () => URL.revokeObjectURL(address), [address]);
  return html`
    <figure ref=${node}>
      ${address ? html`<a href=${address} target="_blank"><img alt="The plot ${plot}" srcset="${address} 2x" /></a>`
        : html`<div class="loading"><${ErrorNote} ...${loaded} /></div>`}
      ${isOpen && html`<${PlotOptions} typed=${typed} onChange=${setTyped} />`}
      <figcaption>
        <span>${plot}</span>
        <button type="button" class="quiet" aria-expanded=${isOpen} aria-label="Adjust ${plot}" onClick=${() => setOpen(!isOpen)}>Adjust</button>
        ${["png", "svg", "pdf"].map(format => html`
          <${Download} class="quiet" path=${path(format)} name="${name}-${plot}.${format}" aria-label="${format.toUpperCase()} of ${plot}">${format.toUpperCase()}<//>`)}
      </figcaption>
    </figure>`;
}

export function Gallery({ plots, ...rest }) {
  const [shown, setShown] = useState(AT_ONCE);
  return html`
    <div class="gallery">
      ${plots.slice(0, shown).map(plot => html`<${Plot} key=${plot} plot=${plot} ...${rest} />`)}
      ${plots.length > shown && html`<button key="more" type="button" onClick=${() => setShown(shown + AT_ONCE)}>${plots.length - shown} more</button>`}
    </div>`;
}
