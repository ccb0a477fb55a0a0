// The stretch of time on show. All conversion between time and pixels is here.

const NARROWEST_NS = 200;
const GLIDE_MS = 220;

export class View {
  #glide = 0;
  width = 1;

  constructor(first, last, onChange) {
    const margin = 0.01 * (last - first) + NARROWEST_NS;
    this.first = this.start = Math.max(0, first - margin);
    this.last = this.end = last + margin;
    this.onChange = onChange;
  }

  get length() {
    return this.end - this.start;
  }

  get perPixel() {
    return this.length / this.width;
  }

  x(time) {
    return (time - this.start) / this.perPixel;
  }

  time(x) {
    return this.start + x * this.perPixel;
  }

  show(start, end) {
    cancelAnimationFrame(this.#glide);
    this.#set(start, end);
  }

  pan(pixels) {
    this.show(this.time(pixels), this.time(pixels + this.width));
  }

  /** Magnifies by `factor`, and keeps what is at `x` where it is. */
  zoom(factor, x = this.width / 2) {
    const length = Math.max(this.length / factor, NARROWEST_NS);
    const start = this.time(x) - (length * x) / this.width;
    this.show(start, start + length);
  }

  /** Glides until a stretch fills `share` of the width. */
  frame(start, end, share = 0.8) {
    cancelAnimationFrame(this.#glide);
    const [middle, length] = [(start + end) / 2, Math.max((end - start) / share, NARROWEST_NS)];
    const [oldMiddle, oldLength, began] = [(this.start + this.end) / 2, this.length, performance.now()];
    const isStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
    const advance = () => {
      const along = isStill ? 1 : 1 - Math.max(0, 1 - (performance.now() - began) / GLIDE_MS) ** 2;
      const now = oldLength * (length / oldLength) ** along;
      // Moving in step with the length keeps the target in sight all the way in.
      const travelled = Math.abs(length / oldLength - 1) > 0.01 ? (now - oldLength) / (length - oldLength) : along;
      const centre = oldMiddle + (middle - oldMiddle) * travelled;
      this.#set(centre - now / 2, centre + now / 2);
      if (along < 1) this.#glide = requestAnimationFrame(advance);
    };
    advance();
  }

  showAll() {
    this.frame(this.first, this.last, 1);
  }

  #set(start, end) {
    const length = Math.min(Math.max(end - start, NARROWEST_NS), this.last - this.first);
    this.start = Math.min(Math.max(start, this.first), this.last - length);
    this.end = this.start + length;
    this.onChange();
  }
}
