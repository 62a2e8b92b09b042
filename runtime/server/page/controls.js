// The toolbar, and what floats over the photo.

import { $, setText } from "./dom.js";
import { ZOOM_STEP } from "./keys.js";
import { openSample } from "./photos.js";
import { canRedo, canUndo, eraseHistory, goTo, project, redo, undo } from "./project.js";
import { attempt, onChange, setUi, ui } from "./state.js";
import { fit, zoom } from "./view.js";

const ACTIONS = {
  undo,
  redo,
  sample: openSample,
  erase: () => confirm("Erase all earlier photos and counts? This cannot be undone.") && eraseHistory(),
  "zoom-in": () => zoom(ZOOM_STEP),
  "zoom-out": () => zoom(1 / ZOOM_STEP),
  "zoom-fit": () => fit(),
};

export function startControls() {
  for (const [id, action] of Object.entries(ACTIONS)) $(id).onclick = () => attempt(action);
  for (const button of $("tools").children) button.onclick = () => goTo({ tool: button.dataset.tool });
  $("shape").onchange = () => goTo({ shape: $("shape").value });
  $("notice-close").onclick = () => setUi({ notice: null });
  $("notice-retry").onclick = () => attempt(ui.notice.retry);
  onChange(show);
}

function show() {
  const isEmpty = !project.photos.length;
  for (const button of $("tools").children) {
    Object.assign(button, { ariaPressed: button.dataset.tool === ui.tool, disabled: isEmpty });
  }
  Object.assign($("shape"), { value: ui.shape, hidden: isEmpty || ui.tool !== "region" });
  $("undo").disabled = !canUndo();
  $("redo").disabled = !canRedo();
  $("welcome").hidden = !isEmpty;
  $("zoom").hidden = isEmpty;
  $("erase").hidden = !canUndo() && !canRedo();
  $("notice").hidden = !ui.notice;
  $("notice-retry").hidden = !ui.notice?.retry;
  setText($("notice-text"), ui.notice?.text ?? "");
}
