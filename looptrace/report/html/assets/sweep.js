// The page of `looptrace sweep`: measured beside predicted, for each loader.

import { data } from "./data.js";
import { card, h, legend, section, table } from "./dom.js";
import { bytes, estimate, seconds, sentences } from "./format.js";
import { findingName } from "./names.js";
import { themeButton } from "./theme.js";

function miss({ predicted, samples_per_second: measured }) {
  if (!predicted || !measured) return null;
  const percent = Math.round(100 * (predicted.samples_per_second / measured - 1));
  return percent ? `${Math.abs(percent)}% too ${percent > 0 ? "high" : "low"}` : "within 1%";
}

/** Each run is in a folder beside this page. */
const link = (run, at) => [h("a", { href: `./${encodeURIComponent(run.split("/").at(-1))}/report.html` }, at + 1), " "];

const whyUnmeasured = (row) => (row.runs.length ? "not measured" : "not run");

const COLUMNS = [
  ["Settings", (row) => row.label, "words"],
  ["Samples/s", (row) => estimate(row.samples_per_second)],
  ["After warm-up", (row) => estimate(row.steady_samples_per_second)],
  ["Predicted", (row) => estimate(row.predicted?.samples_per_second)],
  ["The prediction was", miss],
  ["Time to the first batch", (row) => seconds(row.start_up_seconds)],
  ["Read from disk", (row) => bytes(row.disk_bytes)],
  ["What held it back", (row) => (row.cause ? findingName(row.cause) : whyUnmeasured(row)), "text"],
  ["Reports", (row) => row.runs.map(link), "text"],
];

/** Each label is directly above its own bars, so no width of screen can part them. */
function chart(rows) {
  const top = Math.max(...rows.flatMap((row) => [row.high ?? 0, row.predicted?.high ?? 0]));
  const along = (rate) => `${(100 * rate) / top}%`;
  const bar = ({ samples_per_second: rate, low, high }, colour) => [
    h(
      ".track",
      h("", { style: `width:${along(rate)};background:var(--${colour})` }),
      high > low && h("i", { style: `left:${along(low)};width:${along(high - low)}` }),
    ),
    h("span", estimate(rate)),
  ];
  const trial = (row) =>
    h(
      ".trial",
      h("code", row.label),
      row.samples_per_second ? bar(row, "now") : h("small", whyUnmeasured(row)),
      row.predicted && bar(row.predicted, "sample"),
    );
  const names = [["measured samples/s", "now"], rows.some((row) => row.predicted) && ["predicted", "sample"]];
  return h(".trials", legend(names.filter(Boolean)), rows.map(trial));
}

function loaderSection({ name, rows, best, doubt, predicted_from: basis }, at) {
  const caption = sentences(
    best && "Of the settings that came within 5% of the fastest, this has the lowest values.",
    rows.some((row) => row.high > row.low) && "The line on a measured bar runs from its slowest run to its fastest.",
    rows.some((row) => row.predicted) &&
      `Predictions come from one run with ${basis}, and their lines show how far off they may be.`,
  );
  return section(
    `loader-${at}`,
    name ?? "No loader has these settings",
    card(
      best ? `Best: ${best}` : "No setting can be called the best",
      caption,
      doubt && h("p.notice", doubt),
      chart(rows),
      table(COLUMNS, rows),
      rows.filter((row) => row.error && row.runs.length).map((row) => h("p.notice.alarm", `${row.label}: ${row.error}`)),
    ),
  );
}

const title = h(".heading", h("h1", "How fast each setting loaded data"), themeButton());
document.body.append(h("main", title, data.loaders.map(loaderSection)));
