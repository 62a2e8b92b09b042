// What each tool does with a point or a shape, whether from a mouse, a finger or the keyboard.

import { addExample } from "./examples.js";
import { decide, distance, markAt } from "./marks.js";
import { currentPhoto, NOT } from "./project.js";
import { addRegion, boxAround, isInRegions, refuseIfChecked } from "./regions.js";
import { resultOf } from "./results.js";
import { shownPicture } from "./stage.js";
import { Refusal, settings, setUi, ui } from "./state.js";
import { onPhoto, view } from "./view.js";

// In screen pixels. Anything smaller is a click that slipped.
const LEAST_LENGTH = 14;
const LEAST_WIDTH = 4;

export const draws = () => ui.tool === "example" || ui.tool === "region";
export const drawsPolygon = () => ui.tool === "region" && ui.shape === "polygon";

function photoAtHand() {
  if (!shownPicture()) throw new Refusal("The photo has not loaded yet, so nothing was changed.");
  if (ui.tool !== "example") refuseIfChecked(currentPhoto());
  return currentPhoto();
}

// `slack` is how far the pointer may have missed, in screen pixels.
export function usePoint(point, slack) {
  const photo = photoAtHand();
  return draws() ? addCorner(onPhoto(point), slack / view.scale) : correct(photo, point, slack / view.scale);
}

function addCorner(corner, slack) {
  const { corners } = ui;
  if (!drawsPolygon()) return corners.length ? useShape([corners[0], corner]) : setUi({ corners: [corner] });
  const closes = corners.length > 2 && [corners[0], corners.at(-1)].some((end) => distance(end, corner) <= slack);
  return closes ? useShape(corners) : setUi({ corners: [...corners, corner] });
}

export function useShape(corners) {
  setUi({ corners: [] });
  const photo = photoAtHand();
  const box = boxAround(corners);
  const sides = [box[2] - box[0], box[3] - box[1]].map((side) => side * view.scale);
  const isCircle = ui.tool === "region" && ui.shape === "circle";
  if (Math.max(...sides) < LEAST_LENGTH || (!isCircle && Math.min(...sides) < LEAST_WIDTH)) {
    throw new Refusal("That is too small to be meant. Draw from corner to corner, and zoom in for small objects.");
  }
  return ui.tool === "region"
    ? addRegion(photo, ui.shape, corners)
    : addExample(photo, ui.classId, box.map(Math.round));
}

function correct(photo, point, slack) {
  if (!settings.findsObjects)
    throw new Refusal("Corrections need whole objects, which --raw and this model do not give.");
  if (!resultOf(photo)) throw new Refusal("This photo has no count to correct yet.");
  const mark = markAt(photo, point, slack);
  const isCounted = mark && mark.look !== "left out";
  if (isCounted && (ui.tool === "fix" || ui.classId === NOT)) return decide(photo, mark, null);
  if (ui.classId === NOT) throw new Refusal("Choose a class to add an object to.");
  if (!mark && ui.tool === "reclass") throw new Refusal("There is no mark here. Add one with Fix.");
  if (!mark && (distance(point, onPhoto(point)) > 0 || !isInRegions(photo, point))) {
    throw new Refusal("This place lies outside what is counted.");
  }
  decide(photo, mark ?? point, ui.classId);
}
