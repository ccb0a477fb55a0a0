// Where the time went: per stage, in the loop's wait, per phase and per worker.

import { isSampled, untilRecordingStopped } from "../coverage.js";
import { card, cardWith, h, legend, meter, section, table } from "../dom.js";
import { capitalised, count, duration, percent, seconds, sentences } from "../format.js";
import { findingName } from "../names.js";
import { plain, plot } from "../plot.js";
import { token } from "../theme.js";
import { streamStages } from "./streams.js";

const MOST_CHARGES = 4;
// summary.json's names for the parts of the wait, where they need more words.
const CHARGES = {
  sampler: "The sampler choosing indices",
  "loading: running": "Loading, on a core",
  "loading: waiting for a core": "Loading, waiting for a free core",
  "loading: blocked": "Loading, blocked (reads, locks or sleeps)",
  "loading: off the CPU": "Loading, blocked or waiting for a core",
  "loading: never finished": "Loading that never finished",
  "hand-off from the worker": "A worker sending the batch",
  receiving: "The training process receiving the batch",
  pinning: "Copying the batch to pinned memory",
  "source in the loop's thread": "Loading in the training thread",
  operators: "The pipeline's operators",
  "the library's own work": "The loading library's own work",
};
const STATE_NAMES = { running: "on a core", "hand-off": "sending batches", "start-up": "starting", idle: "no work to do" };
const STATES = {
  running: "sample",
  "waiting for a core": "wait",
  blocked: "operator",
  "hand-off": "handoff",
  "start-up": "setup",
  idle: "idle",
  unexplained: "muted",
};

export function whereTheTimeWent(loader, timeline) {
  const [totals, perThread] = [[stages(loader), wait(loader), phases(loader, timeline)].filter(Boolean), threads(loader)];
  if (!totals.length && !perThread) return null;
  const caption = sentences(
    isSampled && "This run is long, so how its time divides is estimated from parts of it.",
    untilRecordingStopped,
  );
  const parts = [h(".grid", totals), streamStages(loader), perThread, caption && h("p.caption", caption)];
  return section("time", "Where the time went", parts);
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

const stageColour = (name) => ["step", "operator"].find((word) => name.includes(word)) ?? "sample";

function stages({ stages }) {
  const stage = ({ name, busy, ms_per_sample: cost, detail }) =>
    h(
      ".stage",
      h("span", capitalised(name)),
      busy != null && [h("b", `${percent(busy)} busy`), meter(busy, stageColour(name))],
      h("small", detail ?? (cost != null && `${duration(cost * 1e6)} a sample`)),
    );
  return stages?.length > 0 && card("How busy each stage was", null, stages.map(stage));
}

const chargeName = (name) => CHARGES[name] ?? capitalised(name);

function wait({ wait_seconds: charges }) {
  const total = sum(Object.values(charges ?? {}));
  if (!total) return null;
  const ranked = Object.entries(charges)
    .filter(([, time]) => time > 0)
    .sort(([, a], [, b]) => b - a);
  // What could not be explained is never hidden among the rest.
  const isListed = ([name], at) => at < MOST_CHARGES || ranked.length <= MOST_CHARGES + 1 || name === "unexplained";
  const rest = ranked.filter((charge, at) => !isListed(charge, at));
  const others = [
    h("span", { title: rest.map(([name]) => chargeName(name)).join("\n") }, count(rest.length, "smaller part")),
    sum(rest.map(([, time]) => time)),
  ];
  const listed = ranked.filter(isListed).map(([name, time]) => [chargeName(name), time]);
  const parts = rest.length ? [...listed, others] : listed;
  const columns = [
    ["Waiting for", ([name]) => name, "words"],
    ["Time", ([, time]) => seconds(time)],
    ["Share", ([, time]) => percent(time / total)],
    ["", ([, time]) => meter(time / total, "wait"), "bar"],
  ];
  return card(`The training loop waited ${seconds(total)} for batches`, null, table(columns, parts));
}

export const describePhase = ({ cause, wait_fraction: waited }) =>
  `The loop waited ${percent(waited)} of the time in this part of the run. ${findingName(cause)}.`;

function phases({ phases }, timeline) {
  const columns = [
    ["When", ({ start, end }) => `${seconds(start)} to ${seconds(end)}`, "text"],
    ["Time spent waiting", (phase) => percent(phase.wait_fraction)],
    ["Why", ({ cause }) => findingName(cause), "words"],
  ];
  const show = (phase) => timeline?.showStretch(phase.start * 1e9, phase.end * 1e9, describePhase(phase));
  const caption = "Click a part to see it on the timeline.";
  return phases.length > 0 && card("The wait changed during the run", caption, table(columns, phases, show));
}

function threads({ threads }) {
  if (!threads?.length) return null;
  const named = new Set([...Object.keys(STATES), ...threads.flatMap((thread) => Object.keys(thread.seconds))]);
  const states = [...named].filter((state) => threads.some((thread) => thread.seconds[state] > 0));
  const colourOf = (state) => STATES[state] ?? "custom";
  const nameOf = (state) => STATE_NAMES[state] ?? state;
  const totals = threads.map((thread) => sum(Object.values(thread.seconds)) || 1);
  const trace = (state) => {
    const times = threads.map((thread) => thread.seconds[state] ?? 0);
    return {
      type: "bar",
      orientation: "h",
      name: plain(nameOf(state)),
      x: times.map((time, at) => time / totals[at]),
      hovertext: times.map((time, at) =>
        plain(`${threads[at].name}, ${nameOf(state)}: ${seconds(time)}, ${percent(time / totals[at])}`),
      ),
      hoverinfo: "text",
      marker: { color: token(colourOf(state)), line: { width: 0 } },
    };
  };
  const figure = () => ({
    traces: states.map(trace),
    layout: {
      margin: { l: 8, r: 20, t: 0, b: 8 },
      barmode: "stack",
      bargap: 0.3,
      xaxis: { tickformat: ".0%", range: [0, 1.001], dtick: 0.25, showline: false },
      yaxis: {
        autorange: "reversed",
        showgrid: false,
        tickvals: [...threads.keys()],
        ticktext: threads.map(({ name }) => plain(name)),
      },
    },
  });
  const height = 26 + threads.length * (threads.length > 8 ? 17 : 26);
  return cardWith(
    "What each worker did, from its start to its end",
    legend(states.map((state) => [nameOf(state), colourOf(state)])),
    plot("Each worker's time by state", height, figure),
  );
}
