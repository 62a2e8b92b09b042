// The browser's database. `project` holds the project and its history, `files` the photos and the pixels of examples,
// and `results` the counts.

import { tell } from "./state.js";

const FORMAT_VERSION = 1;
const SHELVES = ["project", "files", "results"];
let database;

function finished(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

export async function openStorage() {
  const opening = indexedDB.open("ssd-deploy", FORMAT_VERSION);
  opening.onupgradeneeded = () => {
    for (const name of SHELVES) opening.result.createObjectStore(name);
  };
  database = await finished(opening).catch((error) => {
    throw new Error(
      error.name === "VersionError"
        ? "The project in this browser is from a newer release. Upgrade ssd-deploy."
        : `This browser does not let the page store its project (${error.message}).`,
    );
  });
}

export const closeStorage = () => database?.close();

const shelfOf = (name) => database.transaction(name).objectStore(name);

export const load = (shelf, key) => finished(shelfOf(shelf).get(key));
export const keysOn = (shelf) => finished(shelfOf(shelf).getAllKeys());

function write(shelf, change) {
  return new Promise((resolve, reject) => {
    const transaction = database.transaction(shelf, "readwrite");
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(new Error(`The browser could not store this (${transaction.error?.name}).`));
    change(transaction.objectStore(shelf));
    transaction.commit(); // at once, since the page may be about to close
  });
}

export const save = (shelf, key, value) => write(shelf, (store) => store.put(value, key));

export function saveOrTell(shelf, key, value) {
  save(shelf, key, value).catch((error) => tell(`${error.message} Download your table before you close the page.`));
}

export async function keepOnly(ids) {
  for (const shelf of ["files", "results"]) {
    const unused = (await keysOn(shelf)).filter((key) => !ids.has(key));
    await write(shelf, (store) => {
      for (const key of unused) store.delete(key);
    });
  }
}
