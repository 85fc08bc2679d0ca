// The backward pass of one token's loss, op by op.

import { el, fill, scroller, text } from "dom";
import { keepingPlace } from "keyboard";
import { heatMap, RED, scale, shade } from "pictures";
import { blockName, figure, fixed, isTranslator, largest, STACKS, sum } from "words";

export const title = "Backward";
export const chapter = "chapters 1 and 2, on backpropagation";
export const about =
  "The loss L of the chosen token is −log p. Its gradient flows back from the loss to the " +
  "embeddings, one op at a time, and dy stands for dL/dy. A large gradient means that a small " +
  "change there would change this token's probability a lot.";

const DECADES = 4; // of size, from white to the darkest colour

export async function draw(context) {
  const { overview, state } = context;
  const pass = await context.ask(`backward/${state.target}`);
  const last = pass.steps.length - 1;
  const [card, grids] = [el("div", { id: "op", class: "card" }), el("div", { class: "columns" })];
  const slider = el("input", {
    id: "step",
    type: "range",
    min: 0,
    max: last,
    "aria-label": "Op",
    oninput: () => go(slider.valueAsNumber),
  });

  function show(step, isWalking) {
    slider.value = Math.max(0, Math.min(step, last));
    const now = slider.valueAsNumber;
    fill(card, drawOp(pass, now));
    fill(
      grids,
      ["target", "source"].map((side) => drawGrid(context, pass, side, now, isWalking)),
    );
  }
  function go(step) {
    keepingPlace(() => show(step, true));
    state.step = slider.valueAsNumber;
    const { block } = pass.steps[state.step];
    const isBeforeBlocks = pass.reached.every((first) => first === null || first > state.step);
    if (block !== null || isBeforeBlocks) context.showBlock(block);
  }
  const nextBlock = () =>
    Math.min(last, ...pass.reached.filter((step) => step > slider.valueAsNumber));
  const button = (id, label, where) =>
    el("button", { id, type: "button", onclick: () => go(where()) }, label);

  // Until the user steps, the whole pass is shown, with the first op of the chosen block.
  show(state.step ?? pass.reached[state.block] ?? 0, state.step !== undefined);
  return [
    el(
      "h2",
      {},
      "The loss of “",
      text(overview.labels[state.target]),
      "” is ",
      el("span", { id: "loss" }, figure(pass.loss)),
    ),
    drawShares(overview, pass),
    el("h2", {}, "The engine's walk"),
    el(
      "div",
      { class: "row" },
      button("first-op", "Start at the loss", () => 0),
      button("previous-op", "Previous op", () => slider.valueAsNumber - 1),
      button("next-op", "Next op", () => slider.valueAsNumber + 1),
      button("next-block", "Next block", nextBlock),
      slider,
    ),
    card,
    grids,
    overview.blocks.length > 0 &&
      scale(
        RED,
        figure(largest(pass.sizes) / 10 ** DECADES),
        figure(largest(pass.sizes)),
        "Length of the gradient after each block and its Add, on a log scale:",
      ),
    el(
      "p",
      { class: "key" },
      "A dash is a block that the walk has not reached. The numbers are those of the framed column.",
    ),
  ];
}

/** Saliency: the length of the gradient at each input token's embedding, as a share of all. */
function drawShares(overview, pass) {
  const side = isTranslator ? "source" : "target";
  const own = overview.blocks.filter((block) => block.side === side);
  const first = own.find((block) => block.kind === "embedding") ?? own[0];
  if (!first) return null;
  const sizes = pass.sizes[overview.blocks.indexOf(first)];
  const [total, most] = [sum(sizes) || 1, largest(sizes) || 1];
  const tokens = (isTranslator ? overview.source : overview.inputs).map((token, i) =>
    el(
      "span",
      {},
      el("span", { class: "quiet" }, `${fixed((100 * sizes[i]) / total, 0)}%`),
      el("i", { style: `height: ${(44 * sizes[i]) / most}px` }),
      sizes[i] === most ? el("b", {}, text(token)) : text(token),
    ),
  );
  return [
    el(
      "p",
      {},
      `Which ${isTranslator ? "source " : ""}words mattered: each one's share of the gradient at `,
      el("code", {}, first.name),
      ".",
    ),
    el("div", { id: "shares", class: "row" }, tokens),
  ];
}

function drawOp(pass, now) {
  const { op, layer, shape, size } = pass.steps[now];
  return [
    el(
      "h3",
      {},
      `Op ${now + 1} of ${pass.steps.length}: `,
      el("span", { id: "op-name" }, op),
      layer && [" in ", el("code", { id: "op-layer" }, layer)],
    ),
    el(
      "p",
      {},
      `It receives a gradient of shape (${shape.join(", ")}) and length `,
      el("span", { id: "op-size" }, figure(size)),
      ".",
    ),
    el(
      "pre",
      { id: "formula" },
      pass.formulas[op] || "This op has no docstring, which is where its formula would be.",
    ),
  ];
}

function drawGrid({ overview, state, choose }, pass, side, now, isWalking) {
  const { blocks } = overview;
  const numbers = [...blocks.keys()].filter((number) => blocks[number].side === side).reverse();
  if (!numbers.length) return null;
  const most = largest(pass.sizes);
  const sizes = numbers.map((number) =>
    !isWalking || (pass.reached[number] ?? Infinity) <= now ? pass.sizes[number] : null,
  );
  const [rows, columns] = [
    numbers.map((number) => blockName(blocks[number])),
    side === "source" ? overview.source : overview.inputs,
  ];
  const map = heatMap({
    id: `gradients-${side}`,
    rows,
    columns,
    colour: (i, j) => sizes[i] && shade(RED, 1 + Math.log10(sizes[i][j] / most) / DECADES),
    tip: (i, j) => `${rows[i]}, at ${columns[j]}: ${figure(sizes[i][j])}`,
    margin: (i) => (sizes[i] ? figure(sizes[i][state[side]]) : "–"),
    marked: [numbers.indexOf(isWalking ? pass.steps[now].block : state.block), state[side]],
    pick: (i, j) => choose(numbers[i], side === "source" ? { source: j } : {}),
    room: columns.length > 10 ? 900 : 450,
  });
  return scroller(
    `grid-${side}`,
    el("h3", {}, `${STACKS[side]}, by the token that each position reads`),
    map,
  );
}
