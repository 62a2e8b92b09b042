// The canvas: loading the current photo, and painting it with all that lies on it.

import { $, setText } from "./dom.js";
import { colourOf, drawCross, drawMarks, drawOutline, drawRegions } from "./drawing.js";
import { marksOf } from "./marks.js";
import { currentPhoto, project } from "./project.js";
import { postForm } from "./server.js";
import { changed, onChange, Refusal, tell, ui } from "./state.js";
import { load } from "./storage.js";
import { fit, resize, toScreen, view } from "./view.js";

const MOST_REDRAWN = 1000; // marks; more move as one picture, and are drawn anew when the view rests
const REST_MILLISECONDS = 150;
const canvas = $("canvas");
const layer = { canvas: document.createElement("canvas"), marks: null, view: null, drawn: 0 };
let opened = { id: null }; // {id, stop, picture, failure}
let isDue = false;
let resting;

// {bitmap, width, height}, or nothing while the current photo loads.
export const shownPicture = () => (opened.id === ui.photoId ? opened.picture : undefined);

export function startStage() {
  new ResizeObserver(() => {
    resize(canvas.clientWidth, canvas.clientHeight);
    for (const each of [canvas, layer.canvas]) {
      [each.width, each.height] = [view.width, view.height].map((side) => Math.max(1, side * devicePixelRatio));
    }
    layer.marks = null;
    paint();
  }).observe(canvas);
  onChange(() => {
    if (opened.id !== ui.photoId) openPhoto();
    $("loading").hidden = !ui.photoId || Boolean(opened.picture);
    setText($("loading"), opened.failure ?? "Loading the photo.");
    repaint();
  });
}

async function openPhoto() {
  opened.stop?.abort();
  opened.picture?.bitmap.close();
  const mine = { id: ui.photoId, stop: new AbortController() };
  opened = mine;
  ui.cross = null;
  if (!mine.id) return;
  try {
    const response = await postForm("preview", { image: await load("files", mine.id) }, mine.stop.signal);
    const [width, height] = ["X-Width", "X-Height"].map((name) => Number(response.headers.get(name)));
    mine.picture = { bitmap: await createImageBitmap(await response.blob()), width, height };
    if (mine === opened) fit(mine.picture);
  } catch (error) {
    mine.failure = error.message;
    if (mine === opened && !(error instanceof Refusal)) tell(error.message, reopenIfFailed);
  }
  changed();
}

export function reopenIfFailed() {
  if (opened.failure) openPhoto();
  changed();
}

export function repaint() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    paint();
  });
}

function paint() {
  const context = canvas.getContext("2d");
  context.reset();
  const [photo, picture] = [currentPhoto(), shownPicture()];
  if (!picture) return;
  context.scale(devicePixelRatio, devicePixelRatio);
  const corner = toScreen({ x: 0, y: 0 });
  context.drawImage(picture.bitmap, corner.x, corner.y, picture.width * view.scale, picture.height * view.scale);
  if (ui.showsMarks) {
    for (const { box, classId } of project.examples.filter((example) => example.source === photo.id)) {
      const corners = [
        { x: box[0], y: box[1] },
        { x: box[2], y: box[3] },
      ];
      drawOutline(context, { shape: "box", corners }, view, colourOf(classId));
    }
    paintMarks(context, marksOf(photo));
    drawRegions(context, photo.regions, view, (region) => region.name);
  }
  paintSketch(context);
}

function paintMarks(context, marks) {
  const hasMoved = ["x", "y", "scale"].some((key) => layer.view?.[key] !== view[key]);
  clearTimeout(resting);
  if (layer.marks !== marks || (hasMoved && layer.drawn <= MOST_REDRAWN)) {
    const own = layer.canvas.getContext("2d");
    own.reset();
    Object.assign(layer, { marks, view: { ...view }, drawn: drawMarks(own, marks, view, devicePixelRatio) });
  } else if (hasMoved) {
    resting = setTimeout(() => {
      layer.marks = null;
      repaint();
    }, REST_MILLISECONDS);
  }
  const [centre, growth] = [toScreen(layer.view), view.scale / layer.view.scale];
  const [width, height] = [view.width * growth, view.height * growth];
  context.drawImage(layer.canvas, centre.x - width / 2, centre.y - height / 2, width, height);
}

function paintSketch(context) {
  const [shape, colour] = ui.tool === "region" ? [ui.shape, "#fff"] : ["box", colourOf(ui.classId)];
  const corners = ui.corners.length && ui.cross ? [...ui.corners, ui.cross] : ui.corners;
  if (corners.length > 1) drawOutline(context, { shape, corners }, view, colour);
  if (corners.length) drawCross(context, corners[0], view, colour);
  if (ui.cross) drawCross(context, ui.cross, view, "#fff");
}
