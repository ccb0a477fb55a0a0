// Flame graphs of the sampled stacks: one stage at a time, for the chosen loader and the range selected in the timeline.

import { fill, h, legend, section, tabs } from "../dom.js";
import { flameGraph } from "../flames/graph.js";
import { loadSamples, treeOf } from "../flames/samples.js";
import { moment } from "../format.js";

const STAGES = {
  sample: "Samples",
  collate: "Collate",
  sampler: "Sampler",
  startup: "Start-up",
  step: "The loop's step",
  wait: "The loop's wait",
  handoff: "Hand-off",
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
  #range = null;
  #isComparing = false;
  element = section("stacks", "Stacks", this.#card);

  constructor(timeline) {
    this.#hasTimeline = Boolean(timeline);
    timeline?.element.addEventListener("range", ({ detail: range }) => {
      if (range === this.#range) return;
      this.#range = range;
      this.#draw();
    });
  }

  /** Shows a loader's stacks, with those that belong to no loader. Without one, shows them all. */
  async feature(loader) {
    const all = await this.#ready;
    this.#samples = all.filter((sample) => !loader || sample.loader == null || sample.loader === loader.id);
    const present = new Set(this.#samples.map((sample) => sample.stage));
    const stages = Object.keys(STAGES).filter((stage) => present.has(stage));
    const name = (stage) => (stage === "setup" && !loader ? "Main thread" : STAGES[stage]);
    const pick = (stage) => {
      this.#stage = { id: stage, name: name(stage) };
      this.#offerComparison();
      this.#draw();
    };
    fill(
      this.#card,
      h(".heading", tabs(stages, name, pick), this.#comparison),
      h(".scope", this.#scope, legend(COLOURS)),
      this.#graphs,
    );
    pick(stages[0]);
    this.#card.setAttribute("aria-busy", false);
  }

  #offerComparison() {
    const pick = (isComparing) => {
      this.#isComparing = isComparing;
      this.#draw();
    };
    const label = (isComparing) => (isComparing ? "Slow against ordinary" : "All samples");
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
    const graph = ([title, samples]) =>
      samples.length ? flameGraph(treeOf(samples), title) : h("p.caption", `${title ?? "This loader"}: no stacks here.`);
    const whole = `The whole run.${this.#hasTimeline ? " Shift + drag in the timeline for a part of it." : ""}`;
    const edge = (time) => moment(time, (range.end - range.start) / 10);
    fill(this.#scope, range ? `From ${edge(range.start)} to ${edge(range.end)}, as selected in the timeline.` : whole);
    fill(this.#graphs, parts.map(graph));
  }
}
