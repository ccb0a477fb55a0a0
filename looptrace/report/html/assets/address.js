// What is on show, kept in the page's address so that a reload or a link comes back to it.
// Nothing is stored by its position, since a report that is built again may put something else there.

const PAUSE_MS = 200; // browsers limit how often the address may change

const state = new URLSearchParams(location.hash.slice(1));
let pause = 0;

/** As the page was opened. `search` is text, and each other value is a list of numbers. */
export const opened = {
  ...Object.fromEntries(
    [...state].map(([name, value]) => [name, value.split("_").map(Number)]).filter(([, all]) => all.every(Number.isFinite)),
  ),
  search: state.get("search"),
};

/** A short number that stands for a name or a sentence in the address. This is the FNV-1a hash. */
export const fingerprint = (...texts) =>
  [...texts.join("\n")].reduce((hash, letter) => Math.imul(hash ^ letter.codePointAt(0), 16777619), 2166136261) >>> 8;

export function remember(values) {
  for (const [name, value] of Object.entries(values))
    if (value?.length) state.set(name, Array.isArray(value) ? value.map(Math.round).join("_") : value);
    else state.delete(name);
  clearTimeout(pause);
  // A page in a notebook's frame has no address of its own.
  if (location.protocol !== "about:") pause = setTimeout(() => history.replaceState(null, "", `#${state}`), PAUSE_MS);
}

// A link that is pasted into a tab with the report already open changes only this.
addEventListener("hashchange", () => location.reload());
