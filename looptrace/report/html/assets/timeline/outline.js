// The names down the timeline's left side: groups that fold, and where each row is.

import { fingerprint } from "../address.js";
import { data } from "../data.js";
import { fill, h } from "../dom.js";
import { loaderTitle } from "../sections/loaders.js";

export const TRACK_HEIGHT = 16;
export const TRACK_PITCH = 17;
const PADDING = 3;
const HEADING_HEIGHT = 24;
const SHALLOW = 4; // tracks shown of a row until more are asked for: --detail's calls go dozens deep
const MANY_LOADERS = 3;
const MANY_HELPERS = 2; // more rows of senders than this start folded

export const SENDERS = "Threads that send batches";

const idOf = ({ rank, loader }, ...names) => fingerprint(rank, data.loaders[loader], ...names);
const rowId = (row) => idOf(row, row.section, row.name, data.lanes[row.lanes[0]].tid);

export class Outline {
  element = h(".outline");
  /** What is unfolded, from the top: { id, top, height } and either a heading, or a row and its tracks. */
  lines = [];
  #byRow = new Map();
  #deepRows = new Set();
  #openAtFirst = new Set();

  constructor(rows, onChange) {
    this.onChange = onChange;
    this.rows = rows;
    this.groups = runsOf(rows, (row) => `${row.rank} ${row.loader}`).map((own) => ({
      id: idOf(own[0]),
      loader: own[0].loader,
      rank: own[0].rank,
      name: loaderTitle(data.loaders[own[0].loader] ?? "Outside the loaders", own[0].rank),
      sections: runsOf(own, (row) => row.section).map((rows) => ({
        id: idOf(rows[0], rows[0].section),
        name: rows[0].section,
        rows,
      })),
    }));
    this.headings = this.groups.flatMap((group) => [group, ...group.sections]);
  }

  /** Unfolds a loader, and among many folds the rest. Returns its top. */
  feature(loader) {
    const { rank } = this.groups.find((group) => group.loader === loader) ?? {};
    const areFew = this.groups.filter((group) => group.loader != null).length <= MANY_LOADERS;
    for (const group of this.groups) {
      group.isOpen = areFew || (group.rank === rank && [loader, null].includes(group.loader));
      for (const section of group.sections) section.isOpen = section.name !== SENDERS || section.rows.length <= MANY_HELPERS;
    }
    this.#openAtFirst = new Set(this.headings.filter((heading) => heading.isOpen));
    this.#arrange();
    return this.lines.find(({ heading }) => heading?.sections && heading.loader === loader)?.top ?? 0;
  }

  /** The ids of the headings and rows that have been folded or unfolded since. */
  get toggled() {
    const headings = this.headings.filter((heading) => heading.isOpen !== this.#openAtFirst.has(heading));
    return [...headings.map(({ id }) => id), ...[...this.#deepRows].map(rowId)];
  }

  set toggled(ids) {
    for (const heading of this.headings) heading.isOpen = this.#openAtFirst.has(heading) !== ids.includes(heading.id);
    this.#deepRows = new Set(this.rows.filter((row) => ids.includes(rowId(row))));
    this.#arrange();
  }

  unfold(row, depth) {
    if (this.trackTop(row, depth) != null) return;
    if (depth >= SHALLOW) this.#deepRows.add(row);
    for (const group of this.groups)
      for (const section of group.sections) if (section.rows.includes(row)) group.isOpen = section.isOpen = true;
    this.#arrange();
  }

  /** The top of one of a row's tracks, or null while it is folded away. */
  trackTop(row, depth) {
    const line = this.#byRow.get(row);
    return depth < line?.tracks.length ? line.top + PADDING + depth * TRACK_PITCH : null;
  }

  at(y) {
    const line = this.lines.find(({ top, height }) => y >= top && y < top + height);
    return line && { ...line, track: line.tracks?.[Math.floor((y - line.top - PADDING) / TRACK_PITCH)] };
  }

  #toggle(heading) {
    heading.isOpen = !heading.isOpen;
    this.#arrange();
    this.element.children[this.lines.findIndex((line) => line.heading === heading)].focus({ preventScroll: true });
  }

  #arrange() {
    const ofRow = (row) => ({ row, tracks: this.#deepRows.has(row) ? row.tracks : row.tracks.slice(0, SHALLOW) });
    const ofSection = (section) => [{ heading: section }, ...(section.isOpen ? section.rows.map(ofRow) : [])];
    const ofGroup = (group) => [
      ...(this.groups.length > 1 ? [{ heading: group }] : []),
      ...(group.isOpen ? group.sections.flatMap(ofSection) : []),
    ];
    this.lines = this.groups.flatMap(ofGroup);
    this.height = 0;
    for (const line of this.lines) {
      line.id = line.heading?.id ?? rowId(line.row);
      line.top = this.height;
      line.height = line.row ? Math.max(line.tracks.length, 1) * TRACK_PITCH + 2 * PADDING : HEADING_HEIGHT;
      this.height += line.height;
    }
    this.#byRow = new Map(this.lines.filter((line) => line.row).map((line) => [line.row, line]));
    fill(
      this.element,
      this.lines.map((line) => (line.row ? this.#label(line) : this.#heading(line))),
    );
    this.onChange();
  }

  #heading({ heading, height }) {
    const attributes = {
      style: `height:${height}px`,
      title: heading.name,
      "aria-expanded": heading.isOpen,
      onclick: () => this.#toggle(heading),
    };
    const size = heading.rows?.length > 1 && h("small", heading.rows.length);
    return h(heading.sections ? "button.fold.loader" : "button.fold", attributes, h("span", heading.name), size);
  }

  #label({ row, tracks, height }) {
    const tids = row.lanes.map((lane) => data.lanes[lane].tid);
    const isDevice = data.lanes[row.lanes[0]].role === "device";
    const listed = `thread id ${tids.slice(0, 12).join(", ")}${tids.length > 12 ? ", …" : ""}`;
    const title = isDevice ? row.name : `${row.name}\n${listed}`;
    const ids = isDevice ? "device" : tids.length === 1 ? `tid ${tids[0]}` : `${tids.length} threads`;
    const onclick = () => {
      if (!this.#deepRows.delete(row)) this.#deepRows.add(row);
      this.#arrange();
    };
    const hidden = row.tracks.length - tracks.length;
    const deeper =
      row.tracks.length > SHALLOW && h("button.more", { onclick }, hidden ? `${hidden} more levels` : "fewer levels");
    return h(".row", { style: `height:${height}px`, title }, h("span", row.name), h("small", ids), deeper);
  }
}

function runsOf(items, key) {
  const runs = [];
  for (const item of items) {
    if (runs.length && key(runs.at(-1)[0]) === key(item)) runs.at(-1).push(item);
    else runs.push([item]);
  }
  return runs;
}
