// The whole job: what loading costs it, the parts of its wall time, and its phases.

import { data } from "../data.js";
import { h, prose } from "../dom.js";
import { percent, seconds } from "../format.js";
import { loaderTitle } from "./loaders.js";

const COLOURS = { "start-up": "setup", training: "step", validation: "sample", "a wait that never ended": "wait" };

export function wholeJob(timeline) {
  const { job, phases } = data.summary;
  const parts = Object.entries(job.parts);
  const colour = (name) => `background: var(--${COLOURS[name] ?? "idle"})`;
  const phase = ({ start, end, cause, wait_fraction: waited, loader, rank }) => {
    const words = `${seconds(start)} to ${seconds(end)}: ${cause}, waited ${percent(waited)}`;
    const onclick = () => timeline?.showStretch(start * 1e9, end * 1e9, words);
    return h("button.chip", { onclick, title: loaderTitle(loader, rank) }, words);
  };
  const isFirstRanks = ({ rank }) => rank === Math.min(...phases.map((each) => each.rank));
  return h(
    ".whole-job",
    h("p", h("b", prose(job.verdict))),
    h(
      ".parts",
      parts.map(([name, time]) => h("span", { style: `flex: ${time / job.seconds}; ${colour(name)}`, title: name })),
    ),
    h(
      "p.caption",
      parts.map(([name, time]) => h("span", h("i", { style: colour(name) }), `${name} ${seconds(time)}`)),
    ),
    phases.length > 0 && h("p.caption", "Phases", phases.filter(isFirstRanks).map(phase)),
  );
}
