// The search box, and stepping through what it finds.

import { someRanks } from "../coverage.js";
import { data } from "../data.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { ownerTitle } from "../sections/loaders.js";
import { matches } from "./query.js";

const TYPING_PAUSE_MS = 150;

export class Search {
  #input = h("input", {
    type: "search",
    placeholder: "Find sample 37, batch 5, a name…",
    "aria-label": "Search the timeline",
    spellcheck: false,
  });
  #status = h("output");
  #found = [];
  query = "";
  #current = null;

  constructor(timeline) {
    this.timeline = timeline;
    const step = (text, title, by) => h("button", { title, "aria-label": title, onclick: () => this.#step(by) }, text);
    this.element = h(
      ".search",
      this.#input,
      h(".buttons", step("‹", "Previous match", -1), step("›", "Next match", 1)),
      this.#status,
    );
    let pause = 0;
    this.#input.addEventListener("input", () => {
      clearTimeout(pause);
      pause = setTimeout(() => this.#run(), TYPING_PAUSE_MS);
    });
    this.#input.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.#step(event.shiftKey ? -1 : 1);
      if (event.key !== "Escape") return;
      event.preventDefault(); // or the browser would empty the box
      timeline.focus();
    });
  }

  focus() {
    this.#input.focus();
    this.#input.select();
  }

  reset() {
    this.#input.value = this.query = this.#status.textContent = "";
    this.#found = [];
  }

  /** To what a link held. `current` is a bar, or null. */
  restore(query, current) {
    this.#input.value = query;
    this.#run();
    if (this.#found.includes(current)) this.#show(current);
  }

  #run() {
    const { bars } = this.timeline;
    const query = this.#input.value.trim();
    if (query === this.query) return;
    [this.query, this.#current] = [query, null];
    this.#found = query ? matches(bars, query) : [];
    const rows = new Set();
    for (const id of this.#found) rows.add(bars.row(id));
    const owners = [...new Set([...rows].map(ownerTitle))];
    const where = owners.length > 1 ? `${owners.length} loaders` : owners[0];
    this.#report(query && count(this.#found.length, "match", "matches"), where);
    this.timeline.showMatches(query ? this.#found : null);
  }

  /** The chosen loader's matches come first, and then time decides. They may be a million, so they are never sorted. */
  #compare(a, b) {
    const { bars, loader } = this.timeline;
    const isOthers = (id) => bars.row(id).loader !== loader?.id;
    return isOthers(a) - isOthers(b) || bars.start[a] - bars.start[b] || a - b;
  }

  #step(by) {
    this.#run();
    if (!this.#found.length) return;
    const precedes = (a, b) => by * this.#compare(a, b) < 0;
    const ahead = this.#current == null ? [] : this.#found.filter((id) => precedes(this.#current, id));
    this.#show((ahead.length ? ahead : this.#found).reduce((best, id) => (precedes(id, best) ? id : best)));
  }

  #show(current) {
    this.#current = current;
    const position = this.#found.reduce((before, id) => before + (this.#compare(id, current) < 0), 1);
    this.#report(`${number(position)} of ${number(this.#found.length)}`, ownerTitle(this.timeline.bars.row(current)));
    this.timeline.showMatches(this.#found, current);
  }

  #report(text, where) {
    const limits = [someRanks, data.bars.thinning && "the bars that are shown"].filter(Boolean).join(", and ");
    this.#status.textContent = text && `${text}${where ? ` in ${where}` : ""}${limits && ` (searched only ${limits})`}`;
  }
}
