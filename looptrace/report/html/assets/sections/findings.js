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
  bytes_at_the_end: "memory by the epoch's end",
  bytes_sent: "sent for each batch",
  bytes_shown: "in each batch's tensors",
  capacity: "workers served at once",
  compared: "samples compared",
  depth: "batches loaded ahead",
  descriptors_at_the_end: "open files by the epoch's end",
  epoch_bytes: "read in an epoch",
  exhausted: "ran out",
  fetches: "loads that failed",
  fill_seconds: "time to fill it",
  fills: "times filled",
  given_cores: "cores given to the job",
  held_up: "ranks held up",
  helper_cores: "cores used by extra threads",
  identical: "identical samples",
  in: "spent in",
  lacks: "short of",
  narrowed_by_job: "limit set by the job itself",
  other_cores: "cores used by other work",
  other_programs: "cores used by other programs",
  overhead_seconds: "total overhead",
  loading_seconds: "total loading time",
  peak: "most at once",
  ran_out: "ranks that ran out",
  same: "ranks have the same",
  seconds: "time",
  shm_peak: "most shared memory used",
  shm_size: "size of shared memory",
  slow_fetches: "slow loads",
  stuck: "ranks left waiting",
  usual_seconds: "a usual load",
  wait_fraction: "time spent waiting",
  wait_fraction_elsewhere: "waiting in the rest of the run",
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
