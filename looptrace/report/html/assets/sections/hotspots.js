// The user's own lines that cost the time, with what each would gain if it were gone.

import { h, prose } from "../dom.js";

const MOST = 5;
const WORTH_NAMING = 1.05;

export function hotspots(found, title) {
  if (!found?.length) return null;
  return h(".card.hotspots", h("h3", title), found.slice(0, MOST).map(hotspot));
}

function hotspot({ file, place, function: name, source, summary, gain, advice }) {
  const matters = (gain ?? WORTH_NAMING) >= WORTH_NAMING;
  return h(
    matters ? ".hotspot" : ".hotspot.hidden-by-the-step",
    h("b", { title: file }, place),
    h("code", source ?? `in ${name}`),
    h("small", summary),
    matters && advice && h("p.advice", prose(advice)),
  );
}
