// Each finding, with its evidence and the stretch of the timeline that shows it.

import { facts, h, prose, section } from "../dom.js";
import { bytes, number, percent, seconds } from "../format.js";

const MOST_ITEMS = 8;
const UNITS = [
  [/(^|_)(pid|id|index|indices|batch|epoch|rank|held_up)$/, String],
  [/(^|_)(share|fraction)(_|$)|_busy$|^operators$/, percent],
  [/(^|_)seconds/, seconds],
  [/bytes/, bytes],
];

export function findings(loader, timeline) {
  const news = (loader.findings ?? []).filter(({ message, window }) => window || message !== loader.verdict);
  if (!news.length) return null;
  return section(
    "findings",
    "Findings",
    h(
      ".card.list",
      news.map((each) => finding(each, loader, timeline)),
    ),
  );
}

function finding({ id, message, advice, evidence = {}, cost_seconds: cost, window }, loader, timeline) {
  const figures = Object.entries(evidence).flatMap(figuresOf);
  const onclick = () => timeline.showStretch(window.start * 1e9, window.end * 1e9, message);
  return h(
    "article.finding",
    h(
      "",
      h(
        "p.eyebrow",
        h(id === loader.cause ? "span.chip.cause" : "span.chip", id),
        cost > 0 && `costs about ${seconds(cost)}`,
      ),
      h("p.message", prose(message)),
      advice && h("p.advice", prose(advice)),
      window && timeline && h("button.more", { onclick }, "Show on the timeline"),
    ),
    figures.length > 0 && facts(figures),
  );
}

/** A name in the evidence may hold a table of its own, whose first rows go beneath it. */
function figuresOf([name, value]) {
  const [, format = number] = UNITS.find(([pattern]) => pattern.test(name)) ?? [];
  const words = name.replace(/(?<=.)_(seconds|bytes)\b|_seconds(?=_)/, "").replaceAll("_", " ");
  if (value?.constructor !== Object) return [[words, shown(value, format)]];
  const rows = Object.entries(value).slice(0, MOST_ITEMS);
  return [[words, ""], ...rows.map(([key, each]) => [h("span.indented", key), shown(each, format)])];
}

function shown(value, format) {
  if (value == null) return null;
  if (typeof value === "number") return format(value);
  if (!Array.isArray(value)) return typeof value === "object" ? JSON.stringify(value) : String(value);
  const items = value.slice(0, MOST_ITEMS).map((each) => shown(each, format));
  return (value.length > MOST_ITEMS ? [...items, "…"] : items).join(", ") || "none";
}
