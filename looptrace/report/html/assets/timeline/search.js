// Finds samples by index or key, and any bar by name.

import { data } from "../data.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";

const TYPING_PAUSE_MS = 150;

export class Search {
  #input = h("input", {
    type: "search",
    placeholder: "Sample, batch, worker or name",
    "aria-label": "Search the timeline",
    spellcheck: false,
  });
  #status = h("output");
  #found = [];
  #query = "";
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
      else if (event.key === "Escape") timeline.leaveSearch();
    });
  }

  focus() {
    this.#input.select();
  }

  reset() {
    this.#input.value = this.#query = this.#status.textContent = "";
    this.#found = [];
  }

  #run() {
    const query = this.#input.value.trim();
    if (query === this.#query) return;
    [this.#query, this.#current] = [query, null];
    this.#found = query ? matches(this.timeline.bars, query) : [];
    this.#report(query && count(this.#found.length, "match", "matches"));
    this.timeline.showMatches(query ? this.#found : null);
  }

  /** Matches may be a million, so the next is found by a scan and they are never sorted. */
  #step(by) {
    this.#run();
    if (!this.#found.length) return;
    const { start } = this.timeline.bars;
    const precedes = (a, b) => by * (start[a] - start[b] || a - b) < 0;
    const ahead = this.#current == null ? [] : this.#found.filter((id) => precedes(this.#current, id));
    const candidates = ahead.length ? ahead : this.#found;
    this.#current = candidates.reduce((best, id) => (precedes(id, best) ? id : best));
    const position = by > 0 ? this.#found.length - candidates.length + 1 : candidates.length;
    this.#report(`${number(position)} of ${number(this.#found.length)}`);
    this.timeline.showMatches(this.#found, this.#current);
  }

  #report(text) {
    this.#status.textContent = text && data.bars.thinning ? `${text} in the spans kept` : text;
  }
}

function matches(bars, typed) {
  const { index, dataset_index: datasetIndex, key, label, batch, lane } = bars.columns;
  const query = typed.replace(/(?<=^(?:[a-z ]*#?)-?\d{1,3}(?:,\d{3})*),(?=\d{3}\b)/gi, "");
  const [, what, id] = query.toLowerCase().match(/^(batch|worker|tid|thread id|pid)[\s#=:]*(\d+)$/) ?? [];
  if (what === "batch") return bars.where((bar) => batch(bar) === Number(id));
  const idOf = (each) => ({ worker: each.worker_id, pid: data.processes[each.process].pid })[what] ?? (what === "worker" ? null : each.tid);
  const lanes = data.lanes.map((each) => idOf(each) === Number(id ?? query));
  if (what) return bars.where((bar) => lanes[lane(bar)]);
  const digits = query.match(/^(?:sample |index |#)?(-?\d+)$/i)?.[1];
  const [wanted, text] = [digits ? Number(digits) : NaN, query.toLowerCase()];
  const alone = new RegExp(`(?<!\\d)0*${digits}(?!\\d)`);
  const fits = (name) => name != null && (digits ? alone.test(name) : name.toLowerCase().includes(text));
  const keys = bars.keys.map(fits);
  const labels = bars.labels.map(({ name, operator }) => fits(name) || fits(operator));
  const found = bars.where(
    (bar) => labels[label(bar)] || keys[key(bar)] || index(bar) === wanted || datasetIndex(bar) === wanted,
  );
  return found.length ? found : bars.where((bar) => lanes[lane(bar)]); // a bare number may be a thread id
}
