// The ways in which files arrive: choosers, dropping and pasting.

import { $ } from "./dom.js";
import { openExemplarFile } from "./examples.js";
import { addFiles } from "./photos.js";
import { attempt } from "./state.js";

const named = (files) => [...files].map((file) => ({ file, name: file.webkitRelativePath || file.name }));

export function listenForFiles() {
  chooser("files", ["choose", "add-photos"], (files) => addFiles(named(files)));
  chooser("folder", ["add-folder"], (files) => addFiles(named(files)));
  chooser("exemplar-file", ["open-exemplars"], ([file]) => openExemplarFile(file));
  document.onpaste = ({ clipboardData: { files } }) => {
    const pasted = named(files);
    if (pasted.length) attempt(() => addFiles(pasted));
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    // The items can be read only during the event.
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const reading = items.map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry ? filesUnder(entry) : named([item.getAsFile()]);
    });
    if (items.length) attempt(async () => addFiles((await Promise.all(reading)).flat()));
  };
}

function chooser(id, buttons, take) {
  for (const button of buttons) $(button).onclick = () => $(id).click();
  $(id).onchange = () => {
    const files = [...$(id).files];
    $(id).value = "";
    if (files.length) attempt(() => take(files));
  };
}

async function filesUnder(entry) {
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), name: entry.fullPath.slice(1) }];
  const [reader, found] = [entry.createReader(), []];
  const readMore = () => new Promise(reader.readEntries.bind(reader)); // a hundred at a time
  for (let some = await readMore(); some.length; some = await readMore()) {
    found.push(...(await Promise.all(some.map(filesUnder))).flat());
  }
  return found;
}
