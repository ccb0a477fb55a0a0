// What a search means: any of "batch 5", "epoch 1", "thread 1" and the like, with a sample or words from a name.

import { data } from "../data.js";

const FILTER = /(?:^|\s)(batch|epoch|worker|rank|pid|process|tid|thread id|thread)[\s#=:]*(\d+),?(?=\s|$)/g;
const SAMPLE = /(?:^|\s)(?:sample |index |#)?(-?\d+),?(?=\s|$)/;
const LINKING_WORDS = ["of", "in", "on", "for", "from", "and"];

/** The ids of the bars that match. Of the ways to read what was typed, the first that finds any counts. */
export function matches(bars, typed) {
  const text = typed.toLowerCase();
  const query = text.replace(/(?<=(?:^|[\s#])-?\d{1,3}(?:,\d{3})*),(?=\d{3}\b)/g, "");
  const filters = [...query.matchAll(FILTER)].map(([, what, number]) => filter(bars, what, Number(number)));
  const rest = query.replace(FILTER, "");
  const digits = rest.match(SAMPLE)?.[1];
  if (digits) filters.push(isSample(bars, digits));
  const words = rest
    .replace(SAMPLE, "")
    .split(/,?\s+/)
    .filter((word) => word && !LINKING_WORDS.includes(word));
  const either = (word) => {
    const [named, placed] = [isNamed(bars, word), isInRow(bars, word)];
    return (bar) => named(bar) || placed(bar);
  };
  const readings = [
    () => [...filters, ...words.map((word) => isNamed(bars, word))],
    () => (digits === query ? [filter(bars, "tid", Number(digits))] : [isNamed(bars, text)]),
    () => (words.length ? [...filters, ...words.map(either)] : []),
  ];
  for (const reading of readings) {
    const tests = reading();
    const found = tests.length ? bars.where((bar) => tests.every((test) => test(bar))) : [];
    if (found.length) return found;
  }
  return [];
}

function filter(bars, what, number) {
  const { lane, row } = bars.columns;
  if (what === "batch" || what === "epoch") return (bar) => bars.columns[what](bar) === number;
  const idOf = (each) => {
    const { pid, rank } = data.processes[each.process];
    const ids = { worker: each.worker_id, rank, pid, process: pid };
    return what in ids ? ids[what] : each.tid;
  };
  const lanes = data.lanes.map((each) => idOf(each) === number);
  // "thread 1" is how a pool's threads are named in the rows, and "thread 4127" is a thread's id.
  const rows = bars.rows.map(({ name }) => what === "thread" && new RegExp(`thread[ _-]${number}\\b`, "i").test(name));
  return (bar) => lanes[lane(bar)] || rows[row(bar)];
}

/** By its index, or as a whole number within a key or a name, such as cat0042.jpg. */
function isSample(bars, digits) {
  const { index, dataset_index: datasetIndex } = bars.columns;
  const [wanted, alone] = [Number(digits), new RegExp(`(?<!\\d)0*${digits}(?!\\d)`)];
  const isInName = byName(bars, (name) => alone.test(name));
  return (bar) => index(bar) === wanted || datasetIndex(bar) === wanted || isInName(bar);
}

const isNamed = (bars, text) => byName(bars, (name) => name.toLowerCase().includes(text));

function byName({ columns, keys, labels }, fits) {
  const fittingKeys = keys.map(fits);
  const fittingLabels = labels.map(({ name, operator }) => [name, operator].some((each) => each != null && fits(each)));
  return (bar) => fittingLabels[columns.label(bar)] || fittingKeys[columns.key(bar)];
}

/** By the name of its row or of its loader. */
function isInRow({ columns, rows }, word) {
  const fitting = rows.map(({ name, loader }) => `${name} ${data.loaders[loader] ?? ""}`.toLowerCase().includes(word));
  return (bar) => fitting[columns.row(bar)];
}
