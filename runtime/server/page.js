const $ = (id) => document.getElementById(id);
const canvas = $("canvas");
const MOST_BOXES = 16;
const LEAST_DRAG = 5; // screen pixels; a shorter drag is a click
const EXAMPLE_BOXES = [[305, 16, 365, 72], [132, 28, 179, 74], [18, 173, 70, 220]];
const HINTS = {
  boxes: "Drag a tight box around an object. Two or three are usually enough.",
  points: "Click a point to remove it, or an object to add one.",
  move: "Drag to move the photo. Scroll or pinch to zoom.",
};

const state = {
  photo: null, // {file, bitmap, width, height, boxes}
  reference: null, // the latest photo with boxes; later photos borrow them
  result: null,
  points: [],
  corrected: false,
  busy: false,
  error: "",
  tool: "boxes",
  options: [],
};
const view = { scale: 1, x: 0, y: 0 };
const pointers = new Map();
let drag = null;

// The server

async function post(route, fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const response = await fetch(route, { method: "POST", body }).catch(() => {
    throw new Error("The server does not answer. Is ssd-deploy serve still running?");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server answered ${response.status}.`);
}

const boxText = (photo) => photo.boxes.map((box) => box.join(",")).join(" ");

async function exemplarsOf(photo) {
  const boxes = boxText(photo);
  if (photo.exemplars?.boxes !== boxes) {
    photo.exemplars = { boxes, blob: await (await post("exemplars", { image: photo.file, boxes })).blob() };
  }
  return photo.exemplars.blob;
}

// Only the latest action may change the page: an answer to an earlier one is stale.
let latest = 0;
async function act(work) {
  const mine = ++latest;
  update({ busy: true, error: "" });
  const changes = await work(() => mine === latest).catch((error) => ({ error: error.message }));
  if (mine === latest) update({ ...changes, busy: false });
}

const NO_RESULT = { result: null, points: [], corrected: false };
const source = () => (state.photo?.boxes.length ? state.photo : state.reference);

async function count() {
  const { photo } = state;
  const lender = source();
  update(NO_RESULT);
  if (!lender) return {};
  const examples = lender === photo ? { boxes: boxText(photo) } : { exemplars: await exemplarsOf(lender) };
  const result = await (await post("count", { image: photo.file, ...examples })).json();
  return { result, points: [...result.points] };
}

const mayDiscard = () => !state.corrected || confirm("Your corrections to the points will be lost. Go on?");

function openPhoto(file, boxes = []) {
  if (!file || !mayDiscard()) return;
  act(async (isLatest) => {
    const response = await post("preview", { image: file });
    const [width, height] = ["X-Width", "X-Height"].map((name) => Number(response.headers.get(name)));
    const bitmap = await createImageBitmap(await response.blob());
    if (!isLatest()) return {};
    state.photo?.bitmap.close();
    update({ reference: source(), photo: { file, bitmap, width, height, boxes } });
    fit();
    return count();
  });
}

function setBoxes(boxes, changes = {}) {
  if (!mayDiscard()) return;
  state.photo.boxes = boxes;
  update(changes);
  act(count);
}

// What the page shows

function command() {
  const lender = source();
  if (!lender) return "";
  const quote = (word) => (/^[\w.,/=+-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
  const path = (photo) => quote(photo.file.name.replace(/^-/, "./-"));
  const borrowed = lender === state.photo ? [] : ["--exemplar-image", path(lender)];
  return ["ssd-deploy count", path(state.photo), ...borrowed, "--boxes", boxText(lender), ...state.options.map(quote)].join(" ");
}

function describe({ count, range, check }) {
  const span = range && range[0] < range[1] ? ` (${range[0]} to ${range[1]})` : "";
  return [`The model counts ${range ? count : count.toFixed(1)}${span}.`, ...check.map((reason) => reason.message)].join(" ");
}

function update(changes) {
  const { photo, result, points, corrected, busy, error, tool } = Object.assign(state, changes);
  const lender = source();
  $("welcome").hidden = Boolean(photo);
  $("tools").hidden = $("zoom").hidden = !photo;
  for (const button of $("tools").children) button.setAttribute("aria-pressed", button.dataset.tool === tool);
  canvas.style.cursor = { boxes: "crosshair", points: "pointer", move: "grab" }[tool];

  $("count").textContent = result ? points.length : "–";
  const estimate = result && `${corrected ? "Corrected. " : ""}${describe(result)} `;
  $("status").textContent = busy ? "Counting…" : photo ? (estimate ?? "") + HINTS[tool] : "No photo yet.";
  $("error").textContent = error;
  $("error").hidden = !error;
  $("boxes-note").textContent = !lender
    ? "None yet."
    : lender === photo
      ? `${photo.boxes.length} on this photo. The next photo will reuse them.`
      : `Reusing ${lender.boxes.length} from ${lender.file.name}. If the count is off, draw boxes on this photo.`;
  $("command").textContent = command();
  $("undo").disabled = !photo?.boxes.length;
  for (const id of ["clear", "copy", "save-exemplars"]) $(id).disabled = !lender;
  for (const id of ["save-json", "save-csv"]) $(id).disabled = !result;
  draw();
}

function draw() {
  const ratio = devicePixelRatio;
  [canvas.width, canvas.height] = [canvas.clientWidth * ratio, canvas.clientHeight * ratio];
  if (!state.photo) return;
  const pen = canvas.getContext("2d");
  pen.setTransform(ratio * view.scale, 0, 0, ratio * view.scale, ratio * view.x, ratio * view.y);
  pen.drawImage(state.photo.bitmap, 0, 0, state.photo.width, state.photo.height);

  const radius = pointRadius();
  pen.beginPath();
  for (const [x, y] of state.points) {
    pen.moveTo(x + radius, y);
    pen.arc(x, y, radius, 0, 2 * Math.PI);
  }
  Object.assign(pen, { fillStyle: "#ff2d55", strokeStyle: "#fff", lineWidth: radius / 3 });
  pen.fill();
  pen.stroke();

  Object.assign(pen, { strokeStyle: "#32eb5a", lineWidth: 2 / view.scale });
  for (const [x1, y1, x2, y2] of [...state.photo.boxes, ...(drag?.box ? [drag.box] : [])]) {
    pen.strokeRect(x1, y1, x2 - x1, y2 - y1);
  }
}

// In photo pixels: in step with the objects, but never too small to see or large enough to hide them.
function pointRadius() {
  const [width, height] = Object.values(state.result?.classes ?? {})[0]?.object_size ?? [40, 40];
  return clamp((Math.sqrt(width * height) * view.scale) / 9, 2, 7) / view.scale;
}

// Zoom and pointers

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const fittingScale = () => Math.min(canvas.clientWidth / state.photo.width, (canvas.clientHeight - 110) / state.photo.height);

function fit() {
  if (!state.photo) return;
  view.scale = fittingScale();
  view.x = (canvas.clientWidth - state.photo.width * view.scale) / 2;
  view.y = (canvas.clientHeight - state.photo.height * view.scale) / 2;
  draw();
}

function zoom(factor, [x, y] = [canvas.clientWidth / 2, canvas.clientHeight / 2]) {
  factor = clamp(view.scale * factor, fittingScale() / 2, Math.max(24, fittingScale())) / view.scale;
  Object.assign(view, { scale: view.scale * factor, x: x - (x - view.x) * factor, y: y - (y - view.y) * factor });
  draw();
}

function onScreen(event) {
  const { left, top } = canvas.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

const inPhoto = ([x, y]) => [(x - view.x) / view.scale, (y - view.y) / view.scale];
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function boxBetween(a, b) {
  const [xs, ys] = [state.photo.width, state.photo.height].map((limit, axis) =>
    [a, b].map((corner) => Math.round(clamp(inPhoto(corner)[axis], 0, limit))).sort((p, q) => p - q),
  );
  return [xs[0], ys[0], xs[1], ys[1]];
}

function togglePoint(spot) {
  const [x, y] = spot;
  const reach = pointRadius() + 6 / view.scale;
  const [nearest] = state.points.filter((p) => distance(p, spot) < reach).sort((p, q) => distance(p, spot) - distance(q, spot));
  if (nearest) update({ points: state.points.filter((point) => point !== nearest), corrected: true });
  else if (x >= 0 && y >= 0 && x <= state.photo.width && y <= state.photo.height) {
    update({ points: [...state.points, spot.map((value) => Number(value.toFixed(1)))], corrected: true });
  }
}

canvas.onpointerdown = (event) => {
  if (!state.photo) return;
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, onScreen(event));
  // A second finger turns the gesture into a pinch.
  drag = pointers.size === 1 ? { start: onScreen(event), tool: event.button ? "move" : state.tool } : null;
};

canvas.onpointermove = (event) => {
  const [before, now] = [pointers.get(event.pointerId), onScreen(event)];
  if (!before) return;
  pointers.set(event.pointerId, now);
  if (drag) drag.moved ||= distance(drag.start, now) >= LEAST_DRAG;
  if (drag?.tool === "boxes") drag.box = boxBetween(drag.start, now);
  else if (!drag || drag.moved) {
    view.x += (now[0] - before[0]) / pointers.size;
    view.y += (now[1] - before[1]) / pointers.size;
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other) zoom(distance(now, other) / (distance(before, other) || 1), other);
  }
  draw();
};

canvas.onpointerup = canvas.onpointercancel = (event) => {
  const ended = event.type === "pointerup" ? drag : null;
  pointers.delete(event.pointerId);
  drag = null;
  draw();
  if (ended?.tool === "points" && !ended.moved && state.result) togglePoint(inPhoto(ended.start));
  if (!ended?.box || !ended.moved || Math.min(ended.box[2] - ended.box[0], ended.box[3] - ended.box[1]) < 2) return;
  if (state.photo.boxes.length < MOST_BOXES) setBoxes([...state.photo.boxes, ended.box]);
  else update({ error: `${MOST_BOXES} boxes is the limit.` });
};

canvas.onwheel = (event) => {
  if (!state.photo) return;
  event.preventDefault();
  zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), onScreen(event));
};

// Buttons and files

function download(blob, ending, photo = state.photo) {
  const name = photo.file.name.replace(/\.[^.]*$/, "") + ending;
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}

$("save-json").onclick = () => {
  const { result, points, corrected } = state;
  const { image, width, height } = result;
  const saved = { image, width, height, count: corrected ? points.length : result.count, model_count: result.count, corrected, points };
  download(new Blob([JSON.stringify(saved)]), ".count.json");
};
$("save-csv").onclick = () => download(new Blob([["x,y", ...state.points, ""].join("\r\n")]), ".points.csv");
$("save-exemplars").onclick = () =>
  exemplarsOf(source()).then(
    (blob) => download(blob, ".exemplars.json", source()),
    (error) => update({ error: error.message }),
  );
$("copy").onclick = async () => {
  getSelection().selectAllChildren($("command"));
  if (!navigator.clipboard) return; // over plain HTTP to another machine; the selection is ready to copy
  await navigator.clipboard.writeText(command());
  $("copy").textContent = "Copied";
  setTimeout(() => ($("copy").textContent = "Copy command"), 1500);
};
$("undo").onclick = () => setBoxes(state.photo.boxes.slice(0, -1));
$("clear").onclick = () => setBoxes([], { reference: null, tool: "boxes" });
$("open").onclick = $("choose").onclick = () => $("file").click();
$("example").onclick = async () => openPhoto(new File([await (await fetch("coins.png")).blob()], "coins.png"), EXAMPLE_BOXES);
$("file").onchange = ({ target }) => {
  openPhoto(target.files[0]);
  target.value = "";
};
$("zoom-in").onclick = () => zoom(1.5);
$("zoom-out").onclick = () => zoom(1 / 1.5);
$("zoom-fit").onclick = fit;
for (const button of $("tools").children) button.onclick = () => update({ tool: button.dataset.tool });

document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  openPhoto(event.dataTransfer.files[0]);
};
document.onpaste = (event) => openPhoto(event.clipboardData.files[0]);
new ResizeObserver(fit).observe(canvas);
update({});
fetch("health").then(async (response) => update({ options: (await response.json()).options }));
