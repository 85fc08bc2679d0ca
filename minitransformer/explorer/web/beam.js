// The tree of the beam search, and what the length penalty makes of its finished translations.

import { el, fill, numberCell, row, scroller, shape, svg, table, text } from "dom";
import { group } from "keyboard";
import { widest } from "pictures";
import { fixed, shortened } from "words";

export const title = "Beam";
export const chapter = "chapter 11, on translating";
export const about =
  "Beam search extends each prefix by one token, keeps the four with the highest log P, and prunes " +
  "the rest. Each column is a step, best first, with its three best losers dashed. Every token " +
  "lowers log P, so finished translations are compared after dividing by a length penalty.";

const FATES = {
  kept: "It stays in the beam.",
  finished: "It is finished.",
  hopeless: "It is dropped: no continuation could beat a translation that has finished.",
  pruned: "It is pruned: the beam is full of better prefixes.",
};
const MARKS = { kept: "", finished: " ■", hopeless: " ×", pruned: "" };
const [PITCH, HEIGHT, GAP] = [44, 36, 30];

export async function draw(context) {
  const { state, overview } = context;
  const { steps, alpha } = await context.ask("beam");
  const best = (step) => steps[step].findIndex((node) => node.best);
  const end = steps.findLastIndex((_, step) => best(step) >= 0);
  const own = overview.target ? end : Math.min(state.target, end);
  const [step, place] = state.node?.target === state.target ? state.node.at : [own, best(own)];
  const node = steps[step][place];
  const tree = scroller("tree", group(drawTree(context, steps, node)));
  requestAnimationFrame(() => reveal(tree, tree.querySelector('[aria-pressed="true"]')));
  return [
    tree,
    el(
      "p",
      { class: "key" },
      "Each box has its log P. The thick path won. ■ finished, × dropped, dashed pruned. The search rules out a few tokens, such as padding, so its log P can be a little above the one at the top of the page.",
    ),
    el(
      "p",
      { class: "card", id: "node" },
      `Step ${step + 1}: “`,
      text(node.text),
      `” has log P = ${fixed(node.log_p)}. ${FATES[node.fate]}`,
    ),
    el("h2", {}, "The length penalty"),
    drawFinished(state, steps, alpha),
  ];
}

function reveal(box, node) {
  const [outer, inner] = [box, node].map((element) => element.getBoundingClientRect());
  if (inner.left < outer.left || inner.right > outer.right)
    box.scrollLeft += inner.left - outer.left - outer.width / 2;
}

function drawTree({ state, set }, steps, chosen) {
  const name = (node) => shortened(node.token, 14) + MARKS[node.fate];
  const widths = steps.map((nodes) => Math.max(50, widest(nodes.map(name))) + 6);
  const lefts = [4];
  for (const width of widths) lefts.push(lefts.at(-1) + width + GAP);
  const middle = (place) => 24 + PITCH * place + HEIGHT / 2;

  const edges = steps.map((nodes, step) =>
    nodes.map((node, place) => {
      const [x, from, to] = [lefts[step], middle(node.parent), middle(place)];
      const d = `M${x - GAP} ${from}C${x - GAP / 2} ${from} ${x - GAP / 2} ${to} ${x} ${to}`;
      return step > 0 && svg("path", { d, class: `wire ${node.best ? "best" : node.fate}` });
    }),
  );
  const boxes = steps.map((nodes, step) =>
    nodes.map((node, place) => {
      const pick = () => set({ node: { at: [step, place], target: state.target } });
      const [x, y] = [lefts[step], middle(place)];
      return shape(
        `node-${step}-${place}`,
        node === chosen,
        pick,
        { class: `node ${node.fate} ${node.best ? "best" : ""}` },
        svg("rect", { x, y: y - HEIGHT / 2, width: widths[step], height: HEIGHT, rx: 5 }),
        svg("text", { x: x + 6, y: y - 8 }, name(node)),
        svg("text", { x: x + 6, y: y + 8, class: "quiet" }, fixed(node.log_p)),
      );
    }),
  );
  const numbers = steps.map((_, step) =>
    svg("text", { x: lefts[step], y: 10, class: "quiet" }, `Step ${step + 1}`),
  );
  const height = 24 + PITCH * Math.max(...steps.map((nodes) => nodes.length));
  return svg("svg", { width: lefts.at(-1), height }, numbers, edges, boxes);
}

function drawFinished(state, steps, searched) {
  const finished = steps.flatMap((nodes, step) =>
    nodes.filter((node) => node.fate === "finished").map((node) => ({ ...node, length: step + 1 })),
  );
  const [list, shown] = [scroller("finished-box"), el("output", { for: "alpha" })];
  const rank = (alpha) => {
    const penalty = (node) => ((5 + node.length) / 6) ** alpha;
    const score = (node) => node.log_p / penalty(node);
    const rows = finished
      .toSorted((a, b) => score(b) - score(a))
      .map((node, i) => {
        const numbers = [
          node.length,
          fixed(node.log_p),
          fixed(penalty(node)),
          fixed(score(node), 3),
        ];
        return row(
          i === 0,
          i + 1,
          el("td", { class: "wraps" }, text(node.text)),
          numbers.map(numberCell),
        );
      });
    state.alpha = alpha;
    fill(shown, `α = ${fixed(alpha, 1)}`);
    fill(
      list,
      table("finished", ["Rank", "Translation", "Tokens", "log P", "÷ penalty", "= score"], rows),
    );
  };
  rank(state.alpha ?? searched);
  const range = { type: "range", min: 0, max: 3, step: 0.1, value: state.alpha };
  const slider = el("input", { id: "alpha", ...range, oninput: () => rank(slider.valueAsNumber) });
  return [
    el(
      "p",
      {},
      `The penalty is ((5 + tokens) / 6)^α, and the search used α = ${searched}. Move α to rank the same translations again; 0 is no penalty.`,
    ),
    el("label", { class: "row" }, "Try", slider, shown),
    list,
  ];
}
