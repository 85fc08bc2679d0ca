// Every head at a glance, and then one of them.

import { drawSteps } from "attention_steps";
import { choice, el, scroller, svg } from "dom";
import { group } from "keyboard";
import { BLUE, heatMap, pixels, scale, shade, widest } from "pictures";
import { fixed, isTranslator, layerName, shortened } from "words";

export const title = "Attention";
export const chapter = "chapters 6 and 7, on attention and heads";
export const about =
  "Each position asks with a query, and takes a weighted sum of the values whose keys match it. " +
  "Each small picture is one head, with a row for each query, a column for each key, and dark for " +
  "a large weight. Choose a head here, and a token above.";

const KINDS = {
  encoder: "Encoder self-attention",
  decoder: isTranslator ? "Decoder self-attention" : "Self-attention",
  cross: "Cross-attention",
};

export async function draw(context) {
  const { overview, state, set } = context;
  const { calls } = await context.ask("attention");
  const call = chosenCall(calls, context);
  const head = Math.min(state.head ?? 0, call.weights.length - 1);
  const side = call.kind === "encoder" ? "source" : "target";
  const one = {
    call,
    head,
    query: state[side],
    queries:
      side === "source"
        ? overview.source
        : overview.inputs.map((token, i) => positionName(token, overview.labels[i])),
    keys: call.kind === "decoder" ? overview.inputs : overview.source,
    key: call.kind === "cross" ? state.source : -1,
    pick: (query) => set({ [side]: query }),
  };
  const style = (name, label) =>
    choice(`style-${name}`, (state.style ?? "lines") === name, () => set({ style: name }), label);
  const place = call.block === null ? call.name : layerName(overview.blocks[call.block]);
  const name = `${place || "The model"}: ${call.kind === "cross" ? "cross" : "self"}-attention`;
  return [
    group(
      el(
        "div",
        { class: "columns" },
        Object.keys(KINDS).map((kind) => drawGlance(context, calls, kind, one)),
      ),
    ),
    el("h2", { id: "head-name" }, `${name}, head ${head + 1}`),
    group(el("div", { class: "row" }, style("lines", "Lines"), style("heat", "Heat map"))),
    el(
      "div",
      { class: "columns" },
      state.style === "heat" ? drawHeat(one) : scroller("lines", drawLines(one)),
      drawSteps(one),
    ),
  ];
}

const positionName = (reads, predicts) =>
  reads === predicts
    ? reads
    : `\u2068${shortened(reads, 10)}\u2069 → \u2068${shortened(predicts, 12)}\u2069`;

/** The one that was picked here, or else the chosen block's, or the nearest before that block. */
function chosenCall(calls, { overview, state }) {
  if (calls[state.call]?.block === state.block || calls[state.call]?.block === null)
    return calls[state.call];
  const side = overview.blocks[state.block]?.side;
  const own = calls.filter((call) => overview.blocks[call.block]?.side === side);
  return own.findLast((call) => call.block <= state.block) ?? own[0] ?? calls[0];
}

function drawGlance({ state, choose }, calls, kind, chosen) {
  const own = calls.filter((call) => call.kind === kind);
  if (!own.length) return null;
  const heads = Math.max(...own.map((call) => call.weights.length));
  const size = Math.max(30, Math.min(62, Math.floor((isTranslator ? 270 : 560) / heads) - 2));
  const rows = own.map((call, layer) => {
    const cells = call.weights.map((weights, head) => {
      const [number, is] = [calls.indexOf(call), call === chosen.call && head === chosen.head];
      const pick = () => choose(call.block ?? state.block, { call: number, head });
      const label = { "aria-label": `${KINDS[kind]}, layer ${layer + 1}, head ${head + 1}` };
      // The square root makes small weights visible in so small a picture.
      const picture = pixels(
        weights.map((row) => row.map(Math.sqrt)),
        size,
        size,
      );
      return el("td", {}, choice(`head-${kind}-${layer}-${head}`, is, pick, picture, label));
    });
    return el("tr", {}, el("th", { scope: "row" }, `L${layer + 1}`), cells);
  });
  const numbers = Array.from({ length: heads }, (_, head) =>
    el("th", { scope: "col" }, `H${head + 1}`),
  );
  const grid = el(
    "table",
    { class: "heads" },
    el("tbody", {}, el("tr", {}, el("td"), numbers), rows),
  );
  return scroller(`glance-${kind}`, el("h3", {}, KINDS[kind]), grid);
}

function drawHeat({ call, head, query, queries, keys, pick }) {
  const weights = call.weights[head];
  const map = heatMap({
    id: "weights",
    rows: queries,
    columns: keys,
    colour: (i, j) => shade(BLUE, weights[i][j]),
    tip: (i, j) => `${queries[i]} looks at ${keys[j]}: ${fixed(weights[i][j], 3)}`,
    marked: [query, -1],
    pick,
  });
  return scroller("heat", map, scale(BLUE, 0, 1, "Weight:"));
}

function drawLines({ call, head, query, queries, keys, pick }) {
  const names = keys.map((key) => shortened(key, 14));
  const [left, span, pitch] = [Math.min(widest(queries), 170) + 8, 110, 21];
  const y = (i) => 44 + pitch * i;
  const lines = (i, stroke) =>
    call.weights[head][i].map((weight, j) => {
      const ends = { x1: left, y1: y(i), x2: left + span, y2: y(j) };
      const look = {
        stroke,
        "stroke-width": 0.5 + (i === query ? 6 : 2) * weight,
        opacity: Math.sqrt(weight),
      };
      return weight > 0.02 && svg("line", { ...ends, ...look });
    });
  const label = (name, i) => {
    const look = { class: i === query ? "click strong" : "click", "text-anchor": "end" };
    return svg("text", { x: left - 5, y: y(i), ...look, onclick: () => pick(i) }, name);
  };
  return svg(
    "svg",
    { width: left + span + widest(names) + 10, height: y(Math.max(queries.length, keys.length)) },
    svg("text", { x: left - 5, y: 18, class: "quiet", "text-anchor": "end" }, "Queries"),
    svg("text", { x: left + span + 5, y: 18, class: "quiet" }, "Keys"),
    queries.map((_, i) => i !== query && lines(i, "#a6adb5")),
    lines(query, `rgb(${BLUE})`),
    queries.map(label),
    names.map((name, j) => svg("text", { x: left + span + 5, y: y(j) }, name)),
  );
}
