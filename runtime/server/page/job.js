// The project as files and a command, which give the page's counts in a terminal.

import { assemble } from "./examples.js";
import { classWithId, NOT, project } from "./project.js";
import { regionTexts } from "./regions.js";
import { decisionsOf, namedRecord } from "./results.js";
import { blob, jsonBlob } from "./server.js";
import { settings } from "./state.js";
import { load } from "./storage.js";
import { zip } from "./zip.js";

const FORMAT_VERSION = 1;

const nameOf = (classId) => (classId === NOT ? NOT : (classWithId(classId)?.name ?? classId));
const pathOf = (photo) => `photos/${photo.name}`;
const quoted = (word) => (/^[\w.,/=+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export const exemplarFile = () => blob(assemble(nameOf));

function correctionsOf(photo) {
  if (photo.checked) return { checked: namedRecord(photo).objects };
  return {
    decisions: decisionsOf(photo).map(({ x, y, classId, reach }) => ({
      x,
      y,
      name: classId && nameOf(classId),
      reach,
    })),
  };
}

// The option that names each file, and what the file holds for a photo.
function perPhotoFiles() {
  const isCorrected = (photo) => settings.findsObjects && (photo.checked || photo.decisions.length);
  return [
    ...(project.photos.some((photo) => photo.regions.length)
      ? [["regions", (photo) => regionTexts(photo, "name")]]
      : []),
    ...(project.photos.some(isCorrected) ? [["corrections", correctionsOf]] : []),
  ];
}

export function command() {
  const files = ["exemplars", ...perPhotoFiles().map(([name]) => name)].map((name) => `--${name} ${name}.json`);
  return ["ssd-deploy count photos", ...files, ...settings.options.map(quoted), "--csv counts.csv"].join(" ");
}

export async function jobArchive() {
  const { photos } = project;
  const files = perPhotoFiles().map(([name, entryOf]) => {
    const images = Object.fromEntries(photos.map((photo) => [pathOf(photo), entryOf(photo)]));
    return [`${name}.json`, jsonBlob({ format: FORMAT_VERSION, images })];
  });
  files.push(["exemplars.json", await exemplarFile()]);
  for (const photo of photos) files.push([pathOf(photo), await load("files", photo.id)]);
  return zip(files);
}
