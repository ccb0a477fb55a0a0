// The whole run in one strip, with a handle on the part that is in view.

import { h } from "../dom.js";
import { onDrag, wheelZoom } from "./input.js";
import { SENDERS } from "./outline.js";
import { Raster, surface } from "./raster.js";

const HEIGHT = 36;
const LOOP_HEIGHT = 12;
const MOST_ROWS = 11;

export class Overview {
  #canvas = h("canvas");
  #handle = h(".handle");
  element = h(".overview", { title: "The whole timeline. Drag over a part to zoom in on it." }, this.#canvas, this.#handle);

  constructor(view) {
    this.view = view;
    const timeAt = (x) => view.first + (x / view.width) * (view.last - view.first);
    onDrag(this.element, (from, event) => {
      const { start, end } = view;
      const isSliding = event.target === this.#handle && view.length < 0.98 * (view.last - view.first);
      const slide = (by) => view.show(start + by, end + by);
      const choose = (a, b) => view.show(Math.min(a, b), Math.max(a, b));
      return {
        move: ({ x }) => (isSliding ? slide(timeAt(x) - timeAt(from.x)) : choose(timeAt(from.x), timeAt(x))),
        click: ({ x }) => slide(timeAt(x) - (start + end) / 2),
      };
    });
    const onwheel = (event) => {
      event.preventDefault();
      view.zoom(wheelZoom(event));
    };
    this.element.addEventListener("wheel", onwheel, { passive: false });
  }

  /** The loop on top, and beneath it the threads that make its batches. */
  paint(rows, style) {
    const { first, last, width } = this.view;
    const [loop, ...rest] = rows.filter((row) => row.tracks.length && row.section !== SENDERS);
    const stride = Math.ceil(rest.length / MOST_ROWS);
    const makers = rest.filter((_, at) => at % stride === 0);
    const [whole, raster] = [{ start: first, perPixel: (last - first) / width }, new Raster()];
    const pitch = Math.floor((HEIGHT - LOOP_HEIGHT - 1) / makers.length);
    raster.clear(width, HEIGHT);
    if (loop) raster.track(loop.tracks[0], whole, 0, makers.length ? LOOP_HEIGHT : HEIGHT, style.colours);
    makers.forEach((row, at) =>
      raster.track(row.tracks[0], whole, LOOP_HEIGHT + 2 + at * pitch, pitch - (pitch > 2), style.colours),
    );
    raster.copyTo(surface(this.#canvas, width, HEIGHT));
  }

  moveHandle() {
    const { first, last, start, length } = this.view;
    const percent = (time) => `${(100 * time) / (last - first)}%`;
    Object.assign(this.#handle.style, { left: percent(start - first), width: percent(length) });
  }
}
