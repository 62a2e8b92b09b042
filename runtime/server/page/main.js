// Starts the page.

import { startControls } from "./controls.js";
import { cancelCounts, keepCounting } from "./counting.js";
import { $, setText } from "./dom.js";
import { startDownloads } from "./downloads.js";
import { listenToKeys } from "./keys.js";
import { listenForFiles } from "./opening.js";
import { startPhotoList } from "./photo_list.js";
import { listenToPointers } from "./pointer.js";
import { loadProject } from "./project.js";
import { loadResults } from "./results.js";
import { json, request } from "./server.js";
import { startSidePanel } from "./side_panel.js";
import { startStage } from "./stage.js";
import { changed, settings } from "./state.js";
import { closeStorage, openStorage } from "./storage.js";
import { startSummary } from "./summary.js";

const tabs = new BroadcastChannel("ssd-deploy");

function stop(reason) {
  closeStorage();
  setText($("stopped-text"), reason);
  $("stopped").showModal();
}

// Two tabs would each save their own project over the other's.
function yieldToNewerTabs() {
  tabs.onmessage = () => {
    cancelCounts();
    stop("The project is now open in another tab. Reload to go on here.");
  };
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}

$("reload").onclick = () => location.reload();
$("stopped").onclose = () => location.reload();
tabs.postMessage("opened");
try {
  Object.assign(settings, await json(request("page/settings")));
  await openStorage();
  await loadProject();
  await loadResults();
  yieldToNewerTabs();
  keepCounting();
  startStage();
  startControls();
  startSummary();
  startPhotoList();
  startSidePanel();
  startDownloads();
  listenToPointers();
  listenToKeys();
  listenForFiles();
  changed();
  document.body.dataset.ready = "";
} catch (error) {
  stop(error.message);
}
