// Flame graphs of the sampled stacks: one stage at a time, for the chosen loader and the range selected in the timeline.

import { isSampled, recordedPart } from "../coverage.js";
import { fill, h, legend, section, tabs } from "../dom.js";
import { flameGraph } from "../flames/graph.js";
import { loadSamples, treeOf } from "../flames/samples.js";
import { moment, sentences } from "../format.js";
import { hasRanks } from "./loaders.js";

const STAGES = {
  sample: "Loading samples",
  collate: "Collating batches",
  sampler: "The sampler",
  startup: "Starting the loader",
  step: "The loop's step",
  wait: "The loop's wait",
  handoff: "Passing batches to the loop",
  setup: "Outside the loop",
  idle: "Idle and other threads",
};
const COLOURS = [
  ["Your code", "fetch"],
  ["Libraries", "idle"],
];

export class Stacks {
  #card = h(".card", { "aria-busy": true });
  #graphs = h("");
  #scope = h("p.caption");
  #comparison = h("");
  #ready = loadSamples();
  #samples = [];
  #hasTimeline;
  #stage;
  #rank = null;
  #range = null;
  #isComparing = false;
  element = section("stacks", "Flame graphs", this.#card);

  constructor(timeline) {
    this.#hasTimeline = Boolean(timeline);
    timeline?.element.addEventListener("range", ({ detail: range }) => {
      if (range === this.#range) return;
      this.#range = range;
      this.#draw();
    });
  }

  /** Shows a loader's stacks, with those of its rank that belong to no loader. Without one, shows them all. */
  async feature(loader) {
    const all = await this.#ready;
    const isOwn = (sample) => (sample.loader == null ? sample.rank === loader.rank : sample.loader === loader.id);
    this.#samples = loader ? all.filter(isOwn) : all;
    this.#rank = hasRanks ? loader?.rank : null;
    const present = new Set(this.#samples.map((sample) => sample.stage));
    const stages = Object.keys(STAGES).filter((stage) => present.has(stage));
    const name = (stage) => (stage === "setup" && !loader ? "Main thread" : STAGES[stage]);
    const pick = (stage) => {
      this.#stage = { id: stage, name: name(stage) };
      this.#offerComparison();
      this.#draw();
    };
    const kept = Math.max(stages.indexOf(this.#stage?.id), 0); // so that one stage can be compared across ranks
    fill(
      this.#card,
      h(".heading", tabs(stages, name, pick, kept), this.#comparison),
      h(".scope", this.#scope, legend(COLOURS)),
      this.#graphs,
    );
    pick(stages[kept]);
    this.#card.setAttribute("aria-busy", false);
  }

  #offerComparison() {
    const pick = (isComparing) => {
      this.#isComparing = isComparing;
      this.#draw();
    };
    const label = (isComparing) => (isComparing ? "Slow vs. ordinary samples" : "All samples");
    const hasSlow = this.#samples.some((sample) => sample.isSlow && sample.stage === this.#stage.id);
    this.#isComparing = false;
    fill(this.#comparison, hasSlow && tabs([false, true], label, pick));
  }

  #draw() {
    if (!this.#stage) return;
    const range = this.#range;
    const shown = this.#samples.filter(
      ({ stage, time }) => stage === this.#stage.id && (!range || (time >= range.start && time <= range.end)),
    );
    const parts = this.#isComparing
      ? [
          ["Slow samples", shown.filter((sample) => sample.isSlow)],
          ["Ordinary samples", shown.filter((sample) => !sample.isSlow)],
        ]
      : [[this.#stage.name, shown]];
    // In a long run a stack also stands for time that was not read, which may lie outside the range.
    const isTimed = !(range && isSampled);
    const graph = ([title, samples]) =>
      samples.length
        ? flameGraph(treeOf(samples), title, isTimed)
        : h("p.caption", `${title ?? "This loader"}: no snapshots were ${isSampled ? "read" : "taken"} here.`);
    const edge = (time) => moment(time, (range.end - range.start) / 10);
    const when = range
      ? `from ${edge(range.start)} to ${edge(range.end)}, as selected in the timeline`
      : `over ${recordedPart}`;
    const scope = sentences(
      `Where ${this.#rank == null ? "the" : `rank ${this.#rank}'s`} time went ${when}, estimated from snapshots of the Python stack.`,
      isSampled && "Only the snapshots from some parts of this long run were read.",
      !range && this.#hasTimeline && "Shift + drag in the timeline to choose a range.",
    );
    fill(this.#scope, scope);
    fill(this.#graphs, parts.map(graph));
  }
}
