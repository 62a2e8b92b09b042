// The project: all that a person has given and decided. It is never changed in place, so undo is keeping the old one.
//
// classes:  {id, name, colour}
// examples: {id, classId, source, box, thumbnail}; `source` is its photo's id, or stands for an exemplar file
// lessons:  {id, classId, source}: corrections that the other photos follow
// photos:   {id, name, isSample, decisions, regions, checked}; `checked` is the id of the result that was approved

import { changed, newId, settings, setUi, ui } from "./state.js";
import { keepOnly, load, saveOrTell } from "./storage.js";

export const NOT = ""; // the id of the class of what must not count
const MOST_UNDONE = 200;
const COLOURS = ["#00c8ff", "#ffd60a", "#ff5ac8", "#3ddc68", "#ff8a1f", "#b08cff", "#ff4040", "#ffffff"];
const GOLDEN_ANGLE = 137.5;

export let project;
let past = []; // {project, photoId}, the latest last
let future = [];

export function newClass(name, others) {
  const colourAt = (index) => COLOURS[index] ?? `hsl(${(index * GOLDEN_ANGLE) % 360} 90% ${index % 2 ? 60 : 78}%)`;
  let index = 0;
  while (others.some((other) => other.colour === colourAt(index))) index++;
  return { id: newId(), name, colour: colourAt(index) };
}

export const emptyProject = () => ({
  classes: [newClass(settings.unnamed, [])],
  examples: [],
  lessons: [],
  photos: [],
});

export async function loadProject() {
  ({ project, past, future } = (await load("project", "project")) ?? { project: emptyProject(), past, future });
  Object.assign(ui, await load("project", "place"));
  keepPlaceValid();
  await dropUnusedFiles();
}

function dropUnusedFiles() {
  const versions = [project, ...[...past, ...future].map((step) => step.project)];
  const items = versions.flatMap(({ examples, lessons, photos }) => [...examples, ...lessons, ...photos]);
  return keepOnly(new Set(items.flatMap((item) => [item.id, item.checked])));
}

export const photoWithId = (id) => project.photos.find((photo) => photo.id === id);
export const currentPhoto = () => photoWithId(ui.photoId);
export const classWithId = (id) => project.classes.find((kind) => kind.id === id);
export const hasExamples = (classId) => project.examples.some((example) => example.classId === classId);
export const canCount = () => project.classes.some((kind) => hasExamples(kind.id));
export const canUndo = () => past.length > 0;
export const canRedo = () => future.length > 0;

export function goTo(place) {
  setUi({ corners: [], notice: null, ...place });
  keepPlaceValid();
  const { photoId, classId, tool, shape } = ui;
  saveOrTell("project", "place", { photoId, classId, tool, shape });
}

function keepPlaceValid() {
  if (!currentPhoto()) ui.photoId = project.photos[0]?.id ?? null;
  if (ui.classId !== NOT && !classWithId(ui.classId)) ui.classId = project.classes[0].id;
}

function become(next) {
  project = next;
  keepPlaceValid();
  saveOrTell("project", "project", { project, past, future });
  changed();
}

export function edit(changes) {
  past = [...past, { project, photoId: ui.photoId }].slice(-MOST_UNDONE);
  future = [];
  become({ ...project, ...changes });
}

export const withChanged = (items, id, changes) =>
  items.map((item) => (item.id === id ? { ...item, ...changes } : item));
export const without = (items, id) => items.filter((item) => item.id !== id);
export const editPhoto = (id, changes) => edit({ photos: withChanged(project.photos, id, changes) });

// Shows the photo on which the step was taken, or the user would not see what it changes.
function step(from, to) {
  const taken = from.pop();
  if (!taken) return;
  to.push({ project, photoId: taken.photoId });
  become(taken.project);
  goTo({ photoId: taken.photoId });
}

export const undo = () => step(past, future);
export const redo = () => step(future, past);

export function eraseHistory() {
  [past, future] = [[], []];
  become(project);
  return dropUnusedFiles();
}
