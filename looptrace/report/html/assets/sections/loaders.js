// The choice among several loaders or ranks. The summary lists the costliest first.

import { data } from "../data.js";
import { h, tabs } from "../dom.js";
import { number, percent } from "../format.js";

export const hasRanks = new Set(data.summary.loaders.map((loader) => loader.rank)).size > 1;

export const loaderTitle = (name, rank) => (hasRanks ? `rank ${rank} · ${name}` : name);

export function loaderPicker(loaders, onPick) {
  const label = ({ name, rank, samples_per_second: rate, wait_fraction: waited }) => {
    const figures = [rate != null && `${number(rate)} samples/s`, waited != null && `waited ${percent(waited)}`];
    return [h("b", loaderTitle(name, rank)), h("span", figures.filter(Boolean).join(" · ") || "no batches")];
  };
  return h(".loaders", h("p.caption", `${loaders.length} loaders, the costliest first`), tabs(loaders, label, onPick));
}
