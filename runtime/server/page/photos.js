// Adding, removing and checking photos, and the order in which they are gone through.

import { failureOf, finishedReview } from "./counting.js";
import { cutExamples, openExemplarFile } from "./examples.js";
import { folded, stemOf, unusedName } from "./names.js";
import { currentPhoto, edit, editPhoto, emptyProject, goTo, photoWithId, project, without } from "./project.js";
import { isCurrent, keepResult, resultOf } from "./results.js";
import { blob, request } from "./server.js";
import { newId, Refusal, settings, tell, ui } from "./state.js";
import { save } from "./storage.js";

const inNaturalOrder = new Intl.Collator(undefined, { numeric: true }).compare;

async function storedPhoto(file, name) {
  const id = newId();
  // A copy, since a browser may store only a link to a file, which breaks when that moves.
  await save("files", id, new Blob([await file.arrayBuffer()]));
  return { id, name, origin: originOf(file, name), decisions: [], regions: [], checked: null };
}

const originOf = (file, name) => [name, file.size, file.lastModified].join();

function isPhoto({ file, name }) {
  const isHidden = name.split("/").some((part) => part.startsWith(".") || part === "__MACOSX");
  const hasSuffix = settings.suffixes.some((suffix) => name.toLowerCase().endsWith(suffix));
  return !isHidden && !name.endsWith(settings.overlayEnding) && (hasSuffix || file.type.startsWith("image/"));
}

// `entries` are {file, name}. A lone JSON file is taken for exemplars.
export async function addFiles(entries) {
  if (entries.length === 1 && entries[0].name.toLowerCase().endsWith(".json")) return openExemplarFile(entries[0].file);
  const known = new Set(project.photos.map((photo) => photo.origin));
  const fresh = entries.filter((entry) => isPhoto(entry) && !known.has(originOf(entry.file, entry.name)));
  if (!fresh.length) throw new Refusal("There is no new photo among these files.");
  navigator.storage?.persist?.();
  const added = [];
  try {
    for (const { file, name } of fresh.sort((one, other) => inNaturalOrder(one.name, other.name))) {
      if (fresh.length > 1) tell(`Adding photo ${added.length + 1} of ${fresh.length}.`);
      added.push(await storedPhoto(file, name));
    }
  } finally {
    if (added.length) join(added);
  }
  const passed = entries.length - fresh.length;
  if (passed) tell(`Added ${fresh.length}. Passed over ${passed}: not photos, or already here.`);
}

// The coins and their examples say nothing of the user's own photos, so those start a new project.
function join(added) {
  const base = project.photos.some((photo) => photo.isSample) ? emptyProject() : project;
  const taken = new Set(base.photos.map((photo) => folded(photo.name)));
  const named = added.map((photo) => {
    const stem = stemOf(photo.name);
    return { ...photo, name: unusedName(stem, photo.name.slice(stem.length), taken) };
  });
  edit({ ...base, photos: [...base.photos, ...named] });
  goTo({ photoId: named[0].id, tool: base.examples.length ? ui.tool : "example" });
}

export async function openSample() {
  const sample = emptyProject();
  const photo = { ...(await storedPhoto(await blob(request("coins.png")), "coins.png")), isSample: true };
  const examples = await cutExamples(photo, sample.classes[0].id, settings.exampleBoxes);
  if (!project.photos.length) edit({ ...sample, examples, photos: [photo] });
}

export function removePhoto() {
  const [photo, following] = [currentPhoto(), neighbour(1)];
  edit(photo.isSample ? emptyProject() : { photos: without(project.photos, photo.id) });
  goTo({ photoId: following.id });
}

// Failed, then the most doubtful, then not yet counted, then checked.
export function orderedPhotos() {
  const urgency = (photo) =>
    photo.checked ? -2 : failureOf(photo) ? Number.MAX_VALUE : (resultOf(photo)?.worry ?? -1);
  const ranked = project.photos.map((photo) => ({ photo, urgency: urgency(photo) }));
  return ranked.sort((one, other) => other.urgency - one.urgency).map(({ photo }) => photo);
}

function neighbour(step) {
  const photos = orderedPhotos();
  return photos.at((photos.indexOf(currentPhoto()) + step) % photos.length);
}

export function goBy(step) {
  if (project.photos.length) goTo({ photoId: neighbour(step).id });
}

export async function toggleChecked() {
  const id = ui.photoId;
  if (!id) return;
  if (photoWithId(id).checked) return editPhoto(id, { checked: null });
  await finishedReview(id);
  const photo = photoWithId(id);
  if (!photo || photo.checked) return;
  if (!isCurrent(photo)) throw new Refusal("This photo's count is not finished, so it cannot be checked yet.");
  const checked = newId();
  keepResult(checked, resultOf(photo));
  editPhoto(id, { checked });
  const following = orderedPhotos().find((other) => !other.checked);
  if (following && ui.photoId === id) goTo({ photoId: following.id });
}
