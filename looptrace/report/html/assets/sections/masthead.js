// What ran, how it ended, and what the report could not see.

import { rankCount } from "../coverage.js";
import { data } from "../data.js";
import { h, prose } from "../dom.js";
import { bytes, count, seconds } from "../format.js";
import { themeButton } from "../theme.js";

const LINKS = {
  verdict: "Verdict",
  time: "Time",
  timeline: "Timeline",
  stacks: "Flame graphs",
  detail: "Detail",
  threads: "Threads",
};
const SIGNALS = {
  1: "SIGHUP",
  2: "SIGINT",
  3: "SIGQUIT",
  6: "SIGABRT",
  7: "SIGBUS",
  9: "SIGKILL",
  11: "SIGSEGV",
  15: "SIGTERM",
};

const { summary } = data;
const hasFailed = Boolean(summary.exit_status) && !summary.stopped;

export function ending(status) {
  if (status == null) return null;
  return status < 0 ? `killed by ${SIGNALS[-status] ?? `signal ${-status}`}` : `exit status ${status}`;
}

export function masthead(main) {
  const words = summary.command ?? [data.name];
  const shortened = words.map((word, at) => (at === 0 || word.endsWith(".py") ? word.split("/").at(-1) : word));
  // Not anchors: in a notebook's frame they would load the notebook itself.
  const link = ([id, text]) => h("button", { onclick: () => document.getElementById(id).scrollIntoView() }, text);
  return h(
    "header",
    h(".brand", h("img", { src: document.querySelector("link[rel=icon]").href, alt: "" }), "looptrace"),
    h("code.command", { title: words.join(" ") }, shortened.join(" ")),
    h("span.chip", seconds(summary.seconds)),
    rankCount > 1 && h("span.chip", count(rankCount, "rank")),
    summary.source === "attach" && h("span.chip", "watched from outside"),
    summary.stopped && h("span.chip", "stopped by --stop-after"),
    hasFailed && h("span.chip.alarm", ending(summary.exit_status)),
    h(
      "nav",
      Object.entries(LINKS)
        .filter(([id]) => main.querySelector(`#${id}`))
        .map(link),
    ),
    themeButton(),
  );
}

export function notices() {
  const alarm = ([, label, text, isFailure]) =>
    h(isFailure ? "p.notice.alarm" : "p.notice.hazard", h("b", `${label}: `), prose(text));
  return [data.brief.alarms.map(alarm), summary.notes.map((note) => h("p.notice", prose(note)))];
}

export function footer() {
  const { system, cores, memory } = summary.machine ?? {};
  const began = new Date(data.began).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const machine = [system, cores && count(cores, "core"), memory && `${bytes(memory)} of memory`].filter(Boolean).join(", ");
  const isOneOfSeveral = machine && new Set(data.processes.map((process) => process.host)).size > 1;
  const parts = [data.name, began, isOneOfSeveral ? `first host: ${machine}` : machine, `looptrace ${data.version}`];
  return h("footer", parts.filter(Boolean).join("  ·  "));
}
