// The answer: what limits the loader, and what to try.

import { data } from "../data.js";
import { h, prose } from "../dom.js";
import { capitalised, count, estimate, number, percent } from "../format.js";
import { scalingCurves } from "./curve.js";
import { hotspots } from "./hotspots.js";
import { loaderTitle } from "./loaders.js";

const WORTH_SAYING = 0.03; // a smaller gain or loss is "the same speed"

export function verdict(loader) {
  const { name, rank, cause, samples_per_second: rate, steady_samples_per_second: steady } = loader;
  const idle = loader.device_wait_fraction;
  const figures = [
    figure(number(rate), "samples/s", steady != null && `${number(steady)} once running`),
    idle == null
      ? figure(percent(loader.wait_fraction), "of the time waiting", "in the training loop")
      : figure(percent(idle), "of the GPU's time idle for data", `the host waited ${percent(loader.wait_fraction)}`),
    figure(number(loader.samples), "samples", `in ${count(loader.batches, "batch", "batches")}`),
  ];
  return h(
    "section",
    { id: "verdict" },
    h("p.eyebrow", h("b", loaderTitle(name, rank)), cause && h("span.chip.cause", cause)),
    h("h1", prose(loader.verdict ?? name)),
    h(".answer", h(".column", h(".figures", figures), nextToTry(loader)), scalingCurves(loader)),
    hotspots(data.brief.loaders[loader.id].lines, loader.hotspots, "Lines that cost the time"),
    settings(loader),
  );
}

export const nothingToDiagnose = () =>
  h(
    "section.empty",
    { id: "verdict" },
    h("h1", "No loader to diagnose"),
    data.summary.notes.map((note) => h("p", prose(note))),
    hotspots(data.brief.lines, data.summary.hotspots, "Where its time went"),
  );

const figure = (value, unit, aside) => value != null && h(".figure", h("b", value), h("span", unit), h("small", aside));

function nextToTry({ id, suggestions = [] }) {
  const { fixes, tries, warning } = data.brief.loaders[id];
  if (!fixes.length) return null;
  const gainOf = (label) => suggestions.find((each) => each.label === label);
  return h(
    ".card.try",
    h("h3", "Try next"),
    fixes.map((fix) => h("p.advice", prose(fix))),
    warning && h("p.risk", prose(warning)),
    tries.map(([label, outcome, caveats]) => suggestion(gainOf(label), outcome, caveats)),
  );
}

function suggestion({ label, settings, low, high, gain }, outcome, caveats) {
  const hasGain = gain != null && Math.abs(gain - 1) > WORTH_SAYING;
  return h(
    ".suggestion",
    h(Object.keys(settings).length ? "code.label" : "span.label", label),
    hasGain && h(gain > 1 ? "b.gain" : "b", `×${gain.toFixed(1)}`),
    h("p", prose(capitalised(outcome)), hasGain && `. Its range is ${estimate(low)} to ${estimate(high)}.`),
    caveats.map((caveat) => h(caveat.startsWith("Risk") ? "p.risk" : "p.caption", prose(caveat))),
  );
}

function settings(loader) {
  const python = (value) => ({ true: "True", false: "False" })[value] ?? value;
  const known = Object.entries(loader.settings ?? {}).filter(([, value]) => value != null);
  return h(
    "p.settings",
    known.map(([name, value]) => h("code", `${name}=${python(value)}`)),
  );
}
