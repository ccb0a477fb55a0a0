// The page of `looptrace sweep`: measured beside predicted, for each loader.

import { data } from "./data.js";
import { card, h, section, table } from "./dom.js";
import { bytes, estimate } from "./format.js";
import { plain, plot } from "./plot.js";
import { token } from "./theme.js";

const known = (value, format) => (value == null ? null : format(value));

function miss({ predicted, samples_per_second: measured }) {
  if (!predicted || !measured) return null;
  const percent = Math.round(100 * (predicted.samples_per_second / measured - 1));
  return `${percent > 0 ? "+" : ""}${percent}%`;
}

/** Each run is in a folder beside this page. */
const link = (run, at) => [h("a", { href: `./${encodeURIComponent(run.split("/").at(-1))}/report.html` }, at + 1), " "];

const COLUMNS = [
  ["Setting", (row) => row.label, "text"],
  ["Samples/s", (row) => known(row.samples_per_second, estimate)],
  ["Predicted", (row) => known(row.predicted?.samples_per_second, estimate)],
  ["Miss", miss],
  ["Steady", (row) => known(row.steady_samples_per_second, estimate)],
  ["Start-up", (row) => known(row.start_up_seconds, (seconds) => `${seconds.toFixed(2)} s`)],
  ["Read from disk", (row) => known(row.disk_bytes, bytes)],
  ["Cause", (row) => row.cause ?? (row.runs.length ? "not measured" : "not run"), "text"],
  ["Runs", (row) => row.runs.map(link), "text"],
];

function series(name, colour, rows, pick) {
  const column = (figure) => rows.map((row) => known(pick(row)?.samples_per_second, () => figure(pick(row))));
  return {
    name,
    type: "bar",
    x: rows.map((row) => plain(row.label)),
    y: column((rate) => rate.samples_per_second),
    marker: { color: token(colour) },
    error_y: {
      array: column((rate) => rate.high - rate.samples_per_second),
      arrayminus: column((rate) => rate.samples_per_second - rate.low),
      color: token("muted"),
      thickness: 1,
    },
    hovertemplate: "%{y:,.3~r} samples/s",
  };
}

function loaderSection({ name, rows, best, doubt, predicted_from: basis }, at) {
  const figure = () => ({
    traces: [series("measured", "now", rows, (row) => row), series("predicted", "sample", rows, (row) => row.predicted)],
    layout: { showlegend: true, xaxis: { type: "category" }, yaxis: { title: "samples/s", tickformat: ",~r" } },
  });
  const caption = basis && `Whiskers show the spread of the repeats, and the range predicted from one run with ${basis}.`;
  return section(
    `loader-${at}`,
    name ?? "No loader took these settings",
    card(
      best ? `Best: ${best}, the cheapest within 5% of the fastest` : "No setting can be called the best",
      caption,
      doubt && h("p.notice", doubt),
      plot("Measured and predicted rates", 340, figure),
      table(COLUMNS, rows),
      rows.filter((row) => row.error && row.runs.length).map((row) => h("p.notice.alarm", `${row.label}: ${row.error}`)),
    ),
  );
}

document.body.append(h("main", data.loaders.map(loaderSection)));
