// The whole job: what loading costs it, and the parts of its wall time.

import { data } from "../data.js";
import { h, prose } from "../dom.js";
import { seconds } from "../format.js";

const COLOURS = { "start-up": "setup", training: "step", validation: "sample", "a wait that never ended": "wait" };
const ENDS = ["start-up", "after the last batch"];

export function wholeJob() {
  const { job, source } = data.summary;
  // The two ends of a watch from outside are not the job's start and end.
  const parts = Object.entries(job.parts).filter(([name]) => source !== "attach" || !ENDS.includes(name));
  const colour = (name) => `background: var(--${COLOURS[name] ?? "idle"})`;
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
  );
}
