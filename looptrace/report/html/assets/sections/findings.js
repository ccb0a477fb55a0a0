// Each finding, with its evidence and the stretch of the timeline that shows it.

import { facts, h, prose, section } from "../dom.js";
import { number, seconds } from "../format.js";

export function findings(loader, timeline) {
  if (!loader.findings?.length) return null;
  return section("findings", "Findings", h(".card.list", loader.findings.map((each) => finding(each, loader, timeline))));
}

function finding({ id, message, advice, evidence = {}, cost_seconds: cost, window }, loader, timeline) {
  const figures = Object.entries(evidence).map(([name, value]) => [name.replaceAll("_", " "), shown(value)]);
  const onclick = () => timeline.showStretch(window.start * 1e9, window.end * 1e9, message);
  return h(
    "article.finding",
    h(
      "",
      h("p.eyebrow", h(id === loader.cause ? "span.chip.cause" : "span.chip", id), cost > 0 && `costs about ${seconds(cost)}`),
      h("p.message", prose(message)),
      advice && h("p.advice", prose(advice)),
      window && timeline && h("button.more", { onclick }, "Show on the timeline"),
    ),
    figures.length > 0 && facts(figures),
  );
}

function shown(value) {
  if (value == null) return null;
  if (Array.isArray(value)) return value.slice(0, 12).map(shown).join(", ") + (value.length > 12 ? ", …" : "");
  if (typeof value === "object") return shown(Object.entries(value).map(([name, each]) => `${name}: ${shown(each)}`));
  return typeof value === "number" ? number(value) : String(value);
}
