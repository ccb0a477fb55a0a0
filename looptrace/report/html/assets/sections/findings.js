// Each finding, with its evidence and a link to the part of the timeline that shows it.

import { facts, h, prose, section } from "../dom.js";
import { bytes, estimate, number, percent, seconds } from "../format.js";
import { findingName } from "../names.js";

const MOST_ITEMS = 8;
// By a figure's name. The first that fits counts, so seconds_per_batch is a time and not a batch's number.
const UNITS = [
  [/(^|_)seconds/, seconds],
  [/bytes|^shm_/, bytes],
  [/(^|_)(share|fraction)(_|$)|_busy$|^operators$/, percent],
  [/(^|_)gain$/, (gain) => `${estimate(gain)}x`],
  [/(?<!_per)(^|_)(pid|id|index|indices|batch|epoch|rank|held_up)$/, (id) => (Number.isInteger(id) ? String(id) : number(id))],
];
// The figures whose names in summary.json would mean nothing to a stranger.
const LABELS = {
  blocked_seconds: "blocked, with other workers loading",
  blocked_seconds_alone: "blocked, loading alone",
  blocked_share: "share of a sample spent blocked",
  capacity: "workers served at once",
  compared: "samples compared",
  depth: "batches loaded ahead",
  exhausted: "ran out",
  fetches: "loads that failed",
  fills: "times filled",
  held_up: "ranks held up",
  in: "spent in",
  lacks: "short of",
  other_cores: "cores used by other work",
  other_programs: "cores used by other programs",
  overhead_seconds: "handling, in all",
  loading_seconds: "loading, in all",
  peak: "most at once",
  seconds: "time",
  shm_peak: "most shared memory used",
  shm_size: "shared memory in all",
  slow_fetches: "slow loads",
  usual_seconds: "a usual load",
  wait_fraction: "time spent waiting",
  wait_fraction_elsewhere: "in the rest of the run",
};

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
        h(id === loader.cause ? "span.chip.cause" : "span.chip", { title: id }, findingName(id)),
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
  const words = LABELS[name] ?? name.replace(/^seconds/, "time").replace(/_seconds|_bytes/, "").replaceAll("_", " ");
  if (name === "cause") return [[words, value && findingName(value)]];
  if (value?.constructor !== Object) return [[words, shown(value, format)]];
  const rows = Object.entries(value).slice(0, MOST_ITEMS);
  return [[words, ""], ...rows.map(([key, each]) => [h("span.indented", key), shown(each, format)])];
}

function shown(value, format) {
  if (value == null) return null;
  if (typeof value === "number") return format(value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string") return value;
  const item = ([key, each]) => (Array.isArray(value) ? "" : `${key}: `) + (shown(each, format) ?? "unknown");
  const all = Object.entries(value);
  const rest = all.length > MOST_ITEMS ? ` and ${number(all.length - MOST_ITEMS)} more` : "";
  return all.slice(0, MOST_ITEMS).map(item).join(", ") + rest || "none";
}
