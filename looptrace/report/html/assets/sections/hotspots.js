// Where the time goes: the verdict's one breakdown, and every costly line for those who want them.

import { h } from "../dom.js";

const part = ([share, place, what, detail]) =>
  h(".part", h("b", share), h("", place && h("span.place", place), place ? h("code", what) : what, detail && h("small", detail)));

export const breakdown = (title, parts) => parts.length > 0 && h(".card.breakdown", h("h3", title), parts.map(part));

export function everyLine(hotspots) {
  const line = ({ file, place, function: name, source, summary }) =>
    h(".hotspot", h("b", { title: file }, place), h("code", source ?? `in ${name}`), h("small", summary));
  return hotspots.length > 0 && h("details.hotspots", h("summary", "Every line that takes time"), hotspots.map(line));
}
