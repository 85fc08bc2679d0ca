// The page's state, and the loop that redraws it. A view is a module with a `title`, an `about`,
// a `chapter`, and `draw(context)`.

import * as attention from "attention";
import * as backward from "backward";
import * as beam from "beam";
import { asking, isServed, page } from "data";
import { byId, choice, el, fill } from "dom";
import { group, keepingPlace } from "keyboard";
import { drawMap } from "map";
import * as prediction from "prediction";
import { drawResult, drawTokens } from "tokens";
import * as training from "training";
import * as what_if from "what_if";

const VIEWS = { attention, prediction, beam, backward, what_if, training };
const FIELDS = {
  translation: ["Sentence", "Your own translation, to be scored (optional)"],
  generation: ["Text to continue", "Your own continuation, to be scored (optional)"],
  filling: ["Text, with [MASK] for each blank", "Your own word for each blank (optional)"],
};

let context = null; // of the sentence that is shown
let latest = 0; // counts the jobs, so that a slow one cannot draw over a newer one

/** Say that we are computing while `job` runs. It returns a function that shows its result. */
async function working(job) {
  const number = ++latest;
  byId("status").textContent = "Computing…";
  document.body.setAttribute("aria-busy", true);
  let problem = "";
  try {
    const show = await job();
    if (number === latest) keepingPlace(show);
  } catch (error) {
    problem = error.message;
  }
  if (number !== latest) return;
  if (problem) fill(byId("view")); // what it showed is about something else
  byId("error").textContent = problem;
  byId("status").textContent = "";
  document.body.setAttribute("aria-busy", false);
}

function open(sentence, target) {
  const ask = asking(sentence, target);
  byId("main").hidden = true;
  working(async () => {
    const overview = await ask("overview");
    return () => {
      context = { ask, overview, state: firstState(overview), set, choose, showBlock };
      showBlock(firstBlock(overview.blocks));
      fill(byId("result"), drawResult(context));
      fill(byId("view"));
      byId("main").hidden = false;
      set({});
    };
  });
}

/**
 * All views share the chosen `view`, the `source` and `target` positions, the `block`, and the
 * `layers` that the map shows. Each adds its own choices, once the user makes them: `call`, `head`
 * and `style` (attention), `node` and `alpha` (beam), `step` (backward) and `off` (what if).
 */
function firstState({ views, scored }) {
  const view = views.includes(context?.state.view) ? context.state.view : views[0];
  const target = scored[page.task === "translation" ? Math.min(1, scored.length - 1) : 0];
  return { view, source: 0, target, block: null, layers: { source: 0, target: 0 } };
}

function firstBlock(blocks) {
  const kinds = blocks.map((block) => block.kind);
  const places = [
    kinds.lastIndexOf("cross_attention"),
    kinds.indexOf("self_attention"),
    kinds.length - 1,
  ];
  return places.find((place) => place >= 0) ?? null;
}

/** Change the state, and redraw. */
function set(changes) {
  const { overview, state } = context;
  if (changes.view && changes.view !== state.view) fill(byId("view"));
  const view = VIEWS[Object.assign(state, changes).view];
  const tab = (name) =>
    choice(`tab-${name}`, name === state.view, () => set({ view: name }), VIEWS[name].title);
  keepingPlace(() => {
    fill(byId("tokens"), drawTokens(context));
    fill(byId("map"), drawMap(context));
    fill(byId("tabs"), group(el("div", { class: "row" }, overview.views.map(tab))));
    fill(byId("about"), view.about, " ", el("cite", {}, `See the course's ${view.chapter}.`));
  });
  working(async () => {
    const drawn = await view.draw(context);
    return () => fill(byId("view"), drawn);
  });
}

/** Mark a block on the map, and redraw nothing else. */
function showBlock(number) {
  const { overview, state } = context;
  const block = overview.blocks[number];
  state.block = number;
  if (block && block.layer !== null) state.layers[block.side] = block.layer;
  keepingPlace(() => fill(byId("map"), drawMap(context)));
}

/** The user has chosen a block, which ends any finer choice within a view. */
function choose(number, changes = {}) {
  showBlock(number);
  set({ call: undefined, step: undefined, ...changes });
}

document.title = `${page.title}: minitransformer explore`;
byId("title").textContent = page.title;
["sentence", "target"].forEach((name, i) => {
  byId(`${name}-label`).textContent = FIELDS[page.task][i];
  Object.assign(byId(name), { value: page[name], readOnly: !isServed });
});
byId("run").hidden = !isServed;
byId("target").parentElement.hidden = !isServed;
byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (isServed) open(byId("sentence").value, byId("target").value);
});
byId("form").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return; // as in typing Chinese
  event.preventDefault();
  byId("form").requestSubmit();
});
if (page.sentence) open(page.sentence, page.target);
else byId("sentence").focus();
