// What is on show, kept in the page's address so that a reload or a link comes back to it.

const PAUSE_MS = 200; // browsers limit how often the address may change

const state = new URLSearchParams(location.hash.slice(1));
let pause = 0;

/** As the page was opened. Each value is a list of numbers. */
export const opened = Object.fromEntries(
  [...state].map(([name, value]) => [name, value.split("_").map(Number)]).filter(([, all]) => all.every(Number.isFinite)),
);

export function remember(values) {
  for (const [name, numbers] of Object.entries(values))
    if (numbers) state.set(name, numbers.map(Math.round).join("_"));
    else state.delete(name);
  clearTimeout(pause);
  // A page in a notebook's frame has no address of its own.
  if (location.protocol !== "about:") pause = setTimeout(() => history.replaceState(null, "", `#${state}`), PAUSE_MS);
}

// A link that is pasted into a tab with the report already open changes only this.
addEventListener("hashchange", () => location.reload());
