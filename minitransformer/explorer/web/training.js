// The run's curves, and the sentence at each checkpoint.

import { el, numberCell, row, scroller, svg, table, text } from "dom";
import { BLUE, heatMap, scale, shade } from "pictures";
import { ANSWER, figure, fixed, scoredName } from "words";

export const title = "Training";
export const chapter = "chapter 10, on training";
export const about =
  "The curves show how training went, and dotted lines mark the checkpoints that the run kept. " +
  "Below, each of those checkpoints is given the same sentence. Label smoothing and dropout count " +
  "only in the training loss, so the validation loss can lie below it.";

const CHARTS = {
  "Loss per token": ["loss", "valid_loss"],
  "Validation BLEU": ["valid_bleu"],
  "Validation perplexity": ["valid_perplexity"],
  "Learning rate": ["lr"],
};

export async function draw({ ask, overview, state, set }) {
  const { curves, checkpoints, unread } = await ask("training");
  const steps = checkpoints.map(({ step }) => step).filter((step) => step !== null);
  const names = checkpoints.map(({ step }) =>
    step === null ? "This model" : `Step ${step.toLocaleString("en")}`,
  );
  const charts = Object.entries(CHARTS).filter(
    ([name, keys]) =>
      keys.some((key) => curves[key]) && !(curves.valid_bleu && name.endsWith("perplexity")),
  );
  const rows = checkpoints.map(({ output, log_p }, i) =>
    row(false, names[i], el("td", { class: "wraps" }, text(output)), numberCell(fixed(log_p))),
  );
  const map = heatMap({
    id: "learning",
    rows: names,
    columns: overview.labels,
    colour: (i, j) => shade(BLUE, checkpoints[i].p[j]),
    tip: (i, j) => `${names[i]}, ${overview.labels[j]}: ${figure(checkpoints[i].p[j])}`,
    margin: (i) => figure(checkpoints[i].p[state.target]),
    marked: [-1, state.target],
    pick: (_, j) => set({ target: j }),
  });
  return [
    el(
      "div",
      { id: "curves", class: "columns" },
      charts.map(([name, keys]) => drawChart(name, keys, curves, steps)),
    ),
    !charts.length && el("p", { class: "note" }, "This run has no log of its training."),
    el("h2", {}, "The sentence at each checkpoint"),
    unread.length > 0 &&
      el("p", { class: "note" }, `These steps' checkpoints cannot be read: ${unread.join(", ")}.`),
    scroller(
      "checkpoints-box",
      table(
        "checkpoints",
        ["Weights", `Its own ${ANSWER}`, `log P of ${scoredName(overview)}`],
        rows,
      ),
    ),
    el("h2", {}, "Each token's probability, as training went on"),
    scroller("learning-box", map, scale(BLUE, 0, 1, "Probability:")),
  ];
}

/** A round number at or above x. */
function rounded(x) {
  const unit = 10 ** Math.floor(Math.log10(x || 1));
  return unit * [1, 2, 4, 6, 8, 10].find((multiple) => unit * multiple >= x * 0.999999);
}

function drawChart(name, keys, curves, marks) {
  const own = keys.filter((key) => curves[key]);
  const points = own.flatMap((key) => curves[key]);
  const [last, top] = [
    Math.max(1, ...marks, ...points.map(([step]) => step)),
    rounded(Math.max(...points.map(([, value]) => value))),
  ];
  const [x, y] = [(step) => 56 + (216 * step) / last, (value) => 160 - (150 * value) / top];
  const ticks = [0, top / 2, top].map((value) => [
    svg("path", { d: `M${x(0)} ${y(value)}H${x(last)}`, stroke: "#c4cad1" }),
    svg(
      "text",
      { x: x(0) - 5, y: y(value), class: "quiet", "text-anchor": "end" },
      Number(value.toPrecision(3)),
    ),
  ]);
  const lines = own.map((key) => {
    const [valid, places] = [
      key.startsWith("valid"),
      curves[key].map(([step, value]) => [x(step), y(value)]),
    ];
    const stroke = valid ? "#b85c00" : `rgb(${BLUE})`;
    const dots =
      (valid || places.length === 1) &&
      places.map(([cx, cy]) => svg("circle", { cx, cy, r: 3.5, fill: stroke }));
    return [
      svg("polyline", { points: places.join(" "), fill: "none", stroke, "stroke-width": 2 }),
      dots,
    ];
  });
  const ending = (key) => {
    const kind =
      keys.length === 1 ? "Last" : key === "loss" ? "Training (line)" : "Validation (dots)";
    return el(
      "div",
      { class: "key" },
      `${kind}: `,
      el("span", { id: `last-${key}` }, figure(curves[key].at(-1)[1])),
    );
  };
  const chart = svg(
    "svg",
    { width: 284, height: 184, role: "img", "aria-label": name },
    ticks,
    marks.map((step) =>
      svg("path", { d: `M${x(step)} 10V160`, class: "wire", "stroke-dasharray": "1 4" }),
    ),
    lines,
    svg("text", { x: x(0), y: 174, class: "quiet" }, 0),
    svg(
      "text",
      { x: x(last), y: 174, class: "quiet", "text-anchor": "end" },
      `step ${last.toLocaleString("en")}`,
    ),
  );
  return el("div", {}, el("h3", {}, name), chart, own.map(ending));
}
