// Examples and lessons. Each is stored with its own pixels, so it outlasts its photo.

import { checkClassCount } from "./classes.js";
import { folded } from "./names.js";
import { canCount, classWithId, edit, hasExamples, NOT, newClass, project, without } from "./project.js";
import { json, postForm, postJson } from "./server.js";
import { newId, Refusal, settings } from "./state.js";
import { load, save } from "./storage.js";

export async function storedPiece(piece) {
  const id = newId();
  await save("files", id, piece);
  return id;
}

export async function cutExamples(photo, classId, boxes) {
  const image = await load("files", photo.id);
  const { examples } = await json(postForm("page/cut", { image, boxes: JSON.stringify(boxes) }));
  return Promise.all(examples.map((piece) => exampleOf(piece, classId, photo.id)));
}

async function exampleOf({ thumbnail, photo, patch }, classId, source) {
  return { id: await storedPiece({ photo, patch }), classId, source, box: patch.box, thumbnail };
}

function withinLimit(examples) {
  const most = settings.most.examples;
  for (const { classId } of examples) {
    if (examples.filter((other) => other.classId === classId).length > most) {
      throw new Refusal(`A class has up to ${most} examples, and three are usually enough. Remove one first.`);
    }
  }
  return examples;
}

export async function addExample(photo, classId, box) {
  const added = await cutExamples(photo, classId, [box]);
  if (classId === NOT || classWithId(classId)) edit({ examples: withinLimit([...project.examples, ...added]) });
}

export const removeExample = (id) => edit({ examples: without(project.examples, id) });

// Its examples join the project's. Classes of one name become one.
export async function openExemplarFile(file) {
  const pieces = await json(postForm("page/open", { exemplars: file }));
  const isUnused = (kind) => !canCount() && kind.name === settings.unnamed && !project.photos.some((p) => p.checked);
  const classes = project.classes.filter((kind) => !isUnused(kind));
  const idOf = (name) => {
    if (name === NOT) return NOT;
    if (!classes.some((kind) => folded(kind.name) === folded(name))) classes.push(newClass(name, classes));
    return classes.find((kind) => folded(kind.name) === folded(name)).id;
  };
  const source = newId();
  const examples = await Promise.all(pieces.examples.map((piece) => exampleOf(piece, idOf(piece.class), source)));
  const lessons = await Promise.all(pieces.lessons.map((piece) => lessonOf(renamed(piece, idOf), source)));
  checkClassCount(classes.length);
  edit({
    classes,
    examples: withinLimit([...project.examples, ...examples]),
    lessons: [...project.lessons, ...lessons].slice(-settings.most.lessons),
  });
}

export const lessonOf = async (piece, source) => ({ id: await storedPiece(piece), classId: piece.class, source });

function renamed(lesson, nameOf) {
  const sides = Object.entries(lesson.sides).map(([name, some]) => [nameOf(name), some]);
  return { ...lesson, class: nameOf(lesson.class), sides: Object.fromEntries(sides) };
}

// The server's answer holds the exemplar file. For counting, classes go by id, so that renaming one recounts nothing.
export async function assemble(nameOf = (id) => id) {
  const examples = project.examples.map(async ({ id, classId, source }) => {
    return { ...(await load("files", id)), class: nameOf(classId), source };
  });
  const lessons = project.lessons
    .filter((lesson) => hasExamples(lesson.classId))
    .map(async ({ id }) => renamed(await load("files", id), nameOf));
  return postJson("page/assemble", { examples: await Promise.all(examples), lessons: await Promise.all(lessons) });
}
