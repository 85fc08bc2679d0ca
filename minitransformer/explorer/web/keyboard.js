// The keyboard: Tab goes from one group of choices to the next, and the arrows move within one.

const MOVES = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -1e6, End: 1e6 };

/** Make the choices inside `element` one group. With `follows`, to move is also to choose. */
export function group(element, follows = true) {
  const choices = [...element.querySelectorAll("[aria-pressed]")];
  const entry = choices.find((one) => one.getAttribute("aria-pressed") === "true") ?? choices[0];
  for (const one of choices) one.tabIndex = one === entry ? 0 : -1;
  element.addEventListener("keydown", (event) => {
    const place = choices.indexOf(event.target);
    if (place < 0 || !(event.key in MOVES) || event.altKey) return;
    event.preventDefault();
    const next = choices[Math.max(0, Math.min(place + MOVES[event.key], choices.length - 1))];
    next.focus();
    if (follows) next.dispatchEvent(new Event("click"));
  });
  return element;
}

/** Redraw, and leave the focus and the scroll bars where they were. */
export function keepingPlace(redraw) {
  const focused = document.activeElement?.id;
  const scrolled = [...document.querySelectorAll(".scroll")].map((box) => [box.id, box.scrollLeft]);
  redraw();
  for (const [id, left] of scrolled) document.getElementById(id)?.scrollTo({ left });
  document.getElementById(focused)?.focus({ preventScroll: true });
}
