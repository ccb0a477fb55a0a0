// Bars that lie side by side, in order of time. Running totals make any stretch of them cost the same to draw.

export class Track {
  #totals = null;

  constructor(ids, bars) {
    this.bars = bars;
    this.ids = ids;
    this.start = new Float64Array(ids.length);
    this.end = new Float64Array(ids.length);
    this.category = new Uint8Array(ids.length);
    for (let at = 0; at < ids.length; at++) {
      this.start[at] = bars.start[ids[at]];
      this.end[at] = bars.end[ids[at]];
      this.category[at] = bars.category[ids[at]];
    }
  }

  /** For each category here, the time that it fills before each bar. */
  get totals() {
    return (this.#totals ??= this.#addUp());
  }

  #addUp() {
    const { start, end, category: categories } = this;
    const isPresent = [];
    for (let at = 0; at < categories.length; at++) isPresent[categories[at]] = true;
    return isPresent.flatMap((_, category) => {
      const before = new Float64Array(start.length + 1);
      for (let at = 0; at < start.length; at++)
        before[at + 1] = before[at] + (categories[at] === category ? end[at] - start[at] : 0);
      return { category, before };
    });
  }

  /** The position of the first bar that ends after `time`, looking from `low` on in strides that double. */
  after(time, low = 0) {
    const { end } = this;
    let high = low;
    for (let stride = 1; high < end.length && end[high] <= time; stride *= 2) {
      low = high + 1;
      high = Math.min(high + stride, end.length);
    }
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (end[middle] <= time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** The ids of the bars that overlap a stretch. */
  between(from, to) {
    const [first, last] = [this.after(from), this.after(to)];
    return this.ids.subarray(first, this.start[last] <= to ? last + 1 : last);
  }

  only(isMarked) {
    return new Track(
      this.ids.filter((id) => isMarked[id]),
      this.bars,
    );
  }
}
