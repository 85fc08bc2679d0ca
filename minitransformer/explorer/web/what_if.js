// Switching parts off, and the heads in the order of what that costs.

import { isServed } from "data";
import { cell, choice, el, onOneLine, row, scroller, table } from "dom";
import { group } from "keyboard";
import { bar, RED, shade } from "pictures";
import { ANSWER, blockName, fixed, kindName, largest, layerName, STACKS, scoredName } from "words";

export const title = "What if";
export const chapter = "chapters 7 and 15, on heads and ablations";
export const about =
  `Switch a part off, and the model writes its ${ANSWER} again without it: this is an ablation. ` +
  `Each switch shows its cost, which is how far log P of the original ${ANSWER} falls when it alone ` +
  "is off. The costs are for this sentence only, and one below zero means that the part was no help.";

export async function draw({ ask, overview, state, set }) {
  const off = state.off ?? [];
  const [{ switches }, changed] = await Promise.all([
    ask("what_if"),
    off.length ? ask(`what_if/${off.join("/")}`) : overview,
  ]);
  const heads = switches.filter((one) => one.kind === "head");
  const most = largest(heads.map((one) => one.cost)) || 1;

  function toggle(number) {
    const others = isServed ? (state.off ?? []).filter((other) => other !== number) : [];
    set({ off: state.off?.includes(number) ? others : [...others, number].sort((a, b) => a - b) });
  }
  function button(one, prefix = "switch", label = fixed(one.cost)) {
    const [number, name] = [switches.indexOf(one), nameOf(one, overview)];
    const more = { title: name, "aria-label": `${name}, cost ${fixed(one.cost)}` };
    if (prefix === "switch" && one.kind === "head" && !off.includes(number))
      more.style = `background: ${shade(RED, (0.45 * one.cost) / most)}`;
    return choice(`${prefix}-${number}`, off.includes(number), () => toggle(number), label, more);
  }

  const ranked = heads
    .toSorted((a, b) => b.cost - a.cost)
    .map((one, i) =>
      row(
        false,
        i + 1,
        el("th", {}, button(one, "ranked", nameOf(one, overview))),
        cell(bar(one.cost / most, fixed(one.cost, 3))),
      ),
    );
  const positions = switches
    .filter((one) => one.kind === "positions")
    .map((one) => button(one, "switch", `${nameOf(one, overview)}: ${fixed(one.cost)}`));
  const allOn = el(
    "button",
    { id: "all-on", type: "button", onclick: () => set({ off: [] }) },
    "Switch all on",
  );
  return [
    el(
      "div",
      { id: "changed", class: "card" },
      el(
        "p",
        {},
        "Off: ",
        off.map((number) => nameOf(switches[number], overview)).join("; ") || "nothing",
        ". ",
        allOn,
      ),
      el(
        "p",
        {},
        el("bdi", { id: "changed-output", class: "text" }, marked(changed.output, overview.output)),
      ),
      el(
        "p",
        { class: "quiet" },
        `log P of ${scoredName(overview)} was ${fixed(overview.log_p)}, and is now `,
        el("span", { id: "changed-log-p" }, fixed(changed.log_p)),
        ". New words are underlined.",
      ),
    ),
    switches.some((one) => one.shared) &&
      el(
        "p",
        { class: "note" },
        "This model uses some layers more than once. Their switches turn off every use.",
      ),
    !isServed &&
      el(
        "p",
        { class: "key" },
        "This file holds one switch at a time. The served page combines them.",
      ),
    el(
      "div",
      { class: "columns" },
      group(
        scroller(
          "switches",
          el("h2", {}, "The switches, with their costs"),
          el("p", { class: "row" }, positions),
          drawBoard(overview, state, switches, button),
        ),
        false,
      ),
      heads.length > 0 &&
        group(
          scroller(
            "ranking-box",
            el("h2", {}, "The heads, costliest first"),
            table("ranking", ["", "Head", "Cost"], ranked),
          ),
          false,
        ),
    ),
  ];
}

const headsName = ({ heads }) =>
  heads.length > 1 ? `${heads[0] + 1}–${heads.at(-1) + 1}` : `${heads[0] + 1}`;

const nameOf = (one, overview) =>
  partName(one, overview) + (one.shared ? " (shared: every use)" : "");

function partName(one, { blocks }) {
  const block = blocks[one.block];
  if (one.kind === "positions") return `${STACKS[block.side]} positions`;
  if (one.kind === "layer") return `${layerName(block)}, whole`;
  return blockName(block) + (one.kind === "head" ? ` H${headsName(one)}` : "");
}

function drawBoard(overview, state, switches, button) {
  const of = (number, kind) => switches.filter((one) => one.block === number && one.kind === kind);
  const heads = overview.blocks
    .map((_, number) => of(number, "head"))
    .reduce((a, b) => (b.length > a.length ? b : a));
  const rows = overview.blocks.map((block, number) => {
    const [layer, whole, own] = ["layer", "block", "head"].map((kind) =>
      of(number, kind).map((one) => button(one)),
    );
    if (!whole.length && !own.length) return null;
    const opens = overview.blocks[number - 1]?.layer !== block.layer;
    return row(
      number === state.block,
      opens && layerName(block),
      cell(layer),
      cell(kindName(block)),
      cell(whole),
      own.map((one) => cell(one)),
    );
  });
  return table(
    "board",
    ["", "Layer", "", "Block", ...heads.map((one) => `H${headsName(one)}`)],
    rows,
  );
}

function marked(output, before) {
  const old = new Set(onOneLine(before).split(/\s+/));
  return onOneLine(output)
    .split(/(\s+)/)
    .map((word) => (old.has(word) || !word.trim() ? word : el("mark", {}, word)));
}
