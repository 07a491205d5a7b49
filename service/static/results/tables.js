// A result's tables as the service lays them out, with each interval beside its estimate.

import { html, useState } from "../base/html.js";
import { useLoad } from "../base/loading.js";
import { count, figure, percent } from "../base/numbers.js";
import { Download, Pending, Select, Table } from "../base/widgets.js";
import { capitalised } from "../forms/words.js";
import { answerOf } from "./answers.js";
import { ItemLink } from "./source.js";

const SHARE = /(^|\.)(share|assigned_share|weight|[ab]ic_weight|fraction|fraction_reached|first|total|probability|(median|mean)_relative_error)(\.estimate)?$/;
const HEADINGS = new Map(Object.entries({
  auc: "AUC", r2: "R²", aic: "AIC", bic: "BIC", delta_aic: "ΔAIC", delta_bic: "ΔBIC", aic_weight: "AIC weight", bic_weight: "BIC weight",
  se: "SE", sd: "SD", cv: "CV", ess: "Effective samples", rhat: "R-hat", tpr: "True positives", fpr: "False positives", p_value: "p",
  first: "By itself", total: "In total", fraction: "Share true", fraction_reached: "Share reached", median_relative_error: "Median error",
  n_parameters: "Parameters", "quantiles.0.5": "Median",
}));

function heading(name) {
  // What follows the first dot may be the user's own name, which stays as it is.
  const [, field, rest] = name.replace(/\.estimate$/, "").match(/^([^.]*)\.?(.*)$/s);
  return HEADINGS.get(name) ?? (field === "quantiles" ? `${figure(100 * rest)}%` : `${capitalised(field)} ${rest}`.trim());
}

function cell(name, value) {
  if (value == null) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "number") return SHARE.test(name) ? percent(value) : name === "seed" ? value : figure(value);
  const [, resource] = value.match(/^(job|dataset)_[0-9a-f]{20}$/) ?? [];
  return resource ? html`<${ItemLink} resource="${resource}s" id=${value} />` : value.split(/(?<=\+)/).map(part => html`${part}<wbr />`);
}

// Returns the names of the two columns that hold the interval of this one, if there are such.
function endsOf(name, columns) {
  const isCentre = name === ["estimate", "share", "mean"].find(each => columns.includes(each));
  const prefixes = [`${name}.`, `${name}_ci.`, `intervals.${name}.`, ...(name.endsWith(".estimate") ? [name.slice(0, -"estimate".length)] : []), ...(isCentre ? [""] : [])];
  return prefixes.map(prefix => [`${prefix}lower`, `${prefix}upper`]).find(ends => ends.every(end => columns.includes(end)));
}

function laidOut({ columns, rows }, wanted) {
  const ends = new Map(columns.map(name => [name, endsOf(name, columns)]));
  const inIntervals = new Set([...ends.values()].flat());
  const isIdle = name => rows.every(row => row[name] == null || (name === "condition" && row[name] === "all")) ||
    (wanted && name === "name" && rows.every(row => row.dataset && row.dataset === rows[0].dataset));
  return (wanted ?? columns).filter(name => !inIntervals.has(name) && !isIdle(name)).flatMap(name => {
    const own = { head: heading(name), isText: rows.some(row => typeof row[name] === "string"), cell: row => cell(name, row[name]) };
    const range = row => (ends.get(name).every(end => row[end] == null) ? "–" : ends.get(name).map(end => (row[end] == null ? "open" : cell(name, row[end]))).join(" to "));
    return ends.get(name) ? [own, { head: "95% interval", cell: range }] : own;
  });
}

function ResultTable({ table, wanted }) {
  const columns = laidOut(table, wanted);
  const label = capitalised(table.name);
  if (table.name === "overview") {
    return html`<${Table} label=${label} head=${["Figure", "Value"]} rows=${columns.map(each => [each.head, each.cell(table.rows[0])])} />`;
  }
  return html`
    <${Table} label=${label} head=${columns.map(each => each.head)} rows=${table.rows.map(row => columns.map(each => each.cell(row)))}
      left=${columns.flatMap((each, place) => (each.isText ? place : []))} />
    ${table.n_rows > table.rows.length && html`<p class="hint">The first ${table.rows.length} of ${count(table.n_rows)} rows. The download has all.</p>`}`;
}

// One that is `brief` offers only the first table. `name` begins the names of downloads.
export function Tables({ job, name, brief }) {
  const loaded = useLoad(`jobs/${job.id}/tables`);
  const [chosen, choose] = useState();
  const [isWide, setWide] = useState(false);
  if (!loaded.value) return html`<${Pending} of=${loaded} />`;
  const answer = answerOf(job.kind);
  const tables = loaded.value.filter(each => each.name !== "warnings");
  const named = wanted => tables.find(each => each.name === wanted);
  const first = named(answer.table) ?? tables[0];
  const table = named(chosen) ?? first;
  const main = table.main_columns.filter(column => table !== first || !answer.hidden?.test(column));
  const wanted = main.length < table.columns.length ? main : undefined;
  return html`
    <div class="tables">
      <div class="links">
        ${!brief && html`<label>Table <${Select} options=${tables.map(each => [each.name, capitalised(each.name)])} value=${table.name} onChange=${choose} /></label>`}
        ${!brief && wanted && html`<label class="check"><input type="checkbox" checked=${isWide} onChange=${() => setWide(!isWide)} />All columns</label>`}
        <${Download} class="quiet" path="jobs/${job.id}/tables/${table.name}.csv" name="${name}-${table.name}.csv">Download the table<//>
      </div>
      <${ResultTable} table=${table} wanted=${isWide ? undefined : wanted} />
    </div>`;
}
