// Paints tracks straight into pixels, so that a redraw costs the same for a million bars as for a thousand.
//
// A bar too narrow to see is not dropped. Its column of pixels is filled as high as the share of that column's
// time which each colour takes, so a zoomed-out row reads as a chart of how busy the thread was.

import { token } from "../theme.js";
import { CATEGORIES } from "./kinds.js";

const NARROWEST_BAR = 3; // pixels
const TINT = 0.25; // the opacity of the rest of a column in which something happened

/** Per category, its pixel at full and at tinted strength, and an ink that can be read on it. */
export function palette(opacity = 1) {
  return CATEGORIES.map(({ colour }) => {
    const [red, green, blue] = [1, 3, 5].map((at) => parseInt(token(colour).slice(at, at + 2), 16));
    const pixel = (alpha) => new Uint32Array(Uint8Array.of(red, green, blue, 255 * alpha).buffer)[0];
    const ink = 0.3 * red + 0.59 * green + 0.11 * blue > 140 ? "#10151c" : "#ffffff";
    return { solid: pixel(opacity), tint: pixel(opacity * TINT), ink };
  });
}

export class Raster {
  #canvas = document.createElement("canvas");
  #image = null;

  clear(width, height) {
    if (this.#image?.width === width && this.#image.height === height) return void this.pixels.fill(0);
    Object.assign(this.#canvas, { width, height });
    this.#image = new ImageData(width, height);
    Object.assign(this, { width, height, pixels: new Uint32Array(this.#image.data.buffer) });
  }

  copyTo(context) {
    this.#canvas.getContext("2d").putImageData(this.#image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(this.#canvas, 0, 0, this.width, this.height);
  }

  /** Calls `onBar(id, left, right)` for each bar that is drawn on its own. `isBold` makes the narrowest one plain. */
  track(track, view, top, height, colours, { onBar, isBold } = {}) {
    const { start, end, category, ids } = track;
    const { start: origin, perPixel } = view;
    let [x, at] = [0, track.after(origin)];
    while (at < ids.length) {
      x = Math.max(x, Math.floor((start[at] - origin) / perPixel));
      if (x >= this.width) return;
      const isWide = end[at] - start[at] >= NARROWEST_BAR * perPixel;
      if (isWide) {
        const right = Math.min(Math.round((end[at] - origin) / perPixel), this.width + 1);
        const gap = right - x > NARROWEST_BAR ? 1 : 0;
        this.#box(x, right - gap, top, top + height, colours[category[at]].solid);
        onBar?.(ids[at], x, right - gap);
        x = Math.max(x, right);
        at++;
        continue;
      }
      const from = origin + x * perPixel;
      const to = from + perPixel;
      const next = track.after(to, at);
      if (isBold) this.#box(x, x + 2, top, top + height, colours[category[at]].solid);
      else this.#column(track, at, next, from, to, x, top, height, colours);
      at = next;
      x++;
    }
  }

  #column({ start, category: categories, totals }, first, last, from, to, x, top, height, colours) {
    const scale = height / (to - from);
    let filled = 0;
    let y = top + height;
    for (let each = 0; each < totals.length; each++) {
      const { category, before } = totals[each];
      let time = before[last] - before[first];
      if (categories[first] === category && start[first] < from) time -= from - start[first];
      if (categories[last] === category && start[last] < to) time += to - start[last];
      if (time <= 0) continue;
      filled += time * scale;
      const reach = Math.max(top, top + height - Math.max(1, Math.round(filled)));
      this.#line(x, reach, y, colours[category].solid);
      y = reach;
    }
    this.#line(x, top, y, colours[categories[first]].tint);
  }

  #line(x, top, bottom, pixel) {
    const { pixels, width } = this;
    const limit = Math.min(bottom, this.height) * width;
    for (let at = Math.max(top, 0) * width + x; at < limit; at += width) pixels[at] = pixel;
  }

  #box(left, right, top, bottom, pixel) {
    right = Math.min(right, this.width);
    if (right - left < 8) for (let x = left; x < right; x++) this.#line(x, top, bottom, pixel);
    else
      for (let y = Math.max(top, 0); y < Math.min(bottom, this.height); y++)
        this.pixels.fill(pixel, y * this.width + left, y * this.width + right);
  }
}

/** A cleared 2D context that counts in CSS pixels and is as sharp as the screen. */
export function surface(canvas, width, height) {
  const [deviceWidth, deviceHeight] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== deviceWidth || canvas.height !== deviceHeight) {
    Object.assign(canvas, { width: deviceWidth, height: deviceHeight });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return context;
}
