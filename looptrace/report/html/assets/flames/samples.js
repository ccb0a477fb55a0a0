// The sampled stacks, and the tree that some of them add up to.

import { data } from "../data.js";
import { unpackNumbers, unpackTexts } from "../unpack.js";

export async function loadSamples() {
  const { count, columns, tables, stages, unread } = data.stacks;
  const unpacked = Object.entries(columns).map(async ([name, packed]) => [name, await unpackNumbers(packed)]);
  const { gap, weight, loader, rank, stage, state, slow, path } = Object.fromEntries(await Promise.all(unpacked));
  const [paths, rows] = (await unpackTexts(tables)).map((text) => JSON.parse(text));
  const frames = rows.map(([file, line, name, library]) => ({ file, line, name, library }));
  const stacks = paths.map((ids) => (ids.length ? ids.map((id) => frames[id]) : [{ name: unread, library: "" }]));
  let time = 0;
  return Array.from({ length: count }, (_, at) => ({
    time: (time += 1000 * gap(at)),
    weight: 1000 * weight(at),
    loader: loader(at),
    rank: rank(at),
    stage: stages[stage(at)],
    state: state(at),
    isSlow: slow(at) === 1,
    stack: stacks[path(at)],
  }));
}

const emptyNode = (frame, parent) => ({
  frame,
  parent,
  weight: 0,
  count: 0,
  states: data.stacks.states.map(() => 0),
  children: new Map(),
});

function add(node, { weight, count, states }) {
  node.weight += weight;
  node.count += count;
  states.forEach((time, state) => (node.states[state] += time));
}

export function treeOf(samples) {
  const totals = new Map();
  for (const { stack, weight, state } of samples) {
    const total = totals.get(stack) ?? totals.set(stack, emptyNode()).get(stack);
    total.weight += weight;
    total.count += 1;
    total.states[state] += weight;
  }
  const root = emptyNode(null, null);
  for (const [stack, total] of totals) {
    let node = root;
    add(node, total);
    for (const frame of stack) {
      node = node.children.get(frame) ?? node.children.set(frame, emptyNode(frame, node)).get(frame);
      add(node, total);
    }
  }
  return root;
}
