// The likeliest tokens after each layer, and each output token's rivals.

import { cell, choice, el, numberCell, row, scroller, table, token } from "dom";
import { group } from "keyboard";
import { bar } from "pictures";
import { figure, fixed, STACKS } from "words";

export const title = "Prediction";
export const chapter = "chapters 5 and 9, on softmax and the whole model";
export const about =
  "Each layer adds to a vector, which the output layer turns into a probability for every token. " +
  "Here each layer's vector is sent to the output layer early, to show the prediction forming. " +
  "This is called the logit lens; only the last layer was trained to be read in this way.";

export async function draw({ ask, overview, state, set }) {
  const { stages } = await ask("prediction");
  const [t, last, block] = [state.target, stages.at(-1), overview.blocks[state.block]];

  const layers = stages.map((stage) => {
    const name = stage.layer === null ? "Output" : `${STACKS.target} ${stage.layer + 1}`;
    const chosen = block?.side === "target" && block.layer === stage.layer;
    const own = [figure(Math.exp(stage.label_log_p[t])), stage.label_rank[t]].map(numberCell);
    return row(chosen, name, guesses(stage, t), own);
  });
  const places = last.tokens[t].map((_, i) => (i ? `${i + 1}.` : "Likeliest"));

  const tokens = overview.labels.map((word, i) => {
    const p = Math.exp(last.label_log_p[i]);
    const name = choice(`predicted-${i}`, i === t, () => set({ target: i }), token(word));
    const rivals = guesses(last, i)
      .filter((_, place) => !last.is_label[i][place])
      .slice(0, 3);
    const logP = fixed(last.label_log_p[i]);
    return row(
      i === t,
      name,
      cell(bar(p, figure(p))),
      numberCell(overview.scored.includes(i) ? logP : `(${logP})`),
      rivals,
    );
  });
  const label = () => ["“", token(overview.labels[t]), "”"];
  return [
    el("h2", {}, "Predicting ", label(), ", layer by layer"),
    scroller("lens-box", table("lens", ["After", ...places, ["p of ", label()], "Rank"], layers)),
    el("h2", {}, "Each token, and its rivals"),
    el(
      "p",
      { class: "key" },
      "The column log p adds up to log P",
      overview.scored.length < tokens.length && ", without those in brackets, which were given",
      ".",
    ),
    scroller(
      "rivals-box",
      group(table("rivals", ["Token", "Probability", "log p", "Rivals", "", ""], tokens)),
    ),
  ];
}

function guesses(stage, position) {
  return stage.tokens[position].map((word, place) => {
    const p = stage.p[position][place];
    const name = stage.is_label[position][place] ? el("b", {}, token(word)) : token(word);
    return cell(bar(p, [name, el("span", { class: "quiet" }, fixed(p, 3))], "guess"));
  });
}
