// The time axis: ticks, the starts of epochs, the selected range, and where the detail is thinned.

import { data } from "../data.js";
import { duration, moment } from "../format.js";
import { surface } from "./raster.js";

const HEIGHT = 34;
const EPOCH_SPACING = 70;
const TICK_SPACING = 90; // pixels, at least

export function ticks(view) {
  const least = Math.max(1, TICK_SPACING * view.perPixel);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((multiple) => multiple * power).find((each) => each >= least);
  const times = [];
  for (let time = Math.ceil(view.start / step) * step; time < view.end; time += step) times.push(time);
  return { times, step };
}

/** The stretches from which bars were left out. */
export const thinnedStretches = (() => {
  const edges = [0, ...(data.bars.thinning?.stretches.flat() ?? [data.end]), data.end];
  return data.bars.thinning ? edges.flatMap((edge, at) => (at % 2 ? [] : [[edge, edges[at + 1]]])) : [];
})();

export function drawRuler(canvas, { view, range, epochs, style }) {
  const context = surface(canvas, view.width, HEIGHT);
  const clamp = (time) => Math.min(Math.max(view.x(time), 0), view.width);
  Object.assign(context, { font: style.font, textBaseline: "middle" });
  const remark = data.estimated ? "sampled from outside" : "bars are left out here";
  for (const [start, end] of data.estimated ? [[0, data.end]] : thinnedStretches) {
    const [left, right] = [clamp(start), clamp(end)];
    context.fillStyle = style.muted;
    for (let x = Math.ceil(left / 4) * 4; x < right; x += 4) context.fillRect(x, HEIGHT - 3, 2, 3);
    if (right - left > 0.5 * view.width) context.fillText(remark, (left + right) / 2 - 55, 9);
  }
  const { times, step } = ticks(view);
  for (const time of times) {
    const x = Math.round(view.x(time));
    context.fillStyle = style.line;
    context.fillRect(x, HEIGHT - 16, 1, 16);
    context.fillStyle = style.muted;
    const text = moment(time, step);
    if (x + 5 + context.measureText(text).width < view.width) context.fillText(text, x + 5, HEIGHT - 10);
  }
  let free = 0;
  context.fillStyle = style.text;
  for (const { epoch, start, seconds } of epochs) {
    const [x, end] = [Math.round(view.x(start * 1e9)), view.x((start + seconds) * 1e9)];
    const left = end > EPOCH_SPACING ? Math.max(x, 0) : x; // an epoch that began out of sight keeps its name in it
    if (left < free || left > view.width) continue;
    context.fillRect(x, 3, 1, 12);
    context.fillText(`epoch ${epoch}`, left + 5, 9);
    free = left + EPOCH_SPACING;
  }
  if (range) drawRange(context, clamp(range.start), clamp(range.end), duration(range.end - range.start), style);
}

function drawRange(context, left, right, text, style) {
  if (right <= left) return;
  const width = context.measureText(text).width + 12;
  context.fillStyle = style.accent;
  context.fillRect(left, 8, right - left, 2);
  context.beginPath();
  context.roundRect((left + right - width) / 2, 1, width, 16, 4);
  context.fill();
  context.fillStyle = style.card;
  context.fillText(text, (left + right - width) / 2 + 6, 9.5);
}
