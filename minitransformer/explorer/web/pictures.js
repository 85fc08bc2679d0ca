// Numbers as pictures. Each scale runs from light to dark, so it reads in any colour vision.

import { el, svg } from "dom";
import { figure, shortened } from "words";

export const BLUE = [8, 64, 129];
export const RED = [140, 25, 0];
const ORANGE = [214, 110, 0];

/** White at 0, and the colour itself at 1. */
const mixed = (colour, share) =>
  colour.map((c) => Math.round(255 + (c - 255) * Math.min(share, 1)));

export const shade = (colour, share) => `rgb(${mixed(colour, Math.max(share || 0, 0))})`;

/** A pixel for each entry of a matrix, stretched to the given size. */
export function pixels(rows, width, height, colourOf = (x) => mixed(BLUE, x)) {
  const style = `width: ${width}px; height: ${height}px`;
  const canvas = el("canvas", { width: rows[0].length, height: rows.length, style });
  const image = new ImageData(canvas.width, canvas.height);
  rows.flat().forEach((x, i) => {
    image.data.set([...colourOf(x), 255], 4 * i);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** A vector as a strip: blue above zero, orange below. Its numbers are in the tooltip. */
export function strip(vector, most, width = 96) {
  const colourOf = (x) => mixed(x < 0 ? ORANGE : BLUE, Math.abs(x) / (most || 1));
  const canvas = pixels([vector], width, 14, colourOf);
  canvas.title = vector.slice(0, 64).map(figure).join(", ") + (vector.length > 64 ? ", …" : "");
  if (vector.length > width) canvas.style.imageRendering = "auto"; // or some would be left out
  return canvas;
}

/** Its children, over a bar of this share of the width. */
export function bar(share, children, kind = "") {
  const end = `${100 * Math.max(share || 0, 0)}%`;
  const style = `background: linear-gradient(to right, #a9cdec ${end}, transparent ${end})`;
  return el("span", { class: `bar ${kind}`, style }, children);
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "bold 14px system-ui, sans-serif"; // as in a drawing, at its widest

export const widest = (words) =>
  Math.ceil(Math.max(0, ...words.map((word) => ruler.measureText(word).width)));

/**
 * A matrix with a label for each row and column. `colour(i, j)` may be null, for an empty cell.
 * `marked` is a [row, column] to frame, and `margin(i)` is written at the end of row i.
 */
export function heatMap({ id, rows, columns, colour, tip, marked, pick, margin, room = 900 }) {
  const [names, heads] = [
    rows.map((name) => shortened(name, 30)),
    columns.map((name) => shortened(name, 14)),
  ];
  const [left, top, right] = [widest(names) + 10, widest(heads) + 10, margin ? 80 : 4];
  const w = Math.max(14, Math.min(34, Math.floor((room - left - right) / heads.length)));
  const h = rows.length > 30 ? 16 : 21;
  const [width, height] = [w * heads.length, h * rows.length];
  const strong = (is) => (is ? "strong" : undefined);

  const lines = names.map((name, i) => {
    const cells = heads.map((_, j) => {
      const fill = colour(i, j);
      const place = { x: w * j, y: h * i, width: w, height: h };
      return (
        fill &&
        svg(
          "rect",
          { ...place, fill, class: "click", onclick: () => pick(i, j) },
          svg("title", {}, tip(i, j)),
        )
      );
    });
    const middle = { y: h * (i + 0.5), class: strong(i === marked[0]) };
    const label = svg("text", { x: -6, ...middle, "text-anchor": "end" }, name);
    return svg(
      "g",
      { "data-row": i },
      label,
      cells,
      margin && svg("text", { x: width + 6, ...middle }, margin(i)),
    );
  });
  const labels = heads.map((name, j) => {
    const transform = `translate(${w * (j + 0.5)} -5) rotate(-90)`;
    return svg("text", { transform, class: strong(j === marked[1]) }, name);
  });
  const frames = [
    svg("rect", { class: "wire", width, height, "pointer-events": "none" }),
    marked[0] >= 0 && svg("rect", { class: "frame", y: h * marked[0], width, height: h }),
    marked[1] >= 0 && svg("rect", { class: "frame", x: w * marked[1], width: w, height }),
  ];
  const size = { width: left + width + right, height: top + height + 3 };
  return svg(
    "svg",
    { id, ...size },
    svg("g", { transform: `translate(${left} ${top})` }, labels, lines, frames),
  );
}

/** The key to a scale of colour. */
export function scale(colour, low, high, meaning) {
  const style = `background: linear-gradient(to right, white, rgb(${colour}))`;
  const ramp = el("span", {
    class: "bar",
    style: `${style}; height: 12px; border: 1px solid grey`,
  });
  return el("p", { class: "key" }, `${meaning} ${low} `, ramp, ` ${high}`);
}
