// One rank's processes and threads, with the ids that the operating system knows them by.

import { data } from "../data.js";
import { abridged, cardWith, fill, h, section, table, tabs } from "../dom.js";
import { count, duration, moment } from "../format.js";
import { hasRanks } from "./loaders.js";
import { ending } from "./masthead.js";

export function threads(loader) {
  const lanes = data.lanes.map((lane) => ({ ...lane, owner: data.processes[lane.process] }));
  const all = lanes.filter(({ owner }) => !loader || owner.rank === loader.rank);
  if (!all.length) return null;
  all.sort(({ owner: a }, { owner: b }) => order(a) - order(b));
  const working = all.filter((lane) => lane.role !== "thread");
  const choices = [
    ["Training and loading threads", working],
    ["All", all],
  ].filter(([, lanes], at) => lanes.length && (at || lanes.length < all.length));
  const holder = h("");
  const show = ([, lanes]) => fill(holder, abridged(lanes, 24, threadTable));
  show(choices[0]);
  const title = `${count(all.length, "thread")} in ${count(new Set(all.map((lane) => lane.process)).size, "process", "processes")}`;
  const whose = hasRanks && loader ? `Rank ${loader.rank} had ` : "";
  const choice = choices.length > 1 && tabs(choices, ([name, lanes]) => `${name} (${lanes.length})`, show);
  const caption = h("p.caption", "Time on a core and time waiting for one are read at intervals, so they miss a thread's last moments.");
  return section("threads", "Processes and threads", cardWith(whose + title, choice, holder, caption));
}

const order = (process) => (process.role === "main" ? 0 : process.role === "worker" ? 1 + process.start : 2 + data.end);

function threadTable(lanes) {
  const hasHosts = new Set(data.processes.map((process) => process.host)).size > 1;
  const firsts = new Set(lanes.filter((lane, at) => lane.process !== lanes[at - 1]?.process));
  const once = (cell) => (lane) => (firsts.has(lane) ? cell(lane.owner) : null);
  const columns = [
    [
      "Process",
      once((process) => [h("b", process.label), process.epoch > 0 && h("small", ` from epoch ${process.epoch}`)]),
      "text",
    ],
    ["Host", once((process) => (hasHosts ? process.host : null)), "text"],
    ["Process id", (lane) => lane.owner.pid],
    ["Thread id", (lane) => (lane.role === "device" ? null : lane.tid)],
    ["Thread", (lane) => lane.name, "name"],
    ["Loader", (lane) => (data.loaders.length > 1 ? data.loaders[lane.loader] : null), "text"],
    ["On a core", (lane) => duration(lane.cpu)],
    ["Waiting for a core", (lane) => duration(lane.queued)],
    ["Alive", once((process) => `${moment(process.start, 1e7)} to ${moment(process.end, 1e7)}`)],
    ["Ended", once((process) => (process.exit_status ? h("span.chip.alarm", ending(process.exit_status)) : null))],
  ];
  return table(columns, lanes);
}
