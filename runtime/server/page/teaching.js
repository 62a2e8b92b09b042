// Turning a photo's corrections into lessons, which the unchecked photos then follow.

import { withCount } from "./counting.js";
import { lessonOf } from "./examples.js";
import { edit, project } from "./project.js";
import { json, jsonBlob, postForm } from "./server.js";
import { Refusal, settings, tell } from "./state.js";
import { load } from "./storage.js";

const MOST_FROM_A_PHOTO = 16; // each costs a pass of the network whenever the examples change

export async function teachFrom(photo) {
  tell("Learning from this photo's corrections.");
  const image = await load("files", photo.id);
  const ask = (review) => json(postForm("page/lessons", { image, review: jsonBlob(review), most: MOST_FROM_A_PHOTO }));
  const { answer: pieces } = await withCount(photo, ask);
  if (!pieces.length) throw new Refusal("The model sees nothing where these marks were added. Draw an example on one.");
  const lessons = await Promise.all(pieces.map((piece) => lessonOf(piece, photo.id)));
  const fromOthers = project.lessons.filter((lesson) => lesson.source !== photo.id);
  edit({ lessons: [...fromOthers, ...lessons].slice(-settings.most.lessons) });
  tell("The unchecked photos now follow these corrections.");
}

export const forgetLessons = () => edit({ lessons: [] });
