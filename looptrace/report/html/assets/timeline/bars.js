// The bars, unpacked. A bar is known by its id: its position in every column.

import { fingerprint } from "../address.js";
import { data } from "../data.js";
import { unpackNumbers, unpackTexts } from "../unpack.js";
import { categoryOf } from "./kinds.js";
import { Track } from "./track.js";

const DEEPEST = 40;

export async function loadBars() {
  const { columns, keys } = data.bars;
  const unpacked = await Promise.all(
    Object.entries(columns).map(async ([name, packed]) => [name, await unpackNumbers(packed)]),
  );
  return new Bars(Object.fromEntries(unpacked), await unpackTexts(keys));
}

class Bars {
  constructor(columns, keys) {
    const { count, labels, rows } = data.bars;
    Object.assign(this, { columns, keys, count, labels, first: Infinity, last: 0 });
    this.start = new Float64Array(count);
    this.end = new Float64Array(count);
    this.category = new Uint8Array(count);
    this.depth = new Uint8Array(count);
    this.unfinished = [];
    this.#decode();
    let next = 0;
    this.rows = rows.map((row, number) => {
      const first = next;
      while (next < count && columns.row(next) === number) next++;
      return { ...row, tracks: this.#stack(first, next) };
    });
  }

  #decode() {
    const { start, duration, label, unfinished } = this.columns;
    const categories = this.labels.map(({ kind }) => categoryOf(kind));
    let [time, first, last] = [0, Infinity, 0];
    for (let id = 0; id < this.count; id++) {
      this.start[id] = time += start(id);
      this.end[id] = time + Math.max(duration(id), 1);
      this.category[id] = categories[label(id)];
      if (unfinished(id)) this.unfinished.push(id);
      first = Math.min(first, time);
      last = Math.max(last, this.end[id]);
    }
    Object.assign(this, { first, last });
  }

  /** Each bar goes on the highest track that is free, which puts a child beneath its parent. */
  #stack(first, last) {
    const [busyUntil, sizes] = [[], []];
    for (let id = first; id < last; id++) {
      let depth = 0;
      while (depth < busyUntil.length && busyUntil[depth] > this.start[id] + 1) depth++;
      this.depth[id] = Math.min(depth, DEEPEST);
      if (depth >= DEEPEST) continue;
      busyUntil[depth] = this.end[id];
      sizes[depth] = (sizes[depth] ?? 0) + 1;
    }
    const ids = sizes.map((size) => new Uint32Array(size));
    for (let id = last - 1; id >= first; id--)
      if (this.depth[id] < DEEPEST) ids[this.depth[id]][--sizes[this.depth[id]]] = id;
    return ids.map((each) => new Track(each, this));
  }

  label(id) {
    return this.labels[this.columns.label(id)];
  }

  row(id) {
    return this.rows[this.columns.row(id)];
  }

  lane(id) {
    return data.lanes[this.columns.lane(id)];
  }

  /** A sample's index or key, or the indices of a batched fetch. */
  key(id) {
    return this.keys[this.columns.key(id)] ?? this.columns.index(id);
  }

  /** What is written on the bar. */
  title(id) {
    const { kind, name, operator } = this.label(id);
    if (kind === "sample") return `sample ${this.key(id) ?? ""}`.trim();
    if (kind === "decode" && this.columns.index_in_batch(id) != null)
      return `decode #${this.columns.index_in_batch(id)}`;
    const batch = ["fetch", "wait", "step"].includes(kind) ? this.columns.batch(id) : null;
    return batch == null ? (name ?? operator) : `${name} · batch ${batch}`;
  }

  /** Numbers that mean the same bar in any report of this run, however it was thinned. */
  address(id) {
    const { kind, name } = this.label(id);
    return [this.start[id], fingerprint(this.row(id).rank, this.lane(id).tid, kind, name), this.end[id] - this.start[id]];
  }

  /** The bar with this address, if it is here. One that was unfinished may have grown since, so the nearest length counts. */
  at([start, identity, length]) {
    const miss = (id) => Math.abs(this.end[id] - start - length);
    const alike = this.where((id) => this.start[id] === start && this.address(id)[1] === identity);
    return alike.sort((a, b) => miss(a) - miss(b))[0] ?? null;
  }

  where(test) {
    const found = [];
    for (let id = 0; id < this.count; id++) if (test(id)) found.push(id);
    return found;
  }
}
