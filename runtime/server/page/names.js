// Names of classes, regions and photos. Those that differ only in case or spacing are one.

import { Refusal } from "./state.js";

export const tidy = (name) => name.normalize("NFC").trim().split(/\s+/).join(" ");
export const folded = (name) => tidy(name).toLowerCase();
export const stemOf = (name) => name.replace(/\.[^./]*$/, "");

export function checkedName(typed, others) {
  const name = tidy(typed);
  if (!name) throw new Refusal("A name cannot be empty.");
  if (others.some((other) => folded(other.name) === folded(name))) throw new Refusal(`The name "${name}" is taken.`);
  return name;
}

export function numberedName(noun, others) {
  let number = others.length + 1;
  while (others.some((other) => folded(other.name) === `${noun} ${number}`)) number++;
  return `${noun} ${number}`;
}

// `taken` holds folded names, and gains this one.
export function unusedName(stem, suffix, taken) {
  let name = stem + suffix;
  for (let number = 2; taken.has(folded(name)); number++) name = `${stem} (${number})${suffix}`;
  taken.add(folded(name));
  return name;
}
