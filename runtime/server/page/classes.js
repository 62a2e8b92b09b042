// Changes to the classes.

import { checkedName, numberedName } from "./names.js";
import { edit, goTo, newClass, project, withChanged, without } from "./project.js";
import { resultOf } from "./results.js";
import { Refusal, settings } from "./state.js";

export function checkClassCount(count) {
  if (count > settings.most.classes) throw new Refusal(`A project has up to ${settings.most.classes} classes.`);
}

export function addClass() {
  checkClassCount(project.classes.length + 1);
  const kind = newClass(numberedName("class", project.classes), project.classes);
  edit({ classes: [...project.classes, kind] });
  goTo({ classId: kind.id, tool: "example" });
}

export function renameClass(id, typed) {
  edit({ classes: withChanged(project.classes, id, { name: checkedName(typed, without(project.classes, id)) }) });
}

export function removeClass(id) {
  if (project.photos.some((photo) => photo.checked && resultOf(photo).record.classes[id]?.count)) {
    throw new Refusal("Checked photos hold objects of this class. Uncheck them first.");
  }
  const ofOthers = (items) => items.filter((item) => item.classId !== id);
  edit({
    classes: without(project.classes, id),
    examples: ofOthers(project.examples),
    lessons: ofOthers(project.lessons),
    photos: project.photos.map((photo) => ({ ...photo, decisions: ofOthers(photo.decisions) })),
  });
}
