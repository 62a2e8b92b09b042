// Each photo's latest result, and whether it still answers to the project.
//
// A result is {key, countKey, countId, decided, worry, record}. `countKey` stands for the examples that it was counted
// with, and `key` for those, its corrections and its regions. `record` is the server's JSON, with classes by id.

import { canCount, classWithId, hasExamples, project } from "./project.js";
import { changed, settings } from "./state.js";
import { keysOn, load, saveOrTell } from "./storage.js";

const results = new Map();
const countKeys = new WeakMap();

export async function loadResults() {
  await Promise.all((await keysOn("results")).map(async (id) => results.set(id, await load("results", id))));
}

export function keepResult(id, result) {
  results.set(id, result);
  saveOrTell("results", id, result);
  changed();
}

export const resultOf = (photo) => (photo.checked || canCount() ? results.get(photo.checked ?? photo.id) : undefined);

export function countKey() {
  if (!countKeys.has(project)) {
    countKeys.set(project, [settings.model, [...project.examples, ...project.lessons].map(({ id }) => id)].join());
  }
  return countKeys.get(project);
}

// A class that has lost its examples is not counted, and its corrections wait for new ones.
export const decisionsOf = (photo) => photo.decisions.filter(({ classId }) => classId === null || hasExamples(classId));

export const keyOf = (photo) => [countKey(), ...[...photo.decisions, ...photo.regions].map(({ id }) => id)].join();

export const isCurrent = (photo) => Boolean(photo.checked) || resultOf(photo)?.key === keyOf(photo);

export function rangeText({ range }) {
  return range && range[0] !== range[1] ? `${range[0]} to ${range[1]}` : "";
}

export const countText = ({ count }) => String(Math.round(count * 10) / 10);

// The record as people and programs read it: with names for ids, and with no doubt left once it is checked.
export function namedRecord(photo) {
  const { record } = resultOf(photo);
  const nameOf = (id) => classWithId(id)?.name ?? id;
  const settled = (part) => (photo.checked && part.range ? { ...part, range: [part.count, part.count] } : part);
  const named = (entry) => ({ ...entry, class: nameOf(entry.class) });
  const pointsOf = (entries) => entries.map(({ x, y }) => [x, y]);
  const byClass = (parts, change) => {
    const known = Object.entries(parts).filter(([id]) => classWithId(id));
    return Object.fromEntries(known.map(([id, part]) => [nameOf(id), change(part, id)]));
  };
  const withPoints = (part, id) => ({
    ...settled(part),
    points: pointsOf(record.objects.filter((o) => o.class === id)),
  });
  const regions = photo.regions.map(({ id, name }) => {
    return [name, { ...settled(record.regions[id]), classes: byClass(record.regions[id].classes, (count) => count) }];
  });
  return {
    image: photo.name,
    ...settled(record),
    check: photo.checked ? [] : record.check,
    points: pointsOf(record.objects),
    objects: record.objects.map(named),
    left_out: record.left_out.map(named),
    classes: byClass(record.classes, withPoints),
    regions: Object.fromEntries(regions),
  };
}
