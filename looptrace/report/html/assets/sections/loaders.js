// The choice among several loaders or ranks. The summary lists the costliest first.

import { rankCount, someRanks } from "../coverage.js";
import { data } from "../data.js";
import { fill, h, tabs } from "../dom.js";
import { number, percent } from "../format.js";

export const hasRanks = rankCount > 1;

export const loaderTitle = (name, rank) => (hasRanks ? `rank ${rank} · ${name}` : name);

/** For a bar or a row, which know their loader by its id. Null where the job has only one, and so needs no telling. */
export function ownerTitle({ loader, rank }) {
  if (data.loaders.length < 2 && !hasRanks) return null;
  return loaderTitle(data.loaders[loader] ?? "outside the loaders", rank);
}

const MOST_BUTTONS = 8;

/** Past a few loaders, ranks that behave alike share a button, and a menu picks among them. */
export function loaderPicker(loaders, shown, onPick) {
  const [groups, isCrowded] = [new Map(), someRanks || loaders.length > MOST_BUTTONS];
  for (const loader of loaders) {
    const key = isCrowded ? `${loader.name} ${loader.alike_ranks}` : loader;
    groups.set(key, [...(groups.get(key) ?? []), loader]);
  }
  const label = ([{ name, rank, samples_per_second: rate, wait_fraction: waited, alike_ranks: alike }]) => {
    const figures = [rate != null && `${number(rate)} samples/s`, waited != null && `waited ${percent(waited)} of the time`];
    const isGroup = isCrowded && alike.length > 1;
    const title = isGroup ? `${number(alike.length)} similar ranks · ${name}` : loaderTitle(name, rank);
    const text = figures.filter(Boolean).join(" · ") || "no batches";
    return [h("b", title), h("span", isGroup ? `rank ${rank}: ${text}` : text)];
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
  const choice = `Choose a ${hasRanks ? "rank's " : ""}loader. The one that was waited for longest comes first.`;
  const caption = h("p.caption", someRanks && `This page has the details of ${someRanks}. `, choice);
  return h(".loaders", caption, tabs(choices, label, pick, pressed), menu);
}
