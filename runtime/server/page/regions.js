// Regions: {id, name, shape, corners}. A circle's corners are its centre and a point on it.

import { checkedName, numberedName } from "./names.js";
import { edit, editPhoto, project, withChanged, without } from "./project.js";
import { newId, Refusal } from "./state.js";

export function boxAround(corners) {
  const [xs, ys] = [corners.map(({ x }) => x), corners.map(({ y }) => y)];
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

export const radiusOf = ([centre, rim]) => Math.hypot(rim.x - centre.x, rim.y - centre.y);

function textOf({ shape, corners }) {
  if (shape === "circle") return `circle:${corners[0].x},${corners[0].y},${radiusOf(corners)}`;
  return shape === "box" ? boxAround(corners).join() : corners.map(({ x, y }) => `${x},${y}`).join(" ");
}

// As the server and the command take them, under their "id" or their "name". Null is the whole photo.
export function regionTexts({ regions }, key) {
  return regions.length ? Object.fromEntries(regions.map((region) => [region[key], textOf(region)])) : null;
}

export function pathOf(shape, corners) {
  const path = new Path2D();
  if (shape === "circle") {
    path.arc(corners[0].x, corners[0].y, radiusOf(corners), 0, 2 * Math.PI);
  } else if (shape === "box") {
    const [left, top, right, bottom] = boxAround(corners);
    path.rect(left, top, right - left, bottom - top);
  } else {
    for (const { x, y } of corners) path.lineTo(x, y);
    path.closePath();
  }
  return path;
}

export function isInRegions({ regions }, { x, y }) {
  const context = document.createElement("canvas").getContext("2d");
  const holdsIt = ({ shape, corners }) => context.isPointInPath(pathOf(shape, corners), x, y, "evenodd");
  return !regions.length || regions.some(holdsIt);
}

export function refuseIfChecked(photo) {
  if (photo.checked) throw new Refusal("This photo is checked, so nothing changes it. Uncheck it first.");
}

export function addRegion(photo, shape, corners) {
  const region = { id: newId(), name: numberedName("region", photo.regions), shape, corners };
  editPhoto(photo.id, { regions: [...photo.regions, region] });
}

export function renameRegion(photo, id, typed) {
  const name = checkedName(typed, without(photo.regions, id));
  editPhoto(photo.id, { regions: withChanged(photo.regions, id, { name }) });
}

export function removeRegion(photo, id) {
  refuseIfChecked(photo);
  editPhoto(photo.id, { regions: without(photo.regions, id) });
}

export function shareRegions({ regions }) {
  edit({ photos: project.photos.map((photo) => (photo.checked ? photo : { ...photo, regions })) });
}
