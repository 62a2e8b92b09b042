// Marks and outlines, for the screen and for the marked picture. Each has a black and a bright part, so that it shows
// on any colour.

import { classWithId, NOT } from "./project.js";
import { boxAround, pathOf, radiusOf } from "./regions.js";
import { toScreen } from "./view.js";

const GREY = "#c8c8c8";
const sprites = new Map();

export const colourOf = (classId) => (classId === NOT ? GREY : (classWithId(classId)?.colour ?? GREY));

// Without a `path`, the context's own.
function strokeTwice(context, colour, width, ...path) {
  for (const [style, lineWidth] of [
    ["#000", width + 2],
    [colour, width],
  ]) {
    Object.assign(context, { strokeStyle: style, lineWidth });
    context.stroke(...path);
  }
}

function paintMark(context, look, colour, radius) {
  if (look === "sure") {
    for (const [fill, share] of [
      ["#000", 1],
      ["#fff", 0.84],
      [colour, 0.64],
    ]) {
      context.beginPath();
      context.arc(0, 0, radius * share, 0, 2 * Math.PI);
      context.fillStyle = fill;
      context.fill();
    }
  } else if (look === "doubtful") {
    context.rotate(Math.PI / 4);
    context.rect(-radius, -radius, 2 * radius, 2 * radius);
    strokeTwice(context, colour, radius / 2.5);
  } else {
    for (const side of [-0.8, 0.8]) {
      context.moveTo(-0.8 * radius, side * radius);
      context.lineTo(0.8 * radius, -side * radius);
    }
    strokeTwice(context, GREY, radius / 3.5);
  }
}

// Copying a small picture is many times faster than tracing its paths.
function spriteOf({ look, classId }, radius) {
  const key = `${look} ${colourOf(classId)} ${radius}`;
  if (!sprites.has(key)) {
    const half = Math.ceil(look === "doubtful" ? 1.8 * radius + 2 : radius + 1);
    const sprite = Object.assign(document.createElement("canvas"), { width: 2 * half, height: 2 * half });
    const context = sprite.getContext("2d");
    context.translate(half, half);
    paintMark(context, look, colourOf(classId), radius);
    sprites.set(key, sprite);
  }
  return sprites.get(key);
}

// `density` is the canvas's pixels for each of the view's. Returns how many marks were in view.
export function drawMarks(context, marks, view, density) {
  let drawn = 0;
  for (const mark of marks) {
    const { x, y } = toScreen(mark, view);
    if (x < -20 || y < -20 || x > view.width + 20 || y > view.height + 20) continue;
    const sprite = spriteOf(mark, Math.round(density * Math.min(8, Math.max(3, (mark.size * view.scale) / 5))));
    context.drawImage(sprite, Math.round(x * density - sprite.width / 2), Math.round(y * density - sprite.height / 2));
    drawn++;
  }
  return drawn;
}

export function drawOutline(context, { shape, corners }, view, colour) {
  const points = corners.map((corner) => toScreen(corner, view));
  strokeTwice(context, colour, 2, pathOf(shape, points));
}

export function drawCross(context, point, view, colour) {
  const { x, y } = toScreen(point, view);
  context.beginPath();
  for (const [right, down] of [
    [1, 0],
    [0, 1],
    [-1, 0],
    [0, -1],
  ]) {
    context.moveTo(x + 5 * right, y + 5 * down);
    context.lineTo(x + 18 * right, y + 18 * down);
  }
  strokeTwice(context, colour, 2);
}

export function drawLabel(context, text, { x, y }, colour = "#fff") {
  Object.assign(context, { font: "600 14px system-ui, sans-serif", textBaseline: "middle", fillStyle: "#000" });
  context.fillRect(x, y, context.measureText(text).width + 10, 22);
  context.fillStyle = colour;
  context.fillText(text, x + 5, y + 11);
}

export function drawRegions(context, regions, view, labelOf) {
  for (const region of regions) {
    drawOutline(context, region, view, "#fff");
    const [first] = region.corners;
    const [left, top] = boxAround(region.corners);
    const corner = {
      box: { x: left, y: top },
      polygon: first,
      circle: { x: first.x, y: first.y - radiusOf(region.corners) },
    };
    drawLabel(context, labelOf(region), toScreen(corner[region.shape], view));
  }
}
