// Draws the rows that are in sight, and over them whatever is selected.

import { data } from "../data.js";
import { shortened } from "../format.js";
import { token } from "../theme.js";
import { TRACK_HEIGHT } from "./outline.js";
import { Raster, palette, surface } from "./raster.js";
import { ticks } from "./ruler.js";

const NARROWEST_LABEL = 38; // pixels
const DIMMED = 0.2;

/** The theme's colours. Reading them is too slow to do at each redraw. */
export function readStyle() {
  const names = ["text", "muted", "line", "grid", "card", "page", "accent", "alive", "alarm"];
  const style = Object.fromEntries(names.map((name) => [name, token(name)]));
  return { ...style, font: `11px ${token("sans")}`, colours: palette(), dimmed: palette(DIMMED) };
}

export class Painter {
  #raster = new Raster();
  #letterWidths = new Map();

  constructor(canvas) {
    this.canvas = canvas;
  }

  /** `scene` has bars, outline, view, style, scroll, height, and may have marks, arrows, selected, hovered and range. */
  draw(scene) {
    const { outline, view, scroll, height } = scene;
    const context = surface(this.canvas, view.width, height);
    const lines = outline.lines.filter((line) => line.top < scroll + height && line.top + line.height > scroll);
    drawBackdrop(context, scene, lines);
    const labels = this.#paintBars(scene, lines);
    this.#raster.copyTo(context);
    this.#writeLabels(context, scene, labels);
    drawUnfinished(context, scene);
    drawRange(context, scene);
    scene.arrows?.forEach((arrow) => drawArrow(context, scene, arrow));
    drawOutline(context, scene, scene.hovered, 1);
    drawOutline(context, scene, scene.selected, 2);
  }

  #paintBars({ outline, view, style, scroll, height, marks }, lines) {
    const labels = [];
    this.#raster.clear(view.width, height);
    for (const { row, tracks } of lines) {
      tracks?.forEach((track, depth) => {
        const top = outline.trackTop(row, depth) - scroll;
        const onBar = (id, left, right) => right - left >= NARROWEST_LABEL && labels.push({ id, left, right, top });
        this.#raster.track(track, view, top, TRACK_HEIGHT, marks ? style.dimmed : style.colours, { onBar });
        if (marks) this.#raster.track(marks.on(track), view, top, TRACK_HEIGHT, style.colours, { isBold: true });
      });
    }
    return labels;
  }

  #writeLabels(context, { bars, style, marks }, labels) {
    Object.assign(context, { font: style.font, textBaseline: "middle" });
    for (const { id, left, right, top } of labels) {
      context.fillStyle = marks && !marks.has(id) ? style.muted : style.colours[bars.category[id]].ink;
      context.fillText(this.#fitted(context, bars.title(id), right - left - 8), left + 4, top + TRACK_HEIGHT / 2 + 0.5);
    }
  }

  /** A title too long for its bar loses words before it loses letters. */
  #fitted(context, title, room) {
    const [name] = title.split(" · batch ");
    const forms = [title, title.replace(" · batch ", " ").replace(/^sample (?=\d)/, "#"), name];
    const whole = forms.find((text) => this.#lettersIn(context, text, room) === text.length);
    return whole ?? shortened(name, this.#lettersIn(context, name, room - 9));
  }

  #lettersIn(context, text, room) {
    for (let at = 0; at < text.length; at++) {
      if (!this.#letterWidths.has(text[at])) this.#letterWidths.set(text[at], context.measureText(text[at]).width);
      if ((room -= this.#letterWidths.get(text[at])) < 0) return at;
    }
    return text.length;
  }
}

function drawBackdrop(context, { view, style, scroll, height }, lines) {
  context.fillStyle = style.alive;
  for (const { row, top, height } of lines.filter(({ row }) => row?.section === "Workers")) {
    for (const lane of row.lanes) {
      const { start, end } = data.processes[data.lanes[lane].process];
      const [left, right] = [Math.max(view.x(start), 0), Math.min(view.x(end), view.width)];
      if (right - left >= 1) context.fillRect(left, top - scroll + 3, right - left, height - 7);
    }
  }
  context.fillStyle = style.grid;
  for (const time of ticks(view).times) context.fillRect(Math.round(view.x(time)), 0, 1, height);
  for (const { heading, top, height } of lines) {
    context.fillStyle = heading?.rows ? style.page : style.grid;
    context.fillRect(0, top - scroll, view.width, heading ? height : 1);
    context.fillStyle = style.line;
    if (heading?.sections && top > 0) context.fillRect(0, top - scroll, view.width, 1);
  }
}

/** Where a bar is on the canvas, or null while its row is folded. Far edges are pulled in to keep numbers small. */
function boxOf({ bars, outline, view, scroll }, id) {
  const top = id == null ? null : outline.trackTop(bars.row(id), bars.depth[id]);
  if (top == null) return null;
  const [left, right] = [bars.start[id], bars.end[id]].map((time) =>
    Math.min(Math.max(view.x(time), -20), view.width + 20),
  );
  return { left, width: Math.max(right - left, 1), top: top - scroll };
}

function drawOutline(context, scene, id, lineWidth) {
  const box = boxOf(scene, id);
  if (!box) return;
  Object.assign(context, { strokeStyle: scene.style.text, lineWidth });
  context.strokeRect(
    Math.floor(box.left) - lineWidth / 2,
    box.top - lineWidth / 2,
    Math.round(box.width) + lineWidth,
    TRACK_HEIGHT + lineWidth,
  );
}

/** A bar that never ended gets a saw-toothed end. */
function drawUnfinished(context, scene) {
  const { bars, view } = scene;
  context.fillStyle = scene.style.alarm;
  for (const id of bars.unfinished.filter((id) => bars.end[id] >= view.start && bars.end[id] <= view.end).slice(-500)) {
    const box = boxOf(scene, id);
    if (!box) continue;
    const x = box.left + box.width - 1;
    context.beginPath();
    for (let tooth = 0; tooth <= 6; tooth++)
      context.lineTo(x + (tooth % 2 ? 7 : 3), box.top + (tooth * TRACK_HEIGHT) / 6);
    context.lineTo(x, box.top + TRACK_HEIGHT);
    context.lineTo(x, box.top);
    context.fill();
  }
}

function drawRange(context, { range, view, style, height }) {
  if (!range) return;
  const [left, right] = [range.start, range.end].map((time) =>
    Math.round(Math.min(Math.max(view.x(time), -1), view.width + 1)),
  );
  context.fillStyle = `${style.accent}1c`;
  context.fillRect(left, 0, right - left, height);
  context.fillStyle = style.accent;
  context.fillRect(left, 0, 1, height);
  context.fillRect(right, 0, 1, height);
}

function drawArrow(context, scene, { from, to, leaves, arrives }) {
  const { view, style } = scene;
  const [source, target] = [boxOf(scene, from), boxOf(scene, to)];
  const [x0, x1] = [view.x(leaves), view.x(arrives)];
  if (!source || !target || x1 < 0 || x0 > view.width || x1 - x0 > 50 * view.width) return;
  const [y0, y1] = [source.top + TRACK_HEIGHT / 2, target.top + TRACK_HEIGHT / 2];
  const bend = Math.min(Math.max((x1 - x0) / 2, 22), 90);
  Object.assign(context, { strokeStyle: style.text, fillStyle: style.text, lineWidth: 1.25 });
  context.beginPath();
  context.moveTo(x0, y0);
  context.bezierCurveTo(x0 + bend, y0, x1 - bend, y1, x1 - 5, y1);
  context.stroke();
  context.beginPath();
  context.arc(x0, y0, 2, 0, 2 * Math.PI);
  context.moveTo(x1, y1);
  context.lineTo(x1 - 7, y1 - 3.5);
  context.lineTo(x1 - 7, y1 + 3.5);
  context.fill();
}
