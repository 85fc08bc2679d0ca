// The top of the page: the model's answer, and the tokens to choose from.

import { page } from "data";
import { choice, el, text } from "dom";
import { group } from "keyboard";
import { ANSWER, fixed, isTranslator } from "words";

export function drawResult({ overview }) {
  const logP = el(
    "span",
    { class: "quiet" },
    " log P = ",
    el("span", { id: "log-p" }, fixed(overview.log_p)),
  );
  const follow = isTranslator ? "Every view but the beam follows" : "The views follow";
  const [own, yours] = [text(overview.output, "output"), text(overview.target)];
  const isEmpty = page.task === "filling" && !overview.output;
  return [
    el(
      "p",
      {},
      isEmpty ? "All tokens together:" : `The model's ${ANSWER}: `,
      own,
      !overview.target && logP,
    ),
    overview.target !== "" && el("p", {}, `${follow} your ${ANSWER}: `, yours, logP),
    overview.notes.map((note) => el("p", { class: "note" }, note)),
  ];
}

export function drawTokens({ overview, state, set }) {
  const line = (side, heading, faces) => {
    const chips = faces.map((face, i) =>
      choice(`${side}-${i}`, i === state[side], () => set({ [side]: i }), face),
    );
    return [
      heading,
      group(el("div", { class: "row", role: "group", "aria-label": `${side} tokens` }, chips)),
    ];
  };
  const source = overview.source.map((token) => el("bdi", {}, token));
  // A position reads one token and predicts another. For BERT they differ only at a blank.
  const target = overview.labels.map((token, i) => {
    const same = page.task === "filling" && token === overview.inputs[i];
    return [
      el("small", {}, el("bdi", {}, same ? "\u00a0" : overview.inputs[i])),
      el("bdi", {}, token),
    ];
  });
  const both = el("span", { class: "quiet" }, el("small", {}, "Reads"), "Predicts");
  return [
    isTranslator && line("source", el("span", { class: "quiet" }, "Source"), source),
    line("target", both, target),
  ];
}
