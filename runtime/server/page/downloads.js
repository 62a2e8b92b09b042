// The download buttons.

import { $, element, setText } from "./dom.js";
import { drawLabel, drawMarks, drawRegions } from "./drawing.js";
import { command, exemplarFile, jobArchive } from "./job.js";
import { labelArchive } from "./labels.js";
import { marksOf } from "./marks.js";
import { stemOf } from "./names.js";
import { canCount, currentPhoto, project } from "./project.js";
import { countText, isCurrent, namedRecord, rangeText } from "./results.js";
import { jsonBlob } from "./server.js";
import { shownPicture } from "./stage.js";
import { attempt, onChange, setUi, tell } from "./state.js";
import { countTable, objectTable } from "./tables.js";

const PICTURE_UNITS = 1000; // along its longer side; marks and text are sized as on a screen that shows as many
const KEPT_MILLISECONDS = 60_000;

const hasPhotos = () => project.photos.length > 0;
const hasResult = () => Boolean(shownPicture()) && isCurrent(currentPhoto());
const ownName = (ending) => stemOf(currentPhoto().name.split("/").at(-1)) + ending;

const DOWNLOADS = {
  "save-table": { name: () => "counts.csv", make: countTable, isReady: hasPhotos },
  "save-objects": { name: () => "objects.csv", make: objectTable, isReady: hasPhotos },
  "save-picture": { name: () => ownName(".overlay.jpg"), make: markedPicture, isReady: hasResult },
  "save-result": {
    name: () => ownName(".json"),
    make: () => jsonBlob(namedRecord(currentPhoto())),
    isReady: hasResult,
  },
  "save-exemplars": { name: () => "exemplars.json", make: exemplarFile, isReady: canCount },
  "save-labels": { name: () => "labels.zip", make: labelArchive, isReady: () => project.photos.some((p) => p.checked) },
  "save-job": { name: () => "job.zip", make: jobArchive, isReady: () => hasPhotos() && canCount() },
};

export function startDownloads() {
  for (const [id, download] of Object.entries(DOWNLOADS)) $(id).onclick = () => attempt(() => save(download));
  $("copy").onclick = () => attempt(copyCommand);
  onChange(() => {
    for (const [id, { isReady }] of Object.entries(DOWNLOADS)) $(id).disabled = !isReady();
    setText($("command"), command());
  });
}

async function save({ name, make }) {
  const download = name();
  tell(`Preparing ${download}.`);
  const href = URL.createObjectURL(await make());
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MILLISECONDS);
  setUi({ notice: null });
}

async function copyCommand() {
  getSelection().selectAllChildren($("command"));
  // There is no clipboard on plain HTTP from another machine.
  await navigator.clipboard?.writeText(command());
  tell(navigator.clipboard ? "Copied." : "The command is selected. Copy it from the menu.");
}

function markedPicture() {
  const [photo, { bitmap, width, height }] = [currentPhoto(), shownPicture()];
  const scale = PICTURE_UNITS / Math.max(width, height);
  const density = Math.max(1, bitmap.width / (width * scale));
  const view = { x: width / 2, y: height / 2, scale, width: width * scale, height: height * scale };
  const canvas = element("canvas", {
    width: Math.ceil(view.width * density),
    height: Math.ceil(view.height * density),
  });
  const context = canvas.getContext("2d");
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  drawMarks(context, marksOf(photo), view, density);
  context.scale(density, density);
  const record = namedRecord(photo);
  drawRegions(context, photo.regions, view, ({ name }) => `${name}: ${countText(record.regions[name])}`);
  for (const [row, { name, colour }] of project.classes.filter((kind) => record.classes[kind.name]).entries()) {
    const [count, range] = [countText(record.classes[name]), rangeText(record.classes[name])];
    drawLabel(context, `${name}: ${count}${range && ` (${range})`}`, { x: 0, y: 22 * row }, colour);
  }
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.9));
}
