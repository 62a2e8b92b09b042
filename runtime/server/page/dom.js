// Building the document. Text only ever goes in as text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// Keeps one row for each item, so that focus and half-typed names outlast a redraw.
export function showRows(list, items, make, update) {
  const rows = new Map([...list.children].map((row) => [row.dataset.id, row]));
  const wanted = new Set(items.map((item) => item.id));
  for (const [id, row] of rows) if (!wanted.has(id)) row.remove();
  let place = list.firstElementChild;
  for (const [index, item] of items.entries()) {
    const row = rows.get(item.id) ?? make(item);
    row.dataset.id ??= item.id;
    update(row, item, index);
    if (row === place) place = place.nextElementSibling;
    else list.insertBefore(row, place);
  }
}

export function nameField(label, rename) {
  const field = element("input", { ariaLabel: label, maxLength: 60 });
  field.onchange = () => rename(field.value);
  field.onkeydown = (event) => event.key === "Enter" && field.blur();
  return field;
}

export function showName(field, name) {
  if (document.activeElement !== field) field.value = name;
}

export const removeButton = (label, onclick) =>
  element("button", { className: "link", ariaLabel: label, onclick }, "×");

export const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
