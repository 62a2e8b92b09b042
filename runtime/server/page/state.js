// What the page is doing, apart from the project, and the signal that anything has changed.

export const settings = {}; // the server's; filled once at the start

export const ui = {
  photoId: null,
  classId: null,
  tool: "example",
  shape: "box",
  corners: [], // of a shape that is being drawn, in the photo's pixels
  cross: null, // the keyboard's pointer
  showsMarks: true,
  notice: null, // {text, retry}
};

const listeners = [];
let isDue = false;

export const onChange = (listener) => listeners.push(listener);

export function changed() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const listener of listeners) listener();
  });
}

export function setUi(changes) {
  Object.assign(ui, changes);
  changed();
}

export const tell = (text, retry = null) => setUi({ notice: { text, retry } });

// Trying again would not help.
export class Refusal extends Error {}

// Runs what the user asked for. A failure is shown, never swallowed.
export async function attempt(action) {
  setUi({ notice: null });
  try {
    await action();
  } catch (error) {
    tell(error.message, error instanceof Refusal ? null : () => attempt(action));
  }
}

// crypto.randomUUID exists only on HTTPS and localhost.
export const newId = () =>
  `i${[...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(36)).join("")}`;
