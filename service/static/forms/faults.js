// Puts the service's refusals at the control that they are about, in the form's own words.

import { fieldAt } from "./schema.js";
import { wordsFor } from "./words.js";

// Quoted text is the user's own. Any other name with a dot or an underscore may be a field,
// and so is the word in "with where".
const NAMES = /(?<!\w)'[^']*'|`?\b([a-z]\w*(?:[._]\w+)+|(?<=with )where)\b`?/g;

function labelAt(schema, path) {
  const field = fieldAt(schema, path.split("."));
  return field && wordsFor(field.owner, field.name).label;
}

// Replaces the names of fields in a message by their labels. `within` is the path of an object whose
// own fields the message may name.
export function inWords(schema, message, within = "") {
  const [, path, rest] = message.match(/^([a-z][\w.]*): (.*)$/s) ?? [];
  if (path && labelAt(schema, path)) return `${labelAt(schema, path)}: ${inWords(schema, rest, path)}`;
  return message.replace(NAMES, (text, name) => {
    const label = name && (labelAt(schema, name) ?? (within && labelAt(schema, `${within}.${name}`)));
    return label ? `“${label}”` : text;
  });
}

// Returns messages by the path of their control, and under "" those that have none.
export function placed(schema, detail, paths) {
  const faults = new Map();
  const deepestFirst = paths.toSorted((a, b) => b.length - a.length);
  for (const sentence of detail.split(/(?<=[.?]) (?=[a-z][\w.]*: )/)) {
    const own = deepestFirst.find(path => sentence.startsWith(`${path}: `));
    const named = [...sentence.matchAll(NAMES), ...sentence.matchAll(/\bgive (\w+)/gi)].flatMap(([, name]) => name ?? []);
    const around = deepestFirst.find(path => [sentence, ...named].some(text => `${text}.`.startsWith(`${path}.`)));
    const path = own ?? around ?? "";
    const message = inWords(schema, own ? sentence.slice(own.length + 2) : sentence.replace(/^(request|query): /, ""), own);
    faults.set(path, `${faults.get(path) ?? ""} ${message[0].toUpperCase()}${message.slice(1)}`.trim());
  }
  return faults;
}
