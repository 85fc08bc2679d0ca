// Numbers and the model's parts, in words.

import { page } from "data";

export const isTranslator = page.task === "translation";

export const ANSWER = { translation: "translation", generation: "continuation", filling: "answer" }[
  page.task
];

/** The answer that is scored. */
export const scoredName = ({ target }) => `${target ? "your" : "the model's original"} ${ANSWER}`;

export const STACKS = {
  source: "Encoder",
  target: page.task === "filling" ? "Encoder" : "Decoder",
};

const KINDS = {
  embedding: "Embedding",
  positions: "Positions",
  self_attention: "Self-attention",
  cross_attention: "Cross-attention",
  feed_forward: "Feed-forward",
  norm: "Norm",
};

/** A part that we do not know goes by the end of its name, such as "gate" or "adapters.0". */
export const kindName = (block) => KINDS[block.kind] ?? block.name.match(/[^.]*(\.\d+)*$/)[0];

export const layerName = (block) =>
  `${STACKS[block.side]}${block.layer === null ? "" : ` ${block.layer + 1}`}`;

export const blockName = (block) => `${layerName(block)}: ${kindName(block).toLowerCase()}`;

/** Python sends null for a number that is not finite. */
export function fixed(x, digits = 2) {
  if (!Number.isFinite(x)) return "not finite";
  return x
    .toFixed(digits)
    .replace(/^-(?=[0.]*$)/, "")
    .replace("-", "−");
}

/** Three significant digits, for numbers of any size. */
export function figure(x) {
  if (!Number.isFinite(x)) return "not finite";
  if (x === 0) return "0";
  const plain = Math.abs(x) >= 0.001 && Math.abs(x) < 999;
  return (plain ? x.toPrecision(3) : x.toExponential(2)).replaceAll("-", "−");
}

export const shortened = (word, most) =>
  [...word].length > most ? `${[...word].slice(0, most - 1).join("")}…` : word;

export const sum = (values) => values.reduce((a, b) => a + b, 0);

export const largest = (values) =>
  values.flat(Infinity).reduce((most, x) => Math.max(most, Math.abs(x)), 0);
