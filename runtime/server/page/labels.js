// The checked photos and their objects as a COCO data set, laid out as CVAT exports one.

import { stemOf, unusedName } from "./names.js";
import { project } from "./project.js";
import { regionTexts } from "./regions.js";
import { resultOf } from "./results.js";
import { blob, jsonBlob, postForm } from "./server.js";
import { load } from "./storage.js";
import { zip } from "./zip.js";

const FORMAT_VERSION = "1";
const DESCRIPTION = "Model-labelled by ssd-deploy, then corrected and checked on its page";
const READ_ANYWHERE = /\.jpe?g$/i; // other formats may be deep or transparent, which tools show in different ways

async function imageOf(photo) {
  const [image, regions] = [await load("files", photo.id), regionTexts(photo, "id")];
  if (!regions && READ_ANYWHERE.test(photo.name)) return [image, ".jpg"];
  return [await blob(postForm("page/png", { image, ...(regions && { regions: JSON.stringify(regions) }) })), ".png"];
}

function annotationOf({ class: classId, box: [left, top, right, bottom] }) {
  const [width, height] = [right - left, bottom - top].map((side) => Math.round(10 * side) / 10);
  const category = project.classes.findIndex((kind) => kind.id === classId) + 1;
  return {
    category_id: category,
    bbox: [left, top, width, height],
    area: width * height,
    segmentation: [],
    iscrowd: 0,
  };
}

export async function labelArchive() {
  const [files, images, annotations, stems] = [[], [], [], new Set()];
  for (const photo of project.photos.filter(({ checked }) => checked)) {
    const { width, height, objects } = resultOf(photo).record;
    const [content, suffix] = await imageOf(photo);
    // Tools tell images apart by their stems, and would take a folder named "test" for a split.
    const name = unusedName(stemOf(photo.name).replaceAll(/[/\\]/g, "_"), "", stems) + suffix;
    files.push([`images/default/${name}`, content]);
    images.push({ id: images.length + 1, file_name: name, width, height, license: 0 });
    for (const entry of objects) {
      annotations.push({ id: annotations.length + 1, image_id: images.length, ...annotationOf(entry) });
    }
  }
  const categories = project.classes.map(({ name }, index) => ({ id: index + 1, name, supercategory: "" }));
  const about = {
    info: { description: DESCRIPTION, version: FORMAT_VERSION },
    licenses: [{ id: 0, name: "", url: "" }],
  };
  return zip([
    ["annotations/instances_default.json", jsonBlob({ ...about, categories, images, annotations })],
    ...files,
  ]);
}
