// Where the time went: per stage, in the loop's wait, and per worker.

import { card, h, meter, section } from "../dom.js";
import { capitalised, duration, percent, seconds } from "../format.js";
import { plain, plot } from "../plot.js";
import { token } from "../theme.js";

const STATES = {
  running: "sample",
  "waiting for a core": "wait",
  blocked: "operator",
  "hand-off": "handoff",
  "start-up": "setup",
  idle: "idle",
  unexplained: "line",
};

export function whereTheTimeWent(loader) {
  const [totals, perThread] = [[stages(loader), wait(loader)].filter(Boolean), threads(loader)];
  if (!totals.length && !perThread) return null;
  return section("time", "Where the time went", h(".grid", totals.length > 0 && h(".column", totals), perThread));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

const share = (name, figure, fraction, colour, aside) =>
  h(".share", h("span", name), h("b", figure), fraction != null && meter(fraction, colour), aside && h("small", aside));

function stages({ stages }) {
  const stage = ({ name, busy, ms_per_sample: cost, detail }) => {
    const aside = [cost != null && `${duration(cost * 1e6)} a sample`, detail].filter(Boolean).join(", ");
    return share(capitalised(name), busy != null && `${percent(busy)} busy`, busy, "sample", aside);
  };
  return stages?.length > 0 && card("How busy each stage was", null, stages.map(stage));
}

function wait({ wait_seconds: charges }) {
  const total = sum(Object.values(charges ?? {}));
  if (!total) return null;
  const parts = Object.entries(charges).filter(([, time]) => time >= 0.0005 * total).sort(([, a], [, b]) => b - a);
  const part = ([name, time]) => share(capitalised(name), [h("small", seconds(time)), percent(time / total)], time / total, "wait");
  return card(`What the loop's ${seconds(total)} of waiting went to`, null, parts.map(part));
}

function threads({ threads }) {
  if (!threads?.length) return null;
  const states = [...new Set([...Object.keys(STATES), ...threads.flatMap((thread) => Object.keys(thread.seconds))])];
  const totals = threads.map((thread) => sum(Object.values(thread.seconds)) || 1);
  const trace = (state) => {
    const times = threads.map((thread) => thread.seconds[state] ?? 0);
    return {
      type: "bar",
      orientation: "h",
      name: plain(state),
      x: times.map((time, at) => time / totals[at]),
      hovertext: times.map((time, at) => plain(`${threads[at].name}, ${state}: ${seconds(time)}, ${percent(time / totals[at])}`)),
      hoverinfo: "text",
      marker: { color: token(STATES[state] ?? "custom"), line: { width: 0 }, pattern: { shape: state === "unexplained" ? "/" : "", size: 5 } },
    };
  };
  const figure = () => ({
    traces: states.map(trace).filter(({ x }) => x.some((fraction) => fraction > 0)),
    layout: {
      barmode: "stack",
      bargap: 0.3,
      showlegend: true,
      xaxis: { tickformat: ".0%", range: [0, 1], showline: false },
      yaxis: { autorange: "reversed", showgrid: false, tickvals: [...threads.keys()], ticktext: threads.map(({ name }) => plain(name)) },
    },
  });
  const height = 80 + threads.length * (threads.length > 8 ? 19 : 32);
  return card("What each worker did", null, plot("Each worker's time by state", height, figure));
}
