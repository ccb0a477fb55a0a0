// The user's own lines that cost the time, with what each would gain if it were gone.

import { h } from "../dom.js";

/** The verdict's own `lines` come first. The rest of those `found` cost the job little, or are known only roughly. */
export function hotspots(lines, found, title) {
  const isNamed = ({ place, summary }) => lines.some((line) => line[0] === place && line[2] === summary);
  const [named, rest] = [found.filter(isNamed), found.filter((each) => !isNamed(each))];
  if (!found.length) return null;
  const others = rest.length > 0 && h("details", h("summary", "Other lines"), rest.map(hotspot));
  return h(".card.hotspots", h("h3", named.length ? title : "No line holds up the loop"), named.map(hotspot), others);
}

const hotspot = ({ file, place, function: name, source, summary }) =>
  h(".hotspot", h("b", { title: file }, place), h("code", source ?? `in ${name}`), h("small", summary));
