// What forms call the fields of the API, and what they offer for them. A field that is not listed
// still gets a control, under its own name.

// By `Object.field`, or by the field's name in any object. An entry is a label, or has:
//   label, hint   its words; the hint replaces the schema's description
//   pick          what it chooses from (see choices.js), and `of`, the field whose labels those are
//   keys, key     what the names of a dictionary choose from, and their label
//   free          names that are not offered may be typed too
//   item          what one entry of a list or dictionary is called
//   none          what leaving it empty means
//   forms, start  by JSON type: what each form of a union is called, and the value it starts with
//   whole         its short form, a bare text, is not offered
//   several       it takes one value or a list of them
//   details       the label of the box that opens an object's other fields beside its `column`
//   values        labels of its fixed values
const FIELDS = {
  dataset: { label: "Dataset", pick: "dataset", hint: "" },
  datasets: { label: "Datasets", pick: "dataset" },
  model: { label: "Model", pick: "model", hint: "" },
  fit: { label: "Fit", pick: "fit", hint: "" },
  fits: { label: "Fits", pick: "fit" },
  where: {
    label: "Which cells", hint: "", none: "all", keys: "column", key: "Column", item: "column",
    forms: { object: "by their values", string: "by a formula", array: "some labels", scalar: "one value" },
  },
  "where.": { forms: { object: "a range", array: "some labels", scalar: "one value" } },
  min: "Lowest", max: "Highest", cv: "CV", sd: "SD", rho: "Correlation", C: "Cost C", svm: "Classifier (SVM)",
  ess: "Effective samples", rtol: "Relative tolerance", atol: "Absolute tolerance", draws: "Bootstrap datasets",

  observe: { label: "Measured values", whole: true, several: true, item: "column", hint: "" },
  "DescribeRequest.observe": { label: "Measured values", whole: true, several: true, item: "column of another dataset" },
  "Observe.value": { label: "Column", pick: "measurement" },
  "Observe.event": {
    label: "Event column", pick: "event", details: "It holds labels of fates",
    hint: "Was it seen, or censored?",
  },
  "Observe.lower": { label: "Column of lower bounds", pick: "measurement", hint: "With upper bounds, in place of one column." },
  "Observe.upper": { label: "Column of upper bounds", pick: "measurement" },
  "Observe.interval": { label: "Rounding, or time between frames", none: "automatic", hint: "0 says that the values are exact." },
  "Observe.count": { label: "Column of counts", pick: "column" },
  "Observe.limits": { label: "Detection limits", hint: "Values at or beyond these are censored." },
  "Observe.truncation": { label: "Truncation", hint: "Cells outside this window never entered the data." },
  "Observe.censored": { label: "Words for censored values", key: "Word", item: "word", hint: "Each with its bound, such as >40." },
  "Observe.scale": { label: "Scale", none: "as measured", hint: "" },
  "Limits.lower": "Lower detection limit",
  "Limits.upper": "Upper detection limit",
  "Truncation.lower": { label: "Lower end", pick: "column" },
  "Truncation.upper": { label: "Upper end", pick: "column" },
  "Fates.observed": { label: "The event", pick: "label", of: "column", hint: "" },
  "Fates.competing": { label: "Other fates", pick: "label", of: "column", hint: "These rule the event out." },
  "Fates.censored": { label: "Lost or still waiting", pick: "label", of: "column", hint: "" },
  condition: { label: "Condition", pick: "column", several: true, item: "condition column", hint: "" },
  "Fitted.condition": "Condition",
  replicate: { label: "Replicate column", pick: "column", details: "Replicates differ in scale or offset" },
  by: { label: "Separately for each", pick: "column" },
  components: {
    label: "Components", item: "component", values: { auto: "automatic" },
    forms: { integer: "a given number", array: "each on its own, such as one that never responds" },
    start: { integer: 2, array: [{ name: "responding" }, { name: "not_responding", family: "never" }] },
  },
  "Component.family": { label: "Family", hint: "", none: "as above" },
  max_components: { label: "Most components", hint: "" },
  shared: "Shared by all conditions",
  structure: { label: "Components by condition", key: "Condition", item: "condition" },
  censoring: "Model of the censoring",
  ode: "Fields from an ODE model",
  outliers: { label: "Outliers", values: { set_aside: "set aside" } },
  parameters: { label: "Bounds and priors", item: "parameter" },
  "ProfileRequest.parameters": { label: "Parameters", pick: "parameter", hint: "With none ticked, all are profiled." },
  criterion: { label: "Criterion", values: { aic: "AIC", bic: "BIC", lrt: "likelihood-ratio tests" } },
  "PredictionRequest.at": { label: "Conditions to predict", item: "condition" },
  "PredictionRequest.at.": { key: "Column", item: "column" },
  bayes_factors: "Bayes factors",

  target: { label: "Predict", pick: "column" },
  positive: { label: "Label to detect", pick: "label", of: "target", none: "automatic" },
  features: { label: "Candidate markers", pick: "column" },
  categorical: { label: "Numbers that are labels", pick: "column", hint: "" },
  sets: { label: "Only these sets", pick: "column", item: "set" },
  max_size: "Largest set",
  groups: { label: "Keep together", pick: "column", none: "automatic", forms: { string: "rows that share a value" }, values: { false: "nothing" } },
  tune: { label: "Tuning", forms: { object: "over given values" } },
  predictor: { label: "Scored markers", pick: "markers", hint: "" },
  "ApplyRequest.markers": { label: "Set of markers", hint: "A set that was scored; by default the best." },

  "SimulationRequest.cells": "Number of cells",
  cells_from: { label: "Cells from a dataset", pick: "dataset", hint: "In place of a number: each row is a cell." },
  population: { label: "Calibrated population", pick: "calibration" },
  t_end: { label: "End time", hint: "In the model's unit of time." },
  vary: { label: "What differs between cells", keys: "symbol", item: "varied name" },
  vary_all: { label: "Vary everything alike", hint: "" },
  "VaryAll.parameters": "All rate constants",
  "VaryAll.species": "All initial amounts",
  set: { label: "Fixed values", keys: "symbol", item: "value" },
  "Part.set": { label: "New columns", item: "column" },
  "Condition.scale": { label: "Factors", keys: "symbol", item: "factor" },
  estimate: { label: "Constants to estimate", pick: "symbol", hint: "All cells share these." },
  between: { label: "Between", pick: "symbol" },
  correlations: { label: "Correlations", item: "correlation" },
  subpopulations: { label: "Subpopulations", item: "subpopulation" },
  conditions: { label: "Conditions", item: "condition", pick: "dataset", forms: { object: "listed here", string: "rows of a dataset" } },
  interventions: { label: "Interventions", item: "intervention" },
  "Intervention.at": "At time",
  steady_state: { label: "Start at steady state", forms: { object: "yes, with other values at rest" } },
  readouts: { label: "What to read from each cell", item: "readout" },
  type: {
    label: "Kind",
    values: {
      reaches: "whether it reaches a threshold", time_to: "time to a threshold", count: "number of crossings",
      at: "value at a time", final: "last value", max: "highest value", min: "lowest value", time_of_max: "time of the peak",
    },
  },
  of: { label: "Quantity", pick: "quantity", hint: "A name, or a formula of names." },
  "Trajectories.of": { label: "Quantities", pick: "species", forms: { array: "species", object: "named formulas" }, item: "formula" },
  trajectories: "Time courses",
  "Trajectories.cells": { label: "Cells to record", forms: { integer: "the first few", array: "by number" } },
  method: { label: "Method", values: { ode: "deterministic (ODE)", ssa: "each reaction event (SSA)", cle: "Langevin noise (CLE)" } },
  "SensitivityRequest.width": { label: "Width of the intervals", hint: "As a share of the variance." },
  data: { label: "Measured cells", item: "dataset" },
  measures: { label: "Measures", keys: "column", key: "Column or name", item: "measure", whole: true, free: true },
  "Measure.observe": { label: "Column and censoring", whole: true },
  "Measure.threshold": { label: "Threshold", hint: "Give it if the column is the time at which the quantity first gets here." },
  cell: { label: "Column that names the cell", pick: "column", several: true, item: "naming column", hint: "" },
  "Measured.time": { label: "Time", pick: "column", hint: "A column or a number, in the model's unit." },
  "PerCell.time": { label: "Time column", pick: "column" },
  "Ode.time": { label: "Time", pick: "column" },

  stack: { label: "Stack several datasets", item: "dataset", hint: "" },
  recode: { label: "Replace labels", keys: "column", key: "Column", item: "column" },
  "recode.": { key: "Label", item: "label" },
  join: "Add columns from another dataset",
  "Join.on": { label: "Matching columns", pick: "column" },
  derive: { label: "New columns", item: "formula", hint: "Such as log10(gfp). Put backticks around an odd name: `FL1-H`." },
  gates: { label: "Polygon gates", item: "gate", hint: "It is easier to draw one under Two channels." },
  x: { label: "Across", pick: "column" },
  y: { label: "Up", pick: "column" },
  vertices: { label: "Corners", item: "corner" },
  per_cell: { label: "Sum up tracks, one row for each cell", hint: "" },

  decimal: { label: "Decimal mark", none: "automatic", hint: "" },
  sheet: { label: "Sheet", pick: "quoted" },
  header_line: { label: "Header line", none: "automatic" },
  compensate: { label: "Compensate", none: "automatic" },
  spillover: { label: "Own spillover matrix", pick: "dataset" },
  plate_map: { label: "Plate map", pick: "dataset" },
  names_to: { label: "Wide sheet: names go to", hint: "A new column such as strain, if each strain has a column." },
  values_to: { label: "Wide sheet: values go to", hint: "A new column such as minutes." },
  keep: "Wide sheet: columns to keep",
};

// The fields that an object shows first; its others are folded. An object that is not listed shows
// all its fields if they are few, and else the required ones.
const FIRST = {
  MixtureRequest: ["dataset", "observe", "condition", "family", "components"],
  Observe: ["value", "event"],
  Component: ["name", "family"],
  MarkersRequest: ["dataset", "target", "features", "max_size"],
  ApplyRequest: ["predictor", "dataset"],
  DescribeRequest: ["datasets", "observe", "condition"],
  TransformRequest: ["dataset", "derive", "per_cell", "join"],
  SimulationRequest: ["model", "cells", "t_end", "vary", "vary_all", "readouts"],
  SensitivityRequest: ["model", "t_end", "vary", "vary_all", "readouts"],
  CalibrationRequest: ["model", "vary", "estimate", "data"],
  Measured: ["dataset", "time", "cell", "measures"],
  Measure: ["of", "threshold", "noise"],
  OverRun: ["type", "of"],
  Rhythm: ["type", "of", "threshold"],
  Varied: ["distribution"],
  LogNormal: ["distribution", "cv", "median"],
  Normal: ["distribution", "mean", "sd"],
  Gamma: ["distribution", "mean", "cv"],
  ComparisonRequest: ["fits"],
  ReadOptions: ["sheet", "decimal", "compensate", "plate_map", "names_to", "values_to"],
};
const FEW = 4;

export const capitalised = name => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

// `entries` holds the words for the values of a dictionary, where they differ from its own.
export function wordsFor(owner, name) {
  const key = [`${owner.title}.${name}`, name].find(each => Object.hasOwn(FIELDS, each));
  const entry = FIELDS[key] ?? capitalised(name);
  return { ...(typeof entry === "string" ? { label: entry } : entry), entries: FIELDS[`${key}.`] };
}

// Returns the names of an object's fields in two lists: those shown first, and those folded.
export function arranged(form, names, given) {
  const usual = FIRST[form.title] ?? (names.filter(name => name !== "seed").length > FEW ? [] : names);
  const first = [...new Set([...usual, ...(form.required ?? []), ...given])].filter(name => names.includes(name) && name !== "seed");
  const others = names.filter(name => !first.includes(name));
  return [first, others.toSorted((a, b) => (a === "seed") - (b === "seed"))];
}
