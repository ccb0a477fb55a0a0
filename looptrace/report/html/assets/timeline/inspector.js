// Words and figures for what is pointed at or selected: a bar, a batch's journey, a range.

import { someRanks } from "../coverage.js";
import { data } from "../data.js";
import { abridged, facts, h, meter, prose, swatch, table } from "../dom.js";
import { bytes, count, duration, moment, number, percent, sentences, shortened } from "../format.js";
import { ownerTitle } from "../sections/loaders.js";
import { culpritOf, longestOf } from "./journey.js";
import { CATEGORIES, MEANINGS, categoryOf } from "./kinds.js";
import { thinnedStretches } from "./ruler.js";

const MOST_PIECES = 256;
const MOST_THREADS = 16;
const MOST_RATES = 3;
const LONGEST_KEY = 200;

const colourOf = (kind) => CATEGORIES[categoryOf(kind)].colour;
const lengthOf = (bars, id) => bars.end[id] - bars.start[id];
const isThinned = ({ start, end }) => thinnedStretches.some(([from, to]) => from < end && to > start);

export function describeBar(bars, id) {
  const { columns } = bars;
  const [{ kind, name, operator, stage, site }, lane] = [bars.label(id), bars.lane(id)];
  const microseconds = (value) => (value ? duration(1000 * value) : null);
  const key = bars.key(id);
  return h(
    ".about",
    h("h4", swatch(colourOf(kind)), h("span", bars.title(id)), h("b", duration(lengthOf(bars, id)))),
    columns.unfinished(id) === 1 && h("p.unfinished", "This never finished: it raised an error, or its process ended first."),
    kind in MEANINGS && h("p.meaning", MEANINGS[kind]),
    facts([
      ["loader", ownerTitle(bars.row(id))],
      ["started at", moment(bars.start[id], 1e3)],
      [{ sample: "index", fetch: "indices" }[kind] ?? "sample", key == null ? null : shortened(String(key).replace(/(?<=^\[[-\d,]*),/g, ", "), LONGEST_KEY)],
      ["position in its batch", columns.index_in_batch(id)],
      ["dataset index", columns.dataset_index(id)],
      ["operator", operator === name ? null : operator],
      ["defined at", site],
      ["backend", stage && stage !== "cpu" ? `${stage}; only its time on the CPU is shown` : null],
      ["batch", columns.batch(id) == null ? null : `${columns.batch(id)} of epoch ${columns.epoch(id)}`],
      ["epoch", columns.batch(id) == null ? columns.epoch(id) : null],
      ["samples", columns.samples(id) || null],
      ["size", bytes(columns.bytes(id))],
      ["on a core", microseconds(columns.cpu_us(id))],
      ["waiting for a core", microseconds(columns.queued_us(id))],
      ["thread", lane.name],
      ["process and thread ids", lane.role === "device" ? null : `pid ${data.processes[lane.process].pid}, tid ${lane.tid}`],
    ]),
  );
}

export function describeJourney(bars, journey, onPick) {
  const { start, end, stages, epoch, batch, sample } = journey;
  const [culprit, owner] = [culpritOf(bars, journey), ownerTitle(bars.row(journey.ids[0]))];
  const along = (time) => `${(100 * time) / (end - start)}%`;
  const piece = (id, colour) =>
    h("i", {
      style: `left:${along(bars.start[id] - start)};width:${along(lengthOf(bars, id))};background:var(--${colour})`,
    });
  const where = ({ ids }) => {
    const lanes = [...new Set(ids.map((id) => bars.lane(id)))];
    lanes.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    const thread = ({ name, role, tid }) => h("", name, role !== "device" && h("small", ` tid ${tid}`));
    return [lanes.slice(0, MOST_THREADS).map(thread), lanes.length > MOST_THREADS && `and ${lanes.length - MOST_THREADS} more`];
  };
  const name = ({ kind, name, ids }) => [
    name,
    kind === "operator_task" && " tasks",
    ids.length > 1 && h("small", ` ×${ids.length}`),
  ];
  const pieces = ({ kind, ids }) =>
    ids.filter((_, at) => at % Math.ceil(ids.length / MOST_PIECES) === 0).map((id) => piece(id, colourOf(kind)));
  const columns = [
    ["Stage", name, "name"],
    ["Thread", where, "text"],
    [`${moment(start, 1e5)} to ${moment(end, 1e5)}`, (stage) => h(".waterfall", pieces(stage)), "wide"],
    ["Time", ({ ids }) => duration(ids.reduce((total, id) => total + lengthOf(bars, id), 0))],
  ];
  return h(
    ".journey",
    h("h4", `${sample == null ? "Batch" : `Sample ${sample}, in batch`} ${batch} of epoch ${epoch}`, owner && `, from ${owner}`),
    h("p.caption", outcomeOf(bars, journey)),
    culprit != null &&
      h(
        "button.more.culprit",
        { onclick: () => onPick(culprit) },
        `The loop was held up by ${bars.title(culprit)}: ${duration(lengthOf(bars, culprit))} in ${bars.lane(culprit).name}`,
      ),
    table(columns, stages, (stage) => onPick(longestOf(bars, stage.ids))),
    isThinned(journey) && h("p.caption", "Some bars are left out of this part of the timeline, so stages may be missing."),
  );
}

function outcomeOf(bars, { ids }) {
  const ofKinds = (...kinds) => ids.filter((id) => kinds.includes(bars.label(id).kind));
  const wait = ofKinds("wait").find((id) => bars.columns.samples(id) != null);
  if (wait == null) return null;
  const made = ofKinds("fetch", "serialize", "operator").map((id) => bars.end[id]);
  const lead = made.length ? bars.start[wait] - Math.max(...made) : 0;
  const waited = `The loop waited ${duration(lengthOf(bars, wait))} for it`;
  return lead > 0 ? `${waited}; it had been loaded ${duration(lead)} before the loop asked.` : `${waited}.`;
}

export function describeRange(bars, range, chosen) {
  const { start, end, caption } = range;
  const length = end - start;
  // A total of what is left after thinning would be too small, so only whole kinds are counted there.
  const whole = isThinned(range) ? data.bars.thinning.whole_kinds : null;
  const totals = totalsIn(bars, range).filter(({ kind }) => !whole || whole.includes(kind));
  const waits = byLoader(totals.filter(({ kind }) => kind === "wait"));
  waits.sort((a, b) => (b.row.loader === chosen?.id) - (a.row.loader === chosen?.id));
  const rates = (wait) => [
    ["loader", ownerTitle(wait.row)],
    ["delivered", count(wait.deliveries, "batch", "batches")],
    ["samples", wait.samples > 0 ? number(wait.samples) : null],
    ["rate", wait.samples > 0 ? `${number(wait.samples / (length / 1e9))} samples/s` : null],
    ["the loop waited", `${percent(wait.time / length)} of the range`],
  ];
  const columns = [
    ["Name", ({ kind, name }) => [swatch(colourOf(kind)), name, kind === "operator_task" && " tasks"], "name"],
    ["Where", ({ row }) => row.section.toLowerCase().replace("dali", "DALI"), "name"],
    ["Loader", ({ row }) => ownerTitle(row), "words"],
    ["Count", (total) => number(total.count)],
    ["Time in range", (total) => duration(total.time)],
    ["", ({ kind, time }) => meter(time / totals[0].time, colourOf(kind)), "bar"],
  ];
  const flag = (time) => moment(time, length / 1000).replace(" ", "");
  return [
    h(
      ".about",
      h("h4", h("span", `${moment(start, length / 100)} to ${moment(end, length / 100)}`), h("b", duration(length))),
      caption && h("p.message", prose(caption)),
      facts(waits.slice(0, MOST_RATES).flatMap(rates)),
      h(
        "p.caption",
        sentences(
          waits.length > MOST_RATES && `The table also has ${count(waits.length - MOST_RATES, "other loader")}.`,
          someRanks && `These totals are for only ${someRanks}.`,
          whole &&
            "Where the ruler is dotted, some kinds of bar are left out, so they are not counted. Choose a range with no dots to count them all.",
          "To export this range:",
        ),
      ),
      h("code.copy", `looptrace export ${data.folder} --from ${flag(start)} --to ${flag(end)}`),
    ),
    h(
      ".totals",
      totals.length
        ? abridged(totals, 8, (rows) => table(columns, rows))
        : h("p.caption", "There is nothing to count in this range."),
    ),
  ];
}

/** The request that finds an epoch at its end has a name of its own, and is part of the same loader's wait. */
function byLoader(waits) {
  const sums = new Map();
  for (const wait of waits) {
    const sum = sums.get(wait.row.loader) ?? { row: wait.row, time: 0, deliveries: 0, samples: 0 };
    for (const name of ["time", "deliveries", "samples"]) sum[name] += wait[name];
    sums.set(wait.row.loader, sum);
  }
  return [...sums.values()];
}

/** Per loader, section and name, longest first. A bar counts for as much of it as lies in the range. */
function totalsIn(bars, { start, end }) {
  const sections = new Map();
  for (const row of bars.rows) {
    const key = `${row.rank} ${row.loader} ${row.section}`;
    const byLabel = sections.get(key) ?? sections.set(key, []).get(key);
    for (const ids of row.tracks.map((track) => track.between(start, end))) {
      for (const id of ids) {
        const total = (byLabel[bars.columns.label(id)] ??= {
          ...bars.label(id),
          row,
          count: 0,
          time: 0,
          deliveries: 0,
          samples: 0,
        });
        total.count++;
        total.time += Math.min(bars.end[id], end) - Math.max(bars.start[id], start);
        const size = total.kind === "wait" && bars.end[id] <= end ? bars.columns.samples(id) : null;
        if (size == null) continue;
        total.deliveries++;
        total.samples += size || NaN; // one batch of unknown size leaves the total unknown
      }
    }
  }
  return [...sections.values()].flatMap((byLabel) => byLabel.filter(Boolean)).sort((a, b) => b.time - a.time);
}
