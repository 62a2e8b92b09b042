// The current photo's count, what to do next, and the work under way.

import { cancelCounts, failureOf, jobOf, retryCounts, waitingPhotos } from "./counting.js";
import { $, element, plural, setText, showRows } from "./dom.js";
import { goBy, toggleChecked } from "./photos.js";
import { canCount, currentPhoto, project } from "./project.js";
import { countKey, countText, isCurrent, rangeText, resultOf } from "./results.js";
import { reopenIfFailed } from "./stage.js";
import { attempt, onChange, ui } from "./state.js";

const BY_TOUCH = matchMedia("(pointer: coarse)");

export function startSummary() {
  $("check").onclick = () => attempt(toggleChecked);
  $("previous").onclick = () => goBy(-1);
  $("next").onclick = () => goBy(1);
  $("cancel").onclick = cancelCounts;
  $("retry").onclick = () => attempt(() => [retryCounts(), reopenIfFailed()]);
  onChange(() => {
    const photo = currentPhoto();
    $("summary").hidden = !photo;
    if (photo) show(photo, resultOf(photo)?.record);
  });
}

function show(photo, record) {
  setText($("photo-name"), photo.name);
  setText($("count"), record ? countText(record) : "–");
  setText($("range"), record && !photo.checked ? rangeText(record) : "");
  $("count").classList.toggle("stale", !isCurrent(photo));
  $("check").ariaPressed = Boolean(photo.checked);
  setText($("check"), photo.checked ? "✓ Checked" : "Check");
  $("previous").disabled = $("next").disabled = project.photos.length < 2;
  setText($("status"), statusOf(photo));
  $("status").className = failureOf(photo) ? "warning" : "";
  const reasons = record && !photo.checked ? record.check.map(({ message }) => ({ id: message })) : [];
  showRows(
    $("reasons"),
    reasons,
    ({ id }) => element("li", {}, id),
    () => {},
  );
  $("retry").hidden = !project.photos.some(failureOf);
  showWork(photo);
}

const isBeingCounted = (photo) => jobOf(photo)?.isCounting || resultOf(photo)?.countKey !== countKey();

function showWork(photo) {
  const waiting = waitingPhotos().filter(isBeingCounted);
  const tiles = waiting.includes(photo) && jobOf(photo)?.progress;
  const unchecked = project.photos.filter(({ checked }) => !checked).length;
  $("work").hidden = !waiting.length;
  if (tiles?.total > 1) $("progress").value = tiles.done / tiles.total;
  else if (unchecked > 1) $("progress").value = 1 - waiting.length / unchecked;
  else $("progress").removeAttribute("value");
  $("progress").title = `${plural(waiting.length, "photo")} to count`;
}

function statusOf(photo) {
  if (photo.checked) return "Checked. Nothing changes this count until you uncheck it.";
  if (failureOf(photo)) return failureOf(photo) + (resultOf(photo) ? " The marks are those of the last count." : "");
  if (canCount() && !isCurrent(photo) && isBeingCounted(photo)) {
    const tiles = jobOf(photo)?.progress;
    return tiles?.total > 1 ? `Counting part ${tiles.done + 1} of ${tiles.total}.` : "Counting.";
  }
  return hint();
}

function hint() {
  const tap = BY_TOUCH.matches ? "Tap" : "Click";
  const box = BY_TOUCH.matches ? "Tap two opposite corners of a box" : "Drag a box";
  if (ui.tool === "example" || (!canCount() && ui.tool !== "region")) {
    return `${ui.tool === "example" ? "" : "Choose Example. "}${box} around an object. Two or three are usually enough.`;
  }
  if (ui.tool === "fix") return `${tap} a mark to remove it, or an object to add one. Its likes follow.`;
  if (ui.tool === "reclass") return `${tap} a mark to give it the chosen class. Its likes follow.`;
  return {
    box: `${box} around the part to count.`,
    circle: BY_TOUCH.matches
      ? "Tap the circle's centre, and then its rim."
      : "Drag from the circle's centre to its rim.",
    polygon: `${tap} each corner, and then the first again.`,
  }[ui.shape];
}
