// A photo's marks as they are shown, and the corrections that are made on them.

import { classWithId, editPhoto, hasExamples, project } from "./project.js";
import { decisionsOf, resultOf } from "./results.js";
import { newId, Refusal, settings } from "./state.js";

const ON_A_MARK = 0.4; // object sizes from its centre
const MOST_REACH = 0.6;
const NO_MARKS = [];
let latest = {};

export const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);
const sizeOf = ([left, top, right, bottom]) => Math.sqrt((right - left) * (bottom - top));

// {x, y, size, score, classId, look}. A correction shows before the server has passed it on to its likes.
export function marksOf(photo) {
  const result = resultOf(photo);
  if (!result) return NO_MARKS;
  if (latest.result !== result || latest.photo !== photo || latest.classes !== project.classes) {
    const pending = decisionsOf(photo).filter((decision) => !result.decided.includes(decision.id));
    latest = {
      result,
      photo,
      classes: project.classes,
      marks: pending.reduce(withDecision, marksIn(result.record, photo)),
    };
  }
  return latest.marks;
}

function marksIn(record, photo) {
  const mark = ({ x, y, box, score, class: classId }, look) => ({ x, y, size: sizeOf(box), score, classId, look });
  const isSure = (entry) => photo.checked || !record.range || entry.score >= settings.sureFrom;
  const counted = record.objects.filter((entry) => classWithId(entry.class));
  return [
    ...record.left_out.map((entry) => mark(entry, "left out")),
    ...counted.map((entry) => mark(entry, isSure(entry) ? "sure" : "doubtful")),
  ];
}

function withDecision(marks, { x, y, size, classId, reach }) {
  const others = marks.filter((mark) => distance(mark, { x, y }) > reach);
  return classId === null ? others : [...others, { x, y, size, score: 1, classId, look: "sure" }];
}

function nearest(marks, point) {
  return marks.reduce((best, mark) => (!best || distance(mark, point) < distance(best, point) ? mark : best), null);
}

// `slack` is how far the pointer may have missed, in the photo's pixels.
export function markAt(photo, point, slack) {
  const mark = nearest(marksOf(photo), point);
  return mark && distance(mark, point) <= Math.max(slack, ON_A_MARK * mark.size) ? mark : null;
}

// `place` is a mark or a bare point. A `classId` of null says that no object is there.
export function decide(photo, place, classId) {
  if (classId !== null && !hasExamples(classId)) throw new Refusal("Draw an example of this class first.");
  const [width, height] = resultOf(photo).record.classes[classId]?.object_size ?? [0, 0];
  const size = place.size ?? Math.sqrt(width * height);
  const neighbour = nearest(
    marksOf(photo).filter((mark) => mark !== place),
    place,
  );
  const reach = Math.min(MOST_REACH * size, neighbour ? 0.8 * distance(neighbour, place) : Infinity);
  editPhoto(photo.id, {
    decisions: [...photo.decisions, { id: newId(), x: place.x, y: place.y, size, classId, reach }],
  });
}
