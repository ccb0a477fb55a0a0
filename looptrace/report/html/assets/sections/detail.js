// Distributions, outliers, named work, epochs and counters.

import { estimated, isSampled, someSamplesUntimed, untilRecordingStopped } from "../coverage.js";
import { data } from "../data.js";
import { abridged, card, cardWith, fill, h, legend, meter, prose, section, table, tabs } from "../dom.js";
import { duration, estimate, moment, number, percent, seconds, sentences } from "../format.js";
import { plain, plot, translucent } from "../plot.js";
import { token } from "../theme.js";

const DISTRIBUTIONS = [
  { kind: "sample", name: "Sample", colour: "sample" },
  { kind: "fetch", name: "Load", colour: "fetch" },
  { kind: "wait", name: "Wait", colour: "wait" },
  { kind: "step", name: "Step", colour: "step" },
];
const GLOSSARY =
  "A load is one request for data, usually for a whole batch. A wait lasts from the loop asking for a batch until it " +
  "has it. A step is the loop's own work between two waits.";
const WORK = {
  transform: [
    "Time per transform",
    "custom",
    "A transform's time leaves out any transforms inside it. “loading” is the rest of each sample's time.",
  ],
  call: ["Costliest functions", "custom", "A function's time leaves out those that it calls. This covers only the few samples that --detail traced, which ran slower than usual."],
  operator: ["Time per operator", "operator", "Each operator is timed from its start to its end on the CPU. Work that it leaves running on a GPU is not counted."],
  python_function: ["Time per python_function", "custom"],
  span: ["Code that you marked with looptrace.span", "custom", "Each time includes any marked code inside it."],
};
const COUNTERS = {
  queues: ["Batches loaded ahead", "batches"],
  cpu: ["CPU", "cores"],
  gpu: ["GPU", "% busy"],
  memory: ["Memory", "MB"],
};
const LINE_COLOURS = {
  main: "step",
  worker: "sample",
  machine: "setup",
  "batches in flight": "sample",
  "batches ready": "step",
};

const LINE_NAMES = { "batches in flight": "requested from the workers", "batches ready": "ready for the loop" };

/** Of a long run, counts are scaled up from the parts that were read. */
const counted = (amount) => (isSampled ? `about ${estimate(amount)}` : number(amount));

export function detail(loader, timeline) {
  const { distributions, slowest, work } = data.statistics[loader.id];
  const tables = [
    timings(distributions),
    slowestSamples(slowest, distributions.sample, timeline),
    namedWork(work),
    epochs(loader),
  ];
  const counters = Object.keys(COUNTERS).map((name) => counter(name, data.series[loader.id][name]));
  return section(
    "detail",
    "Detail",
    h(".grid", howItWorks(loader)),
    h(".grid", tables),
    h(".grid.thirds", counters),
    h(
      "p.caption.aside",
      sentences(
        "CPU and memory are read at intervals, so a short-lived process may be missed.",
        isSampled && data.series[loader.id].queues && "Batches loaded ahead are estimated from parts of the run.",
        untilRecordingStopped,
      ),
    ),
  );
}

function timings(distributions) {
  const known = DISTRIBUTIONS.filter(({ kind }) => kind in distributions).map((each) => ({
    ...each,
    ...distributions[each.kind],
  }));
  if (!known.length) return null;
  const holder = h("");
  const show = (each) =>
    fill(
      holder,
      plot(`${each.name}: a histogram of its times`, 175, () => histogram(each)),
    );
  show(known[0]);
  const time = (heading, name) => [heading, (row) => duration(row[name])];
  const columns = [
    ["", (row) => row.name, "text"],
    ["Count", (row) => counted(row.count)],
    ["Mean", (row) => duration(row.total / row.count)],
    ...[time("Median", "p50"), time("90th percentile", "p90"), time("99th percentile", "p99")],
    time(isSampled ? "Longest seen" : "Longest", "longest"),
  ];
  return cardWith(
    "How long things took",
    tabs(known, ({ name }) => name, show),
    holder,
    table(columns, known),
    h("p.caption", sentences(GLOSSARY, estimated, someSamplesUntimed)),
  );
}

function histogram({ edges, counts, colour }) {
  const logs = edges.map(Math.log10);
  const trace = {
    type: "bar",
    x: counts.map((_, at) => (logs[at] + logs[at + 1]) / 2),
    y: counts.map((count) => count || null),
    marker: { color: token(colour), line: { width: 0 } },
    width: 0.88 * (logs[1] - logs[0]),
    hovertext: counts.map((count, at) => `${counted(count)} took ${duration(edges[at])} to ${duration(edges[at + 1])}`),
    hoverinfo: "text",
  };
  const ticks = logTicks(edges[0], edges.at(-1));
  const top = Math.log10(Math.max(...counts, 5));
  const layout = {
    xaxis: {
      tickvals: ticks.map(Math.log10),
      ticktext: ticks.map((tick) => duration(tick)),
      ticks: "outside",
      tickcolor: token("line"),
      range: [logs[0], logs.at(-1)],
    },
    yaxis: { type: "log", dtick: 1, range: [-0.3, top + 0.1], title: "how many (log scale)" },
  };
  return { traces: [trace], layout };
}

function logTicks(low, high) {
  const decades = Math.log10(high / low);
  if (decades < 0.9)
    return [0.1, 0.3, 0.5, 0.7, 0.9].map((along) =>
      Number((low * (high / low) ** along).toPrecision(decades < 0.4 ? 3 : 2)),
    );
  const powers = Array.from({ length: 16 }, (_, power) => 10 ** power);
  return powers
    .flatMap((power) => (decades < 2.5 ? [power, 2 * power, 5 * power] : [power]))
    .filter((tick) => tick >= low && tick <= high);
}

function slowestSamples(samples, distribution, timeline) {
  if (!samples.length) return null;
  const columns = [
    ["Index", (sample) => sample.index, samples.every(({ index }) => /^-?\d+$/.test(index)) ? "text" : "words"],
    ["Index in the dataset", (sample) => sample.dataset_index],
    ["Time", (sample) => duration(sample.duration)],
    ["Times the median", (sample) => estimate(sample.duration / Math.max(distribution.p50, 1))],
    ["Epoch", (sample) => sample.epoch],
    ["Batch", (sample) => sample.batch],
    ["Worker", (sample) => sample.worker_id],
    ["Started at", (sample) => moment(sample.start, 1e7)],
  ];
  return card(
    isSampled || someSamplesUntimed ? "Slowest samples seen" : "Slowest samples",
    sentences(
      isSampled && "Only parts of this long run were read, so there may have been slower ones.",
      someSamplesUntimed,
      "Click one to see it on the timeline.",
    ),
    table(columns, samples, (sample) => timeline.showSample(sample)),
  );
}

function namedWork(work) {
  return Object.entries(WORK).map(([kind, [title, colour, caption]]) => {
    if (!(kind in work)) return null;
    const { names, total } = work[kind];
    const columns = [
      ["Name", ({ name, stage }) => (stage && stage !== "cpu" ? `${name} (${stage})` : (name ?? "unnamed")), "name"],
      ["Where", ({ site }) => site && h("small", { title: site }, site.split("/").at(-1)), "name"],
      ["Calls", (row) => counted(row.calls)],
      ["Mean", (row) => (row.calls ? duration(row.total / row.calls) : null)],
      ["Total", (row) => duration(row.total)],
      ["Share", (row) => (kind === "span" ? null : percent(row.total / (total || 1)))],
      ["", (row) => meter(row.total / (kind === "span" ? names[0].total : total), colour), "bar"],
    ];
    return card(
      title,
      sentences(caption, estimated),
      abridged(names, 10, (rows) => table(columns, rows)),
    );
  });
}

function epochs({ epochs = [] }) {
  if (epochs.length < 2) return null;
  const describe = ({ epoch, samples, seconds: time, samples_per_second: rate, wait_fraction: waited }) =>
    plain(
      `Epoch ${epoch}: ${number(samples)} samples in ${seconds(time)}, ${number(rate) ?? "?"} a second, ${percent(waited) ?? "?"} of it spent waiting`,
    );
  const part = (name, colour, share) => ({
    type: "bar",
    name,
    x: epochs.map(({ epoch }) => epoch),
    y: epochs.map((epoch) => epoch.seconds * share(epoch.wait_fraction ?? 0)),
    marker: { color: token(colour), line: { width: 0 } },
    hovertext: epochs.map(describe),
    hoverinfo: "text",
  });
  const figure = () => ({
    traces: [part("waiting", "wait", (waited) => waited), part("the rest of the loop", "step", (waited) => 1 - waited)],
    layout: {
      barmode: "stack",
      bargap: epochs.length < 6 ? 0.55 : 0.2,
      xaxis: { title: "epoch", dtick: Math.ceil(epochs.length / 12) },
      yaxis: { title: "seconds" },
    },
  });
  const columns = [
    ["Epoch", (row) => row.epoch, "text"],
    ["Samples", (row) => number(row.samples)],
    ["Time", (row) => seconds(row.seconds)],
    ["Samples/s", (row) => number(row.samples_per_second)],
    ["Time spent waiting", (row) => percent(row.wait_fraction)],
  ];
  const body = h(
    ".beside",
    plot("Each epoch's time", 170, figure),
    abridged(epochs, 5, (rows) => table(columns, rows)),
  );
  return cardWith(
    "Time per epoch",
    legend([
      ["waiting for batches", "wait"],
      ["the rest of the loop", "step"],
    ]),
    body,
  );
}

function counter(chart, lines) {
  if (!lines?.length) return null;
  const [title, unit] = COUNTERS[chart];
  const trace = ({ name, whose, values }) => {
    const [color, dx] = [token(LINE_COLOURS[whose]), data.end / 1e9 / values.length];
    const fill = whose === "machine" ? "none" : "tozeroy";
    const hovertemplate = `%{y:,.3~r} ${plain(unit)}`;
    return {
      name: LINE_NAMES[name] ?? name,
      x0: dx / 2,
      dx,
      y: values,
      mode: "lines",
      line: { color, width: 1.5 },
      fill,
      fillcolor: translucent(color, 0.1),
      hovertemplate,
    };
  };
  const figure = () => ({
    traces: lines.map(trace),
    layout: {
      hovermode: "x unified",
      xaxis: { ticksuffix: " s", hoverformat: ".2f", spikethickness: -1, spikecolor: token("muted"), nticks: 6 },
      yaxis: { title: unit },
    },
  });
  return cardWith(
    title,
    legend(lines.map(({ name, whose }) => [LINE_NAMES[name] ?? name, LINE_COLOURS[whose]])),
    plot(`${title} over time`, 160, figure),
  );
}

function howItWorks({ how_it_works: topics = [], dali_threads: seen }) {
  const level = seen && {
    topic: "What was traced",
    text: `Of DALI's threads, ${seen.meaning}. ${seen.how_to_get_more ?? ""}`,
  };
  const all = [...topics, level].filter(Boolean);
  const topic = ({ topic, text }) => h("", h("h4", topic), h("p", prose(text)));
  return all.length > 0 && card("How this loader works", null, h(".topics", all.map(topic)));
}
