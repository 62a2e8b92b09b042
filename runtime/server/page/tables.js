// The project as CSV, with the columns of `ssd-deploy count --csv` under the same names.

import { project } from "./project.js";
import { isCurrent, namedRecord } from "./results.js";
import { settings } from "./state.js";

const cell = (value) => (typeof value === "number" ? String(value) : `"${(value ?? "").replaceAll('"', '""')}"`);
const csv = (rows) =>
  new Blob(
    rows.map((row) => `${row.map(cell).join()}\r\n`),
    { type: "text/csv" },
  );

// A spreadsheet runs a cell that starts like a formula.
const asText = (text, guard) => (/^[=+\-@\s]/.test(text) ? guard + text : text);
const pathOf = (photo) => asText(photo.name, "./");

// A photo whose count is out of date has a row with no numbers.
export function countTable() {
  const names = project.classes.map((kind) => kind.name);
  const classes = names.join() === settings.unnamed ? [] : names;
  const regions = new Set(project.photos.flatMap((photo) => photo.regions.map((region) => region.name)));
  const columns = [
    ["count", (row) => row.count],
    ...classes.map((name) => [`count ${name}`, (row) => row.classes[name]?.count]),
    ["low", (row) => row.range?.[0]],
    ["high", (row) => row.range?.[1]],
    ["check", (row) => [...new Set(row.check.map((reason) => reason.code))].join(" ")],
    ...[...regions].flatMap((region) => [
      [`count in ${region}`, (row) => row.regions[region]?.count],
      ...classes.map((name) => [`count ${name} in ${region}`, (row) => row.regions[region]?.classes[name]]),
    ]),
    ["model", (row) => row.model],
  ];
  const rows = project.photos.map((photo) => {
    const record = isCurrent(photo) ? namedRecord(photo) : null;
    const status = photo.checked ? "checked" : record ? "unchecked" : "not counted";
    return [pathOf(photo), status, photo.decisions.length, ...columns.map(([, read]) => record && read(record))];
  });
  return csv([["image", "status", "corrections", ...columns.map(([title]) => title)], ...rows]);
}

export function objectTable() {
  const rows = project.photos.filter(isCurrent).flatMap((photo) => {
    return namedRecord(photo).objects.map((o) => [pathOf(photo), asText(o.class, "'"), o.x, o.y, ...o.box, o.score]);
  });
  return csv([["image", "class", "x", "y", "x1", "y1", "x2", "y2", "score"], ...rows]);
}
