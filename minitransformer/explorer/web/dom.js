// Making elements. A string always becomes a text node, so users' text is never read as HTML.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replace the children. They may come in nested lists, in which false and null are skipped. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child !== null && child !== undefined) element.append(child);
  }
  return element;
}

export const byId = (id) => document.getElementById(id);

export const el = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Users' text, which keeps its own direction of writing. */
export const text = (words, id) => el("bdi", { class: "text", id }, onOneLine(words));

export const onOneLine = (words) => words.replaceAll("\n", "↵");

/** The same for a token, which is never broken across lines. */
export const token = (name) => el("bdi", { class: "token" }, name);

/** One of several choices. By its `id` it gets the focus back after a redraw. */
export const choice = (id, chosen, onclick, label, more = {}) =>
  el("button", { id, type: "button", "aria-pressed": chosen, onclick, ...more }, label);

/** The same, in a drawing. */
export function shape(id, chosen, onclick, more, ...children) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onclick();
  };
  const button = { id, role: "button", "aria-pressed": chosen, tabindex: 0, onclick, onkeydown };
  return svg("g", { ...button, ...more }, children);
}

export const scroller = (id, ...children) => el("div", { id, class: "scroll" }, children);

export function table(id, headings, rows, ...more) {
  const heading = (name) => el("th", { scope: "col" }, name);
  const head = el("thead", {}, el("tr", {}, headings.map(heading)));
  return el("table", { id, class: "ruled" }, head, el("tbody", {}, rows), more);
}

export const row = (chosen, heading, ...cells) =>
  el("tr", { class: chosen ? "chosen" : undefined }, el("th", { scope: "row" }, heading), cells);

export const cell = (...children) => el("td", {}, children);

export const numberCell = (value) => el("td", { class: "number" }, value);
