// The paper's Figure 1, drawn for this model: one layer of each stack, from the bottom up.

import { choice, el, shape, svg, text } from "dom";
import { group } from "keyboard";
import { strip } from "pictures";
import { blockName, figure, isTranslator, kindName, largest, STACKS, shortened } from "words";

const FILLS = {
  embedding: "#f3d3e4",
  positions: "#f3d3e4",
  self_attention: "#fbe0a6",
  cross_attention: "#fbe0a6",
  feed_forward: "#c2e0f4",
  norm: "#f0f0c4",
  output: "#cbe7d8",
};
const [WIDTH, GAP] = [112, 11]; // of a box, and between two

export function drawMap(context) {
  const { overview, state } = context;
  const sides = isTranslator ? ["source", "target"] : ["target"];
  const stacks = sides.map((side) => stackOf(context, side));
  const height = Math.max(...stacks.map((boxes) => boxes.at(-1).top)) + 52;
  const centres = isTranslator ? [80, 222] : [150];
  const parts = stacks.map((boxes, i) =>
    drawStack(context, sides[i], boxes, centres[i], height - 28),
  );
  const arrow = svg(
    "marker",
    {
      id: "arrow",
      viewBox: "0 0 8 8",
      refX: 7,
      refY: 4,
      orient: "auto",
      markerWidth: 5,
      markerHeight: 5,
    },
    svg("path", { d: "M0 0L8 4L0 8z", fill: "#4d555d" }),
  );
  const memory = isTranslator && drawMemory(stacks, centres, height - 28);
  return [
    sides.map((side) => layerChoices(context, side)),
    group(svg("svg", { width: 300, height }, arrow, parts, memory), false),
    overview.relative &&
      el(
        "p",
        { class: "key" },
        "Word order enters inside self-attention, by RoPE, ALiBi or T5's bias.",
      ),
    state.block !== null && drawOutput(overview, state),
  ];
}

const layersOf = (overview, side) => [
  ...new Set(
    overview.blocks.filter((b) => b.side === side && b.layer !== null).map((b) => b.layer),
  ),
];

/** Choosing a layer chooses its block of the same kind as the present one. */
function layerChoices({ overview, state, choose }, side) {
  const pick = (layer) => {
    const own = overview.blocks.filter((b) => b.side === side && b.layer === layer);
    const alike = own.find((b) => b.kind === overview.blocks[state.block]?.kind) ?? own[0];
    choose(overview.blocks.indexOf(alike));
  };
  const buttons = layersOf(overview, side).map((layer) =>
    choice(`layer-${side}-${layer}`, layer === state.layers[side], () => pick(layer), layer + 1),
  );
  const label = el("span", { class: "quiet" }, `${STACKS[side]} layer`);
  return buttons.length > 0 && group(el("div", { class: "row" }, label, buttons));
}

/** The boxes of one side, each with its `bottom` and `top` above the ground. */
function stackOf({ overview, state }, side) {
  const boxes = [];
  const add = (label, kind, height, more) => {
    const below = boxes.at(-1);
    const room = more.inLayer !== below?.inLayer || more.opens ? 2 * GAP : GAP;
    const bottom = below ? below.top + (more.joined ? 5 : room) : GAP;
    boxes.push({ label, kind, bottom, top: bottom + height, ...more });
  };
  overview.blocks.forEach((block, number) => {
    const inLayer = block.layer !== null;
    if (block.side !== side || (inLayer && block.layer !== state.layers[side])) return;
    const from = boxes.length; // where the residual connection branches off
    if (block.residual === "pre") add("Norm", "norm", 17, { inLayer, opens: true });
    const [opens, joined] = [block.residual === "post", block.residual === "pre"];
    add(kindName(block), block.kind, 30, { inLayer, number, opens, joined });
    const last = block.residual === "pre" ? "Add" : "Add & Norm";
    if (block.residual) add(last, "norm", 17, { inLayer, joined: true, from });
  });
  if (side === "target") add("Linear, softmax", "output", 30, { inLayer: false });
  else if (!boxes.length) add("Encoder", "other", 30, { inLayer: false });
  return boxes;
}

const wire = (d) => svg("path", { class: "wire", d, "marker-end": "url(#arrow)" });

function drawStack(context, side, boxes, x, ground) {
  const out = side === "source" ? -1 : 1; // residual connections run on the outer side
  const skips = boxes
    .filter((box) => box.from !== undefined)
    .map((box) => {
      const [start, end] = [
        ground - boxes[box.from].bottom + GAP,
        ground - (box.top + box.bottom) / 2,
      ];
      return wire(`M${x} ${start}h${out * (WIDTH / 2 + 12)}V${end}h${-out * 12}`);
    });
  const wires = boxes.map((box, i) => {
    const d = `M${x} ${ground - (boxes[i - 1]?.top ?? 0)}V${ground - box.bottom}`;
    return box.joined ? svg("path", { class: "wire", d }) : wire(d);
  });
  const layer = boxes.filter((box) => box.inLayer);
  const count = layersOf(context.overview, side).length;
  const frame =
    count > 0 &&
    svg("rect", {
      x: x - WIDTH / 2 - (out < 0 ? 19 : 6),
      y: ground - layer.at(-1).top - 7,
      width: WIDTH + 25,
      height: layer.at(-1).top - layer[0].bottom + 24,
      rx: 9,
      fill: "#f3f5f7",
      stroke: "#7b848d",
    });
  const name = `${STACKS[side]}${count ? `, ${count} layer${count > 1 ? "s" : ""}` : ""}`;
  const caption = svg("text", { x, y: ground + 12, "text-anchor": "middle" }, name);
  return [frame, wires, skips, boxes.map((box) => drawBox(context, box, x, ground)), caption];
}

function drawBox({ state, set, choose }, box, x, ground) {
  const place = {
    x: x - WIDTH / 2,
    y: ground - box.top,
    width: WIDTH,
    height: box.top - box.bottom,
  };
  const parts = [
    svg("rect", { ...place, rx: 5, fill: FILLS[box.kind] ?? "#e3e6ea" }),
    svg("text", { x, y: ground - (box.top + box.bottom) / 2 }, shortened(box.label, 15)),
  ];
  const look = { class: "box" };
  if (box.kind === "output")
    return shape(
      "block-output",
      state.block === null,
      () => set({ view: "prediction" }),
      look,
      parts,
    );
  if (box.number === undefined) return svg("g", look, parts);
  return shape(
    `block-${box.number}`,
    box.number === state.block,
    () => choose(box.number),
    look,
    parts,
  );
}

/** The encoder's output goes to cross-attention, as its keys and values. */
function drawMemory([encoder, decoder], [left, right], ground) {
  const top = ground - encoder.at(-1).top;
  return decoder
    .filter((box) => box.kind === "cross_attention")
    .map((box) => {
      const y = ground - (box.top + box.bottom) / 2;
      return wire(`M${left} ${top}v-16H${(left + right) / 2}V${y}H${right - WIDTH / 2}`);
    });
}

/** What `mt.record` kept for the chosen block, at the chosen token. */
function drawOutput(overview, state) {
  const block = overview.blocks[state.block];
  const vector = block.output[state[block.side]];
  const token = (block.side === "source" ? overview.source : overview.inputs)[state[block.side]];
  const length = el("span", { id: "output-length" }, figure(Math.hypot(...vector)));
  return el(
    "div",
    { class: "card" },
    el("h3", {}, blockName(block)),
    el("code", { id: "block-name" }, block.name),
    el(
      "p",
      { class: "quiet" },
      `${block.residual ? "The residual stream after its Add" : "Its output"}${block.residual === "post" ? " & Norm" : ""}, at “`,
      text(token),
      `”, is ${vector.length} numbers, of length `,
      length,
      ":",
    ),
    strip(vector, largest(vector), 270),
    el("p", { class: "key" }, "Blue is above zero, and orange below."),
  );
}
