// The keyboard: every tool works through a cross that the arrow keys move over the photo.

import { $, setText } from "./dom.js";
import { marksOf } from "./marks.js";
import { goBy, toggleChecked } from "./photos.js";
import { classWithId, currentPhoto, goTo, NOT, project, redo, undo } from "./project.js";
import { shownPicture } from "./stage.js";
import { attempt, setUi, ui } from "./state.js";
import { usePoint } from "./tools.js";
import { bringIntoView, fit, onPhoto, view, zoom } from "./view.js";

export const ZOOM_STEP = 1.5;
const [STEP, FINE_STEP, SLACK] = [10, 1, 8]; // screen pixels
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const ANYWHERE = {
  j: () => goBy(1),
  k: () => goBy(-1),
  c: toggleChecked,
  e: () => goTo({ tool: "example" }),
  f: () => goTo({ tool: "fix" }),
  s: () => goTo({ tool: "reclass" }),
  r: () => goTo({ tool: "region" }),
  h: () => setUi({ showsMarks: !ui.showsMarks }),
  n: visitNextMark,
  "+": () => zoom(ZOOM_STEP),
  "-": () => zoom(1 / ZOOM_STEP),
  "=": () => fit(),
  escape: () => setUi({ corners: [] }),
};
let tour = { photoId: null, seen: new Set() };

export function listenToKeys() {
  document.onkeydown = (event) => {
    const action = event.target.closest("input, select, dialog") ? null : actionFor(event, event.key.toLowerCase());
    if (!action) return;
    event.preventDefault();
    if (!(event.repeat && action === toggleChecked)) attempt(action); // a held key would check photos unseen
  };
}

function actionFor(event, key) {
  if (event.ctrlKey || event.metaKey) return { z: event.shiftKey ? redo : undo, y: redo }[key];
  if (event.altKey) return null;
  if (/^\d$/.test(key))
    return () => goTo({ classId: key === "0" ? NOT : (project.classes[key - 1]?.id ?? ui.classId) });
  if (event.target === $("canvas") && shownPicture()) {
    if (ARROWS[key]) return () => nudge(ARROWS[key], (event.shiftKey ? FINE_STEP : STEP) / view.scale);
    if (key === "enter" || key === " ") return () => (ui.cross ? usePoint(ui.cross, SLACK) : nudge([0, 0], 0));
  }
  if (event.target.closest("#photos") && ARROWS[key]) return () => goBy(ARROWS[key][0] + ARROWS[key][1]);
  return ANYWHERE[key];
}

function nudge([right, down], step) {
  const from = ui.cross ?? view;
  moveCross(onPhoto({ x: from.x + right * step, y: from.y + down * step }));
}

function moveCross({ x, y }) {
  setUi({ cross: { x, y } });
  bringIntoView(ui.cross);
}

function visitNextMark() {
  const marks = shownPicture() ? marksOf(currentPhoto()) : [];
  if (!marks.length) return;
  const placeOf = ({ x, y }) => `${x},${y}`;
  const isUnseen = (mark) => !tour.seen.has(placeOf(mark));
  if (tour.photoId !== ui.photoId || !marks.some(isUnseen)) tour = { photoId: ui.photoId, seen: new Set() };
  const rank = (mark) => mark.score + { doubtful: 0, "left out": 1, sure: 2 }[mark.look];
  const mark = marks.filter(isUnseen).reduce((best, other) => (rank(other) < rank(best) ? other : best));
  tour.seen.add(placeOf(mark));
  $("canvas").focus();
  moveCross(mark);
  setText($("spoken"), `${classWithId(mark.classId)?.name ?? "Object"}, ${mark.look}, at ${placeOf(mark)}`);
}
