// Where the time went: per stage, in the loop's wait, and per worker.

import { card, cardWith, h, legend, meter, section, table } from "../dom.js";
import { capitalised, count, duration, percent, seconds } from "../format.js";
import { plain, plot } from "../plot.js";
import { token } from "../theme.js";
import { streamStages } from "./streams.js";

const MOST_CHARGES = 4;
const STATES = {
  running: "sample",
  "waiting for a core": "wait",
  blocked: "operator",
  "hand-off": "handoff",
  "start-up": "setup",
  idle: "idle",
  unexplained: "muted",
};

export function whereTheTimeWent(loader) {
  const [totals, perThread] = [[stages(loader), wait(loader)].filter(Boolean), threads(loader)];
  if (!totals.length && !perThread) return null;
  return section("time", "Where the time went", h(".grid", totals), streamStages(loader), perThread);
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
    h("span", { title: rest.map(([name]) => name).join("\n") }, count(rest.length, "smaller cause")),
    sum(rest.map(([, time]) => time)),
  ];
  const listed = ranked.filter(isListed).map(([name, time]) => [capitalised(name), time]);
  const parts = rest.length ? [...listed, others] : listed;
  const columns = [
    ["Charged to", ([name]) => name, "name"],
    ["Time", ([, time]) => seconds(time)],
    ["Share", ([, time]) => percent(time / total)],
    ["", ([, time]) => meter(time / total, "wait"), "bar"],
  ];
  return card(`The loop waited ${seconds(total)}`, null, table(columns, parts));
}

function threads({ threads }) {
  if (!threads?.length) return null;
  const named = new Set([...Object.keys(STATES), ...threads.flatMap((thread) => Object.keys(thread.seconds))]);
  const states = [...named].filter((state) => threads.some((thread) => thread.seconds[state] > 0));
  const colourOf = (state) => STATES[state] ?? "custom";
  const totals = threads.map((thread) => sum(Object.values(thread.seconds)) || 1);
  const trace = (state) => {
    const times = threads.map((thread) => thread.seconds[state] ?? 0);
    return {
      type: "bar",
      orientation: "h",
      name: plain(state),
      x: times.map((time, at) => time / totals[at]),
      hovertext: times.map((time, at) =>
        plain(`${threads[at].name}, ${state}: ${seconds(time)}, ${percent(time / totals[at])}`),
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
    legend(states.map((state) => [state, colourOf(state)])),
    plot("Each worker's time by state", height, figure),
  );
}
