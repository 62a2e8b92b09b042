// Which part of the photo the canvas shows. Screen coordinates are CSS pixels from the canvas's corner.

const MARGIN = 8;
const MOST_SCALE = 24;

// `x` and `y` are the photo's point at the canvas's centre, so a canvas of another size keeps the zoom and the place.
export const view = { x: 0, y: 0, scale: 1, width: 1, height: 1, isFitted: true };
let photo = { width: 1, height: 1 };

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

function fittedScale() {
  return Math.max(1e-3, Math.min((view.width - MARGIN) / photo.width, (view.height - MARGIN) / photo.height));
}

export function fit(size = photo) {
  photo = size;
  Object.assign(view, { x: photo.width / 2, y: photo.height / 2, scale: fittedScale(), isFitted: true });
}

export function resize(width, height) {
  Object.assign(view, { width, height });
  if (view.isFitted) fit();
}

export function toPhoto({ x, y }) {
  return { x: (x - view.width / 2) / view.scale + view.x, y: (y - view.height / 2) / view.scale + view.y };
}

export function toScreen({ x, y }, from = view) {
  return { x: (x - from.x) * from.scale + from.width / 2, y: (y - from.y) * from.scale + from.height / 2 };
}

export const onPhoto = ({ x, y }) => ({ x: clamp(x, 0, photo.width), y: clamp(y, 0, photo.height) });

export function pan(right, down) {
  if (!view.isFitted) Object.assign(view, onPhoto({ x: view.x - right / view.scale, y: view.y - down / view.scale }));
}

export function zoom(factor, around = { x: view.width / 2, y: view.height / 2 }) {
  const held = toPhoto(around);
  view.scale = Math.min(view.scale * factor, Math.max(MOST_SCALE, fittedScale()));
  if (view.scale <= fittedScale() * 1.001) return fit();
  view.isFitted = false;
  const moved = toScreen(held);
  pan(around.x - moved.x, around.y - moved.y);
}

export function bringIntoView(point) {
  const { x, y } = toScreen(point);
  const edge = 40;
  pan(clamp(x, edge, view.width - edge) - x, clamp(y, edge, view.height - edge) - y);
}
