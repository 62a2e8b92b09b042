// Keeps every unchecked photo's result up to date: the one on screen at once, and the others one at a time.

import { assemble } from "./examples.js";
import { canCount, photoWithId, project } from "./project.js";
import { regionTexts } from "./regions.js";
import { countKey, decisionsOf, isCurrent, keepResult, keyOf, resultOf } from "./results.js";
import { Forgotten, json, postForm, postJson, request, Unreachable } from "./server.js";
import { changed, newId, onChange, ui } from "./state.js";
import { load } from "./storage.js";

const PROGRESS_MILLISECONDS = 500;
const TAB = newId();
const jobs = new Map(); // photo's id -> {countKey, stop, finished, isCounting, progress}
const failures = new Map(); // photo's id -> {key, text}; it holds until the photo's key changes
let exemplars = null; // {countKey, id}; the id is a promise

export const jobOf = (photo) => jobs.get(photo.id);

export function failureOf(photo) {
  const failure = failures.get(photo.id);
  return failure && !isCurrent(photo) && failure.key === keyOf(photo) ? failure.text : null;
}

export const waitingPhotos = () => (canCount() ? project.photos.filter((p) => !isCurrent(p) && !failureOf(p)) : []);

export function keepCounting() {
  onChange(schedule);
}

function schedule() {
  const waiting = waitingPhotos().map((photo) => photo.id);
  const others = waiting.filter((id) => id !== ui.photoId);
  const inBackground = [...jobs.keys()].find((id) => others.includes(id)) ?? others[0];
  const wanted = [ui.photoId, inBackground].filter((id) => waiting.includes(id));
  for (const [id, job] of jobs) {
    if (!wanted.includes(id) || job.countKey !== countKey()) {
      job.stop.abort();
      jobs.delete(id);
    }
  }
  for (const id of wanted) if (!jobs.has(id)) start(id);
}

function start(id) {
  const job = { countKey: countKey(), stop: new AbortController() };
  jobs.set(id, job);
  job.finished = bringUpToDate(id, job)
    .catch((error) => {
      if (!job.stop.signal.aborted)
        fail(error instanceof Unreachable ? waitingPhotos() : [photoWithId(id)], error.message);
    })
    .finally(() => {
      if (jobs.get(id) === job) jobs.delete(id);
      changed();
    });
}

function fail(photos, text) {
  for (const photo of photos) failures.set(photo.id, { key: keyOf(photo), text });
  changed();
}

export const cancelCounts = () => fail(waitingPhotos(), "The count was cancelled.");

export function retryCounts() {
  failures.clear();
  changed();
}

// Resolves when the corrections so far have been applied. It does not wait for a count, which the user has not seen.
export async function finishedReview(id) {
  const photo = photoWithId(id);
  if (resultOf(photo)?.countKey === countKey() && !jobOf(photo)?.isCounting) await jobOf(photo)?.finished;
}

async function bringUpToDate(id, job) {
  const { signal } = job.stop;
  while (!signal.aborted && !isCurrent(photoWithId(id))) {
    const photo = photoWithId(id);
    const [key, decided] = [keyOf(photo), photo.decisions.map((decision) => decision.id)];
    const { countId, answer } = await withCount(photo, (review) => json(postJson("page/review", review, signal)), job);
    signal.throwIfAborted();
    const earlier = resultOf(photo);
    // Or a photo would move in the list while it is being corrected.
    const worry = earlier?.countKey === job.countKey ? earlier.worry : answer.worry;
    keepResult(id, { key, countKey: job.countKey, countId, decided, worry, record: answer.record });
  }
}

// Calls `ask` with the photo's review. The photo is counted first if the server does not have its count.
export async function withCount(photo, ask, job = { stop: new AbortController() }) {
  const decisions = decisionsOf(photo).map(({ x, y, classId, reach }) => ({ x, y, name: classId, reach }));
  const review = { decisions, regions: regionTexts(photo, "id") };
  const askOf = async (countId) => ({ countId, answer: await ask({ count: countId, ...review }) });
  const earlier = resultOf(photo);
  const anew = async () => askOf(await count(photo, job));
  return earlier?.countKey === countKey() ? orIfForgotten(askOf(earlier.countId), anew) : anew();
}

function orIfForgotten(promise, instead) {
  return promise.catch((error) => {
    if (error instanceof Forgotten) return instead();
    throw error;
  });
}

async function count(photo, job) {
  const slot = `${TAB}.${photo.id}`;
  const send = async () => {
    const fields = { exemplars_id: await exemplarsId(), image: await load("files", photo.id), slot };
    return json(postForm("page/count", fields, job.stop.signal));
  };
  const watching = setInterval(() => showProgress(slot, job), PROGRESS_MILLISECONDS);
  job.isCounting = true;
  changed();
  try {
    return await orIfForgotten(send(), () => {
      exemplars = null;
      return send();
    });
  } finally {
    job.isCounting = false;
    clearInterval(watching);
  }
}

async function showProgress(slot, job) {
  job.progress = await json(request(`progress/${slot}`)).catch(() => null); // the count itself reports a failure
  changed();
}

function exemplarsId() {
  if (exemplars?.countKey !== countKey()) {
    const made = { countKey: countKey(), id: assemble().then((response) => response.headers.get("X-Id")) };
    made.id.catch(() => (made.countKey = null));
    exemplars = made;
  }
  return exemplars.id;
}
