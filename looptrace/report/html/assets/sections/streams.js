// A stream's stages in order: what each takes of a sample's time, and how many elements pass it.

import { card, table } from "../dom.js";
import { number, percent } from "../format.js";

export function streamStages({ stream_stages: stages = [] }) {
  if (!stages.length) return null;
  const columns = [
    ["Stage", (stage) => stage.name, "text"],
    ["Function", (stage) => stage.function, "text"],
    ["Added at", (stage) => stage.place, "text"],
    ["Share", (stage) => percent(stage.share)],
    ["Elements in", (stage) => number(stage.elements_in)],
    ["Elements out", (stage) => number(stage.elements_out)],
    ["Without it", ({ gain }) => (gain >= 1.05 ? `about ${gain.toFixed(1)}x faster` : null)],
  ];
  const caption = "Each stage's share of a sample's loading time, without the stages before it.";
  return card("The stream's stages", caption, table(columns, stages));
}
