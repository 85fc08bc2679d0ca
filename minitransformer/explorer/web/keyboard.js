// The keyboard: Tab goes from one group of choices to the next, and the arrows move within one.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Make the choices inside `element` one group. With `follows`, to move is also to choose. */
export function group(element, follows = true) {
  const choices = [...element.querySelectorAll("[aria-pressed]")];
  const enterAt = (entry) => {
    for (const one of choices) one.tabIndex = one === entry ? 0 : -1;
  };
  enterAt(choices.find((one) => one.getAttribute("aria-pressed") === "true") ?? choices[0]);
  element.addEventListener("keydown", (event) => {
    const { target, key, altKey } = event;
    if (!choices.includes(target) || altKey) return;
    const ends = { Home: choices[0], End: choices.at(-1) };
    const next = key in ARROWS ? neighbour(choices, target, ARROWS[key]) : ends[key];
    if (!next) return;
    event.preventDefault();
    enterAt(next);
    next.focus();
    if (follows) next.dispatchEvent(new Event("click"));
  });
  return element;
}

/** The nearest choice straight ahead on the screen, or else the next or last one in order. */
function neighbour(choices, from, [dx, dy]) {
  const a = from.getBoundingClientRect();
  const distance = (one) => {
    const b = one.getBoundingClientRect();
    const inLine = dx
      ? b.top < a.bottom - 4 && b.bottom > a.top + 4
      : b.left < a.right - 4 && b.right > a.left + 4;
    const ahead = dx * (b.left - a.left) + dy * (b.top - a.top);
    return inLine && ahead > 4 ? ahead : Infinity;
  };
  const ahead = choices
    .filter((one) => distance(one) < Infinity)
    .sort((p, q) => distance(p) - distance(q));
  return ahead[0] ?? choices[choices.indexOf(from) + dx + dy] ?? from;
}

/** Redraw, and leave the focus and the scroll bars where they were. */
export function keepingPlace(redraw) {
  const focused = document.activeElement?.id;
  const scrolled = [...document.querySelectorAll(".scroll")].map((box) => [box.id, box.scrollLeft]);
  redraw();
  for (const [id, left] of scrolled) document.getElementById(id)?.scrollTo({ left });
  document.getElementById(focused)?.focus({ preventScroll: true });
}
