// One flame graph, with callers above what they call. A frame is as wide as its share of the time.

import { data } from "../data.js";
import { fill, h } from "../dom.js";
import { count, duration, percent } from "../format.js";

const PITCH = 19; // pixels from one depth to the next
const NARROWEST = 0.002;
const NARROWEST_LABELLED = 0.02;
const HINT = "Each box is a line of code, beneath the line that called it. Point at one for its figures. Click it to zoom in, and the top row to zoom out.";
const STATES = {
  running: "on a core",
  "waiting-for-gil": "waiting for the GIL",
  "waiting-for-core": "waiting for a core",
  gc: "collecting garbage",
};

const place = ({ file, line }) => (file == null ? "" : `${file.split("/").at(-1)}:${line}`);

/** With `isTimed` false, weights give only shares, and no times are stated. */
export function flameGraph(root, title, isTimed) {
  const size = (node) => (isTimed ? `about ${duration(node.weight)}, from ` : "") + count(node.count, "snapshot");
  const [plane, readout] = [h(".boxes"), h("p.readout", HINT)];

  function box(node, depth, left, width, isAbove) {
    const { frame } = node;
    const whose = !frame ? "all" : frame.library == null ? "own" : "library";
    const describe = () => fill(readout, description(node, root, title, size(node)));
    const attributes = {
      style: `top:${depth * PITCH}px;left:${100 * left}%;width:${100 * width}%`,
      onclick: () => draw(node),
      onpointerenter: describe,
      onfocus: describe,
    };
    const label = frame ? [frame.name, " ", h("small", place(frame))] : `${title}: ${size(root)}`;
    const text = width >= NARROWEST_LABELLED && h("span", label);
    return h(`button.frame.${whose}${isAbove ? ".above" : ""}`, { ...attributes, "aria-label": text ? null : frame.name }, text);
  }

  function draw(focus) {
    const above = [];
    for (let node = focus.parent; node; node = node.parent) above.unshift(node);
    const boxes = above.map((node, depth) => box(node, depth, 0, 1, true));
    const pending = [[focus, above.length, 0]];
    let deepest = 0;
    while (pending.length) {
      let [node, depth, left] = pending.shift();
      boxes.push(box(node, depth, left, node.weight / focus.weight));
      deepest = depth;
      for (const child of [...node.children.values()].sort((a, b) => b.weight - a.weight)) {
        if (child.weight >= NARROWEST * focus.weight) pending.push([child, depth + 1, left]);
        left += child.weight / focus.weight;
      }
    }
    const hadFocus = plane.contains(document.activeElement);
    fill(plane, boxes).style.height = `${(deepest + 1) * PITCH}px`;
    if (hadFocus) boxes[above.length].focus({ preventScroll: true });
  }

  draw(root);
  return h(".flames", h(".window", plane), readout);
}

function description(node, root, title, size) {
  const { frame } = node;
  const states = data.stacks.states
    .map((name, state) => [STATES[name] ?? name, node.states[state] / node.weight])
    .filter(([, share]) => share > 0)
    .sort(([, a], [, b]) => b - a)
    .map(([name, share]) => `${percent(share)} ${name}`);
  return [
    h("b", frame?.name ?? title),
    frame?.file != null && [" ", h("code", `${frame.file}:${frame.line}`)],
    h("br"),
    `${percent(node.weight / root.weight)} of this graph: ${size}. Of that, ${states.join(", ")}.`,
  ];
}
