// The answer: what limits the loader, and what to try.

import { data } from "../data.js";
import { h, prose } from "../dom.js";
import { count, number, percent } from "../format.js";
import { scalingCurves } from "./curve.js";
import { breakdown, everyLine } from "./hotspots.js";
import { loaderTitle } from "./loaders.js";

export function verdict(loader) {
  const brief = data.brief.loaders[loader.id];
  const { name, rank, samples_per_second: rate, steady_samples_per_second: steady } = loader;
  const idle = loader.device_wait_fraction;
  const figures = [
    figure(number(rate), "samples/s", steady != null && `${number(steady)} after warm-up`),
    idle == null
      ? figure(percent(loader.wait_fraction), "of the time waiting", "in the training loop")
      : figure(percent(idle), "of the GPU's time spent waiting", `the host waited ${percent(loader.wait_fraction)}`),
    figure(number(loader.samples), "samples", `in ${count(loader.batches, "batch", "batches")}`),
  ];
  return h(
    "section",
    { id: "verdict" },
    h("p.eyebrow", h("b", loaderTitle(name, rank)), loader.resources),
    h("h1", prose(brief.headline)),
    brief.explanation && h("p.explanation", prose(brief.explanation)),
    h(
      ".answer",
      h(".column", whatToChange(), breakdown(brief.breakdown_title, brief.breakdown)),
      h(".column", h(".figures", figures), outsideLoaders(), scalingCurves(loader)),
    ),
    everyLine(loader.hotspots),
    settings(loader),
  );
}

export const nothingToDiagnose = () =>
  h(
    "section.empty",
    { id: "verdict" },
    h("h1", "No loader to diagnose"),
    data.summary.notes.map((note) => h("p", prose(note))),
    outsideLoaders(),
  );

const figure = (value, unit, aside) => value != null && h(".figure", h("b", value), h("span", unit), h("small", aside));

const outsideLoaders = () => breakdown(data.brief.lines_title, data.brief.lines);

/** The list is the whole job's, so it is the same whichever loader is picked. */
function whatToChange() {
  const change = ([text, outcome, caveats]) =>
    h(
      "li",
      h("p", h("span.action", prose(text)), outcome && [" ", h("b.gain", outcome)]),
      caveats.map((caveat) => h("p.caption", prose(caveat))),
    );
  const { changes } = data.brief;
  return changes.length > 0 && h(".card.changes", h("h3", "What to change, best first"), h("ol", changes.map(change)));
}

function settings(loader) {
  const python = (value) => ({ true: "True", false: "False" })[value] ?? value;
  const known = Object.entries(loader.settings ?? {}).filter(([, value]) => value != null);
  return h(
    "p.settings",
    known.map(([name, value]) => h("code", `${name}=${python(value)}`)),
  );
}
