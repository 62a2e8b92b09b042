// The mouse and fingers on the photo. A mouse draws by dragging. A finger always moves the photo, and draws by taps.

import { $ } from "./dom.js";
import { distance } from "./marks.js";
import { repaint, shownPicture } from "./stage.js";
import { attempt, setUi, ui } from "./state.js";
import { draws, drawsPolygon, usePoint, useShape } from "./tools.js";
import { onPhoto, pan, toPhoto, zoom } from "./view.js";

// In screen pixels: how far a tap may slip, and how far from a mark it may land.
const MOUSE = { slip: 8, slack: 10 };
const FINGER = { slip: 12, slack: 22 };
const canvas = $("canvas");
const pointers = new Map();
let press = null; // {start, kind: "tap" | "move" | "draw", limits}

const placeOf = (event) => ({ x: event.offsetX, y: event.offsetY });

export function listenToPointers() {
  canvas.onpointerdown = down;
  canvas.onpointermove = move;
  canvas.onpointerup = up;
  canvas.onpointercancel = cancel;
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.addEventListener("wheel", wheel, { passive: false });
}

function down(event) {
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, placeOf(event));
  const isFinger = event.pointerType === "touch";
  let kind = !isFinger && draws() && !drawsPolygon() && shownPicture() ? "draw" : "tap";
  if (pointers.size > 1 || event.button > 0) kind = "move";
  press = { start: placeOf(event), kind, limits: isFinger ? FINGER : MOUSE, photoId: ui.photoId };
  press.corner = onPhoto(toPhoto(press.start));
  setUi({ cross: null });
}

function move(event) {
  const [before, now] = [pointers.get(event.pointerId), placeOf(event)];
  if (!before) return;
  pointers.set(event.pointerId, now);
  if (press.kind === "tap" && distance(now, press.start) > press.limits.slip) press.kind = "move";
  if (press.kind === "draw") ui.corners = [press.corner, onPhoto(toPhoto(now))];
  if (press.kind === "move") {
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other)
      zoom(distance(now, other) / Math.max(1, distance(before, other)), {
        x: (now.x + other.x) / 2,
        y: (now.y + other.y) / 2,
      });
    pan((now.x - before.x) / pointers.size, (now.y - before.y) / pointers.size);
  }
  repaint();
}

function up(event) {
  if (!pointers.delete(event.pointerId)) return;
  const { kind, start, corner, limits, photoId } = press;
  const end = onPhoto(toPhoto(placeOf(event)));
  if (photoId !== ui.photoId) setUi({ corners: [] });
  else if (kind === "draw") attempt(() => useShape([corner, end]));
  else if (kind === "tap") attempt(() => usePoint(toPhoto(start), limits.slack));
}

function cancel(event) {
  pointers.delete(event.pointerId);
  if (press?.kind === "draw") setUi({ corners: [] });
}

function wheel(event) {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
  zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 500)), placeOf(event)); // a touchpad's pinch comes with Ctrl
  repaint();
}
