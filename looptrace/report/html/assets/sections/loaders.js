// The choice among several loaders or ranks. The summary lists the costliest first.

import { data } from "../data.js";
import { fill, h, tabs } from "../dom.js";
import { number, percent } from "../format.js";

export const hasRanks = new Set(data.summary.loaders.map((loader) => loader.rank)).size > 1;

export const loaderTitle = (name, rank) => (hasRanks ? `rank ${rank} · ${name}` : name);

const MOST_BUTTONS = 8;

/** Past a few loaders, ranks that behave alike share a button, and a menu picks among them. */
export function loaderPicker(loaders, shown, onPick) {
  const groups = new Map();
  for (const loader of loaders) {
    const key = loaders.length > MOST_BUTTONS ? `${loader.name} ${loader.alike_ranks}` : loader;
    groups.set(key, [...(groups.get(key) ?? []), loader]);
  }
  const label = ([{ name, rank, samples_per_second: rate, wait_fraction: waited }, ...alike]) => {
    const figures = [rate != null && `${number(rate)} samples/s`, waited != null && `waited ${percent(waited)}`];
    const title = alike.length ? `${alike.length + 1} ranks alike · ${name}` : loaderTitle(name, rank);
    return [h("b", title), h("span", figures.filter(Boolean).join(" · ") || "no batches")];
  };
  const menu = h("p.caption");
  const offerRanks = (group, shown = group[0]) => {
    const onchange = ({ target }) => onPick(group[target.selectedIndex]);
    const options = group.map(({ rank }) => h("option", { selected: rank === shown.rank ? "" : null }, `rank ${rank}`));
    fill(menu, group.length > 1 && h("label", "Showing ", h("select", { onchange }, options)));
  };
  const pick = (group) => (offerRanks(group), onPick(group[0]));
  const choices = [...groups.values()];
  const pressed = choices.findIndex((group) => group.includes(shown));
  offerRanks(choices[pressed], shown);
  const caption = h("p.caption", `${loaders.length} loaders, the costliest first`);
  return h(".loaders", caption, tabs(choices, label, pick, pressed), menu);
}
