// Classes with their examples, the corrections, and the current photo's regions.

import { addClass, removeClass, renameClass } from "./classes.js";
import { $, element, nameField, plural, removeButton, setText, showName, showRows } from "./dom.js";
import { colourOf } from "./drawing.js";
import { removeExample } from "./examples.js";
import { canCount, currentPhoto, goTo, NOT, project } from "./project.js";
import { removeRegion, renameRegion, shareRegions } from "./regions.js";
import { countText, resultOf } from "./results.js";
import { attempt, changed, onChange, settings, ui } from "./state.js";
import { forgetLessons, teachFrom } from "./teaching.js";

export function startSidePanel() {
  $("add-class").onclick = () => attempt(addClass);
  $("teach").onclick = () => attempt(() => teachFrom(currentPhoto()));
  $("forget").onclick = () => attempt(forgetLessons);
  $("share-regions").onclick = () => attempt(() => shareRegions(currentPhoto()));
  document.addEventListener("focusout", changed); // puts back a name that was refused
  onChange(() => {
    const photo = currentPhoto();
    const record = photo && resultOf(photo)?.record;
    showClasses(record);
    showTeaching(photo);
    showRegions(photo, record);
  });
}

function showClasses(record) {
  const kinds = settings.findsObjects ? [...project.classes, { id: NOT }] : project.classes;
  showRows($("classes"), kinds, makeClass, (row, { id, name }, index) => {
    const [swatch, field, count, remove] = row.firstChild.children;
    row.ariaCurrent = id === ui.classId;
    setText(swatch, String(id === NOT ? 0 : index + 1));
    swatch.ariaLabel = `Choose ${name ?? "what not to count"}`;
    if (id !== NOT) {
      showName(field, name);
      setText(count, record?.classes[id] ? countText(record.classes[id]) : "");
      remove.hidden = project.classes.length === 1;
    }
    showRows(
      row.lastChild,
      project.examples.filter((example) => example.classId === id),
      makeThumbnail,
      () => {},
    );
  });
}

function makeClass({ id }) {
  const swatch = element("button", { className: "swatch" });
  swatch.style.background = colourOf(id);
  const parts =
    id === NOT
      ? [element("span", { className: "title" }, "Do not count")]
      : [
          nameField("The class's name", (name) => attempt(() => renameClass(id, name))),
          element("b"),
          removeButton("Remove this class", () => attempt(() => removeClass(id))),
        ];
  const choose = (event) => event.target.matches(".link") || goTo({ classId: id });
  const entry = element("div", { className: "entry", onclick: choose }, swatch, ...parts);
  return element("li", {}, entry, element("div", { className: "thumbnails" }));
}

function makeThumbnail({ id, thumbnail }) {
  const picture = element("img", { src: thumbnail, alt: "Remove this example" });
  return element("button", { title: picture.alt, onclick: () => attempt(() => removeExample(id)) }, picture);
}

function showTeaching(photo) {
  const [here, followed] = [photo?.decisions.length ?? 0, project.lessons.length];
  $("teaching").hidden = !here && !followed;
  $("teach").disabled = !here || !canCount();
  $("forget").hidden = !followed;
  setText($("lessons"), `${plural(here, "correction")} on this photo. Unchecked photos follow ${followed || "none"}.`);
}

function showRegions(photo, record) {
  $("regions-section").hidden = !photo?.regions.length;
  $("share-regions").hidden = project.photos.length < 2;
  showRows($("regions"), photo?.regions ?? [], makeRegion, (row, { id, name }) => {
    showName(row.firstChild, name);
    setText(row.children[1], record?.regions[id] ? countText(record.regions[id]) : "");
  });
}

function makeRegion({ id }) {
  const field = nameField("The region's name", (name) => attempt(() => renameRegion(currentPhoto(), id, name)));
  const remove = removeButton("Remove this region", () => attempt(() => removeRegion(currentPhoto(), id)));
  return element("li", { className: "entry" }, field, element("b"), remove);
}
