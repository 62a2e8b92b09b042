// The list of photos.

import { failureOf } from "./counting.js";
import { $, element, setText, showRows } from "./dom.js";
import { orderedPhotos, removePhoto } from "./photos.js";
import { canCount, edit, emptyProject, goTo, project } from "./project.js";
import { countText, isCurrent, rangeText, resultOf } from "./results.js";
import { attempt, onChange, ui } from "./state.js";

let revealed = null;

export function startPhotoList() {
  $("remove-photo").onclick = () => attempt(removePhoto);
  $("start-over").onclick = () => attempt(() => edit(emptyProject()));
  onChange(show);
}

function show() {
  const { photos, examples } = project;
  const checked = photos.filter((photo) => photo.checked).length;
  setText($("tally"), photos.length ? `Photos: ${checked} of ${photos.length} checked` : "Photos");
  $("remove-photo").hidden = !photos.length;
  $("start-over").hidden = !photos.length && !examples.length;
  const hadFocus = $("photos").contains(document.activeElement);
  showRows($("photos"), orderedPhotos(), makeRow, updateRow);
  const current = $("photos").querySelector('[aria-current="true"]');
  if (hadFocus) current?.focus({ preventScroll: true });
  if (current && revealed !== ui.photoId) reveal(current);
  revealed = ui.photoId;
}

// Within the list alone: on a phone, scrollIntoView would also push the count off the screen.
function reveal(row) {
  const [list, place] = [$("photos").getBoundingClientRect(), row.getBoundingClientRect()];
  $("photos").scrollTop += Math.min(0, place.top - list.top) + Math.max(0, place.bottom - list.bottom);
}

function makeRow({ id, name }) {
  const parts = [element("span", {}, name), element("b"), element("small")];
  return element("li", {}, element("button", { title: name, onclick: () => goTo({ photoId: id }) }, ...parts));
}

function updateRow({ firstChild: button }, photo) {
  const [, count, note] = button.children;
  const record = resultOf(photo)?.record;
  const [text, className] = noteOn(photo, record);
  const isShown = photo.id === ui.photoId;
  setText(count, record ? countText(record) : "");
  setText(note, text);
  if (note.className !== className) note.className = className;
  if (button.ariaCurrent !== String(isShown))
    Object.assign(button, { ariaCurrent: isShown, tabIndex: isShown ? 0 : -1 });
}

function noteOn(photo, record) {
  if (photo.checked) return ["✓ checked", "good"];
  if (failureOf(photo)) return [failureOf(photo), "warning"];
  if (!isCurrent(photo)) return [canCount() ? "counting" : "no examples yet", ""];
  const reasons = new Set(record.check.map((reason) => reason.code.replaceAll("-", " ")));
  return [[rangeText(record), ...reasons].filter(Boolean).join(", ") || "no doubts", reasons.size ? "warning" : ""];
}
