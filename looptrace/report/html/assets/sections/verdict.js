// The answer: what limits the loader, and what to try.

import { data } from "../data.js";
import { h, prose } from "../dom.js";
import { count, estimate, number, percent } from "../format.js";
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
    hotspots(loader.hotspots, "Lines that cost the time"),
    settings(loader),
  );
}

export const nothingToDiagnose = () =>
  h(
    "section.empty",
    { id: "verdict" },
    h("h1", "No loader to diagnose"),
    data.summary.notes.map((note) => h("p", prose(note))),
    hotspots(data.summary.hotspots, "Where its time went"),
  );

const figure = (value, unit, aside) => value != null && h(".figure", h("b", value), h("span", unit), h("small", aside));

function nextToTry({ suggestions = [], findings = [], self_check: check }) {
  const advice = findings[0]?.advice;
  if (!suggestions.length && !advice) return null;
  const settingHelps = suggestions.some(
    ({ gain, settings }) => gain > 1 + WORTH_SAYING && Object.keys(settings).length,
  );
  // Two suggestions that share a setting share its risk, which is said once.
  const isNew = (risk, at) => suggestions.findIndex((each) => each.risk === risk) === at;
  return h(
    ".card.try",
    h("h3", "Try next"),
    !settingHelps && advice && h("p.advice", prose(advice)),
    check?.warning && h("p.risk", prose(check.warning)),
    suggestions.map((each, at) => suggestion({ ...each, risk: isNew(each.risk, at) && each.risk })),
    [...new Set(suggestions.flatMap((each) => each.assumptions))].map((text) => h("p.caption", `Assumes: ${text}`)),
  );
}

function suggestion({ label, settings, samples_per_second: rate, low, high, gain, note, risk }) {
  const isSame = Math.abs(gain - 1) <= WORTH_SAYING;
  const range = low != null && ` (${estimate(low)} to ${estimate(high)})`;
  return h(
    ".suggestion",
    h(Object.keys(settings).length ? "code.label" : "span.label", label),
    gain != null && !isSame && h(gain > 1 ? "b.gain" : "b", `×${gain.toFixed(gain < 1.1 ? 2 : 1)}`),
    h("p", rate != null && [`About ${estimate(rate)} samples/s`, range, note && "; "], note && prose(note)),
    risk && h("p.risk", prose(risk)),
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
