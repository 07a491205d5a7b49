// Each kind of result as the answer to its question: a sentence, and the table and plot to show first.

import { count, counted, figure, percent } from "../base/numbers.js";

const MOST_NAMED = 4;
const LEVEL = 0.05;

function listed(parts, joint = ", ") {
  const more = parts.length - MOST_NAMED;
  return more > 0 ? `${parts.slice(0, MOST_NAMED).join(joint)} and ${more} more` : parts.join(joint);
}

const interval = (low, high, spell) => (low == null || high == null ? "" : ` (${spell(low)} to ${spell(high)})`);
const estimate = (each, spell = figure, centre = each.estimate) => spell(centre) + interval(each.lower, each.upper, spell);
const score = value => value.toFixed(3);
const quality = each => ("auc" in each
  ? `an AUC of ${score(each.auc)}${interval(...each.auc_ci, score)}`
  : each.r2 == null ? `a median error of ${percent(each.median_relative_error)}` : `an R² of ${score(each.r2)}${interval(...(each.r2_ci ?? []), score)}`);
const extremes = (pairs, spell) => {
  const sorted = pairs.filter(([, value]) => value != null).sort((a, b) => a[1] - b[1]);
  const end = ([name, value]) => `${spell(value)} in ${name}`;
  return sorted.length ? `from ${end(sorted[0])} to ${end(sorted.at(-1))}` : "hidden by censoring";
};

function mixture({ subpopulations, conditions, n_observations, candidates }) {
  const found = Object.entries(subpopulations ?? {});
  const names = Object.keys(conditions);
  const cells = counted(n_observations, "cell");
  if (!found.length) return `The fit describes ${cells}.`;
  // Only an automatic fit has asked the data how many there are.
  const start = `The ${cells} ${candidates?.length ? "form" : "are fitted as"} ${counted(found.length, "subpopulation")}`;
  if (names.length > 1) {
    const [name, last] = found.at(-1);
    const shares = names.map(each => [each, Object.hasOwn(last.conditions, each) ? last.conditions[each].share.estimate : 0]);
    return `${start} in ${names.length} conditions.${found.length > 1 ? ` The share of ${name} goes ${extremes(shares, percent)}.` : ""}`;
  }
  const own = found.map(([name, each]) => [name, each.conditions[names[0]]]);
  const median = each => (each.median ? `, with a median of ${figure(each.median.estimate)}` : "");
  if (found.length === 1) return `${start}${median(own[0][1])}.`;
  return `${start}: ${listed(own.map(([name, each]) => `${name} holds ${estimate(each.share, percent)}${median(each)}`), "; ")}.`;
}

function markers({ scores, smallest_set, target, all_features }) {
  const best = `${scores[0].name} predicts ${target} best, with ${quality(scores[0])}.`;
  if (smallest_set) return `${best} The smallest set that does as well as all is ${smallest_set.name}.`;
  return all_features ? `${best} No set is recommended.` : best;
}

function describe({ datasets: [{ conditions, label }] }) {
  const all = Object.entries(conditions);
  const [[, first]] = all;
  const name = label ?? "the column";
  if ("share" in first) {
    return all.length > 1 ? `The share of cells with ${name} goes ${extremes(all.map(([k, each]) => [k, each.share]), percent)}.`
      : `The share of cells with ${name} is ${estimate(first, percent, first.share)}.`;
  }
  const median = first.quantiles[0.5];
  return all.length > 1 ? `The median of ${name} goes ${extremes(all.map(([k, each]) => [k, each.quantiles[0.5]]), figure)}.`
    : `The median of ${name} is ${median == null ? "hidden by censoring" : figure(median)}.`;
}

function simulation({ cells, failed_cells, summary }) {
  const readout = ([name, each]) => ("fraction" in each ? `${name} is true in ${percent(each.fraction)}`
    : `${name} has a median of ${figure(each.median)}${"fraction_reached" in each ? ` in the ${percent(each.fraction_reached)} that get there` : ""}`);
  const found = Object.entries(summary).map(readout);
  return `Of ${counted(cells, "simulated cell")}, ${failed_cells ? count(failed_cells) : "none"} failed${found.length ? `; ${listed(found, "; ")}` : ""}.`;
}

function sensitivity({ indices }) {
  const leading = Object.entries(indices).flatMap(([readout, names]) => Object.entries(names).slice(0, 1).map(([name, each]) =>
    `${name} matters most for ${readout}, with a part in ${percent(each.total)}${interval(...each.total_ci, percent)} of its variance`));
  return leading.length ? `${listed(leading, "; ")}.` : "No readout has a variance to explain.";
}

function determined(parameters, open) {
  const all = Object.keys(parameters).length;
  return open.length ? `The data leave ${open.length} of ${counted(all, "parameter")} open: ${listed(open)}.`
    : `The data determine ${all > 1 ? `all ${all} parameters` : "the parameter"}.`;
}

function goodness({ p_value, conditions }) {
  if (p_value >= LEVEL) return `The data do not differ from the fit by more than chance (p = ${figure(p_value)}).`;
  const worst = Object.entries(conditions).sort((a, b) => b[1].statistic - a[1].statistic);
  return `The fit does not describe the data (p = ${figure(p_value)}).${worst.length > 1 ? ` It is worst in ${worst[0][0]}.` : ""}`;
}

function comparison({ models }, nameOf) {
  const [best, next] = models.toSorted((a, b) => a.bic - b.bic);
  return ["By BIC, the best fit is ", nameOf(best.fit, best.name), `. The next is ${figure(next.delta_bic)} behind.`];
}

function selection({ ranking }) {
  const sizes = Object.values(ranking[0].structure).map(each => each.length);
  const [least, most] = [Math.min(...sizes), Math.max(...sizes)];
  const outcome = least === most ? `has ${counted(most, "component")}${sizes.length > 1 ? " in every condition" : ""}`
    : `has ${counted(most, "component")} in ${sizes.filter(size => size === most).length} of ${sizes.length} conditions, and fewer in the others`;
  return `The best of ${counted(ranking.length, "model")} ${outcome}.`;
}

// `sentence` also gets a function that turns the id of a job into a link. `table` is the one to show
// first, unless that is the result's main table, and `hidden` are main columns that it starts without.
const ANSWERS = {
  mixture: { sentence: mixture, table: "subpopulations", hidden: /^(assigned_share|components)$/, plots: ["fit"] },
  markers: { sentence: markers, hidden: /^(tied_with_best|tpr|fpr)$/, plots: ["roc", "errors", "ranking"] },
  describe: { sentence: describe, hidden: /^(true|observations\..*)$/ },
  simulation: { sentence: simulation, table: "readouts" },
  sensitivity: { sentence: sensitivity },
  calibration: {
    sentence: ({ n_observations, parameters, undetermined }) =>
      `The population is calibrated to ${counted(n_observations, "cell")}. ${determined(parameters, undetermined)}`,
  },
  profile: { sentence: ({ parameters }) => determined(parameters, Object.keys(parameters).filter(name => !parameters[name].identifiable)) },
  posterior: {
    sentence: ({ parameters }) =>
      `The posterior means are: ${listed(Object.entries(parameters).map(([name, each]) => `${name} ${estimate(each, figure, each.mean)}`))}.`,
  },
  goodness_of_fit: { sentence: goodness },
  comparison: { sentence: comparison },
  selection: { sentence: selection },
  prediction: {
    sentence: ({ conditions }) => `The fit predicts the components and curves of ${listed(Object.keys(conditions))}.`,
  },
  synthesis: { sentence: ({ cells }) => `${counted(cells, "cell")} were drawn from the fit.` },
  transform: { sentence: ({ cells, rows }) => `The new dataset has ${counted(cells ?? rows.used, "row")}.` },
  apply: {
    sentence: result => `${result.markers.join("+")} gave ${counted(result.rows.used, "cell")} the column ${result.column}${
      result.score ? `, with ${quality(result.score)}` : ""}.`,
  },
};

export const answerOf = kind => ANSWERS[kind] ?? { sentence: () => "The job has succeeded." };
