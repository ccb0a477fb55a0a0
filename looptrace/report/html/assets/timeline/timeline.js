// The timeline: its parts, and what is selected in it.

import { fingerprint, remember } from "../address.js";
import { data } from "../data.js";
import { fill, h, legend, prose } from "../dom.js";
import { onThemeChange } from "../theme.js";
import { loadBars } from "./bars.js";
import { listen } from "./input.js";
import { describeBar, describeJourney, describeRange } from "./inspector.js";
import { arrowsOf, culpritOf, journeyOf } from "./journey.js";
import { CATEGORIES, categoryOf } from "./kinds.js";
import { Outline, TRACK_PITCH } from "./outline.js";
import { Overview } from "./overview.js";
import { Painter, readStyle } from "./painter.js";
import { drawRuler } from "./ruler.js";
import { Search } from "./search.js";
import { View } from "./view.js";

const REACH = 2; // pixels from which a narrow bar can be hit
const HINTS = [
  ["Click", "a wait to follow its batch"],
  ["Drag", "to pan"],
  ["Ctrl + scroll", "or pinch to zoom"],
  ["Shift + drag", "for a range's totals"],
  ["R", "for the totals of all in view"],
  ["W A S D", "to zoom and pan"],
  ["F", "to zoom to the selection"],
  ["Esc", "to clear it"],
];

export class Timeline {
  element = h(".card.timeline", { "aria-busy": true });
  #canvas = h("canvas.bars", { role: "img", "aria-label": "What each thread did over time" });
  #ruler = h("canvas.ruler");
  #scroller = h(".scroller", { tabindex: 0 });
  #tooltip = h(".tooltip", { role: "tooltip", hidden: "" });
  #inspector = h(".inspector", { "aria-live": "polite" });
  #painter = new Painter(this.#canvas);
  #ready = loadBars().then((bars) => this.#build(bars));
  #isRedrawDue = false;
  #firstScroll = 0;

  #build(bars) {
    this.bars = bars;
    this.style = readStyle();
    this.view = new View(bars.first, bars.last, () => this.#redraw());
    this.outline = new Outline(bars.rows, () => this.#redraw());
    this.overview = new Overview(this.view);
    this.search = new Search(this);
    const button = (text, title, onclick) => h("button", { title, "aria-label": title, onclick }, text);
    const zoom = h(
      ".buttons",
      button("−", "Zoom out", () => this.view.zoom(0.5)),
      button("+", "Zoom in", () => this.view.zoom(2)),
      button("Fit", "Show the whole run", () => this.view.showAll()),
    );
    fill(
      this.element,
      h(".toolbar", this.search.element, zoom, legendOf(bars)),
      h(".axis", this.overview.element, this.#ruler),
      fill(this.#scroller, h(".plane", this.#canvas), this.outline.element),
      this.#inspector,
      data.estimated && h("p.thinned", prose(data.estimated)),
      data.bars.thinning && h("p.thinned", prose(data.bars.thinning.note)),
      this.#tooltip,
    );
    listen(this, { canvas: this.#canvas, ruler: this.#ruler, scroller: this.#scroller });
    this.#scroller.addEventListener("scroll", () => this.#redraw());
    new ResizeObserver(() => this.#restyle()).observe(this.#scroller);
    onThemeChange(() => this.#restyle());
    this.outline.feature(bars.rows[0].loader);
    this.clear();
  }

  async feature(loader) {
    await this.#ready;
    if (this.loader && this.loader !== loader) {
      this.clear();
      this.view.show(this.view.first, this.view.last);
    }
    this.loader = loader;
    this.#scroller.scrollTop = this.outline.feature(loader.id);
    this.#firstScroll = this.#scroller.scrollTop;
    this.#restyle();
  }

  /** To what the page's address held. `captions` are all those that a range may have been shown with. */
  async restore({ view, range, caption, bar, search, folds, top }, captions) {
    await this.#ready;
    const id = bar ? this.bars.at(bar) : null;
    if (range?.length === 2 && range[0] < range[1]) {
      const text = captions.find((each) => fingerprint(each) === caption?.[0]);
      this.selectRange({ start: range[0], end: range[1], caption: text });
    } else if (search) this.search.restore(search, id);
    else if (id != null) this.select(id);
    if (bar && id == null) this.#inspector.prepend(h("p.notice", "The bar that this link points to is not in this report."));
    this.outline.toggled = folds ?? [];
    this.view.show(...(view?.length === 2 ? view : [this.view.first, this.view.last]));
    const [lineId, offset, height] = top ?? [];
    const line = this.outline.lines.find((each) => each.id === lineId);
    if (line) this.#scroller.scrollTop = line.top + offset;
    if (id != null && (!line || this.#scroller.clientHeight < height)) this.#scrollTo(id);
    if (view || range || bar || search) this.#comeIntoSight();
  }

  #remember() {
    const { bars, outline, view, range, selected, search } = this;
    const { scrollTop, clientHeight } = this.#scroller;
    const isWhole = view.length > 0.999 * (view.last - view.first);
    const line = scrollTop !== this.#firstScroll && outline.at(scrollTop);
    remember({
      view: !isWhole && [view.start, view.end],
      range: range && [range.start, range.end],
      caption: range?.caption && [fingerprint(range.caption)],
      bar: selected != null && bars.address(selected),
      search: search.query,
      folds: outline.toggled,
      top: line && [line.id, scrollTop - line.top, clientHeight],
    });
  }

  async showStretch(start, end, caption) {
    await this.#ready;
    this.selectRange({ start, end, caption });
    this.frameSelection();
    this.#comeIntoSight();
  }

  async showSample({ start, duration, lane }) {
    await this.#ready;
    const { bars } = this;
    const [id] = bars.where(
      (id) => bars.start[id] === start && bars.columns.lane(id) === lane && bars.label(id).kind === "sample",
    );
    if (id == null) return this.showStretch(start, start + duration);
    this.select(id);
    this.#frameBar(id);
    this.#comeIntoSight();
  }

  showMatches(ids, current) {
    this.#choose(
      { selected: current, marks: ids && marked(this.bars, ids) },
      current != null && this.#describe(current, journeyOf(this.bars, current, this.bars.columns.index(current))),
    );
    if (current != null) this.#frameBar(current);
  }

  /** Selects a bar, and with it the batch that it belongs to. */
  select(id) {
    const journey = journeyOf(this.bars, id);
    this.search.reset();
    this.#choose(
      { selected: id, journey, marks: journey && marked(this.bars, journey.ids) },
      this.#describe(id, journey),
    );
  }

  dragRange(from, to) {
    this.range = { start: Math.min(from, to), end: Math.max(from, to, Math.min(from, to) + 1) };
    this.#redraw();
  }

  /** For the keyboard: moves one edge of the range to the middle of the view. */
  setEdge(edge) {
    const middle = this.view.time(this.view.width / 2);
    const { start, end } = { ...(this.range ?? this.view), [edge]: middle };
    const [from, to] = edge === "start" ? [start, end > start ? end : this.view.end] : [start < end ? start : this.view.start, end];
    this.selectRange({ start: from, end: to });
  }

  focus() {
    this.#scroller.focus({ preventScroll: true });
  }

  selectRange(range) {
    this.search.reset();
    this.#choose({ range }, describeRange(this.bars, range, this.loader));
  }

  clear() {
    this.search.reset();
    this.#choose({});
  }

  frameSelection() {
    const stretch = this.range ?? this.journey;
    if (stretch) this.view.frame(stretch.start, stretch.end);
    else if (this.selected != null) this.#frameBar(this.selected);
  }

  clickAt(point) {
    const id = this.#barAt(point);
    if (id == null) return this.clear();
    this.select(id);
    const { journey, view } = this;
    if (!journey || this.bars.label(id).kind !== "wait") return;
    const isInView = journey.start >= view.start && journey.end <= view.end;
    if (!isInView || journey.end - journey.start < 0.2 * view.length) this.frameSelection();
    const culprit = culpritOf(this.bars, journey);
    if (culprit != null) this.#scrollTo(culprit);
    this.hover(null);
  }

  hover(point, event) {
    const id = point ? this.#barAt(point) : null;
    this.#tooltip.hidden = id == null;
    this.#canvas.classList.toggle("on-bar", id != null);
    if (id !== this.hovered) {
      if (id != null) fill(this.#tooltip, describeBar(this.bars, id));
      this.hovered = id;
      this.#redraw();
    }
    if (id != null) placeBeside(this.#tooltip, event);
  }

  #choose({ selected = null, journey = null, range = null, marks = null }, description) {
    Object.assign(this, { selected, journey, range, marks });
    if (this.#inspector.contains(document.activeElement)) this.focus(); // what has the focus is about to go
    this.element.dispatchEvent(new CustomEvent("range", { detail: range }));
    fill(
      this.#inspector,
      description ||
        h(
          "p.hints",
          HINTS.map(([keys, effect]) => h("span", h("kbd", keys), effect)),
        ),
    );
    this.#redraw();
  }

  #describe(id, journey) {
    const pick = (stage) => {
      this.select(stage);
      this.#reveal(stage);
    };
    return [describeBar(this.bars, id), journey && describeJourney(this.bars, journey, pick)];
  }

  /** The bar under the pointer or, where many share its pixel, the longest of them. */
  #barAt({ x, y }) {
    const { bars, view } = this;
    const track = this.outline.at(y + this.#scroller.scrollTop)?.track;
    const length = (id) => bars.end[id] - bars.start[id];
    for (const reach of track ? [0.5, REACH] : []) {
      const near = track.between(view.time(x - reach), view.time(x + reach));
      if (near.length) return near.reduce((best, id) => (length(id) > length(best) ? id : best));
    }
    return null;
  }

  /** Moves the view, the rows and the page no more than it takes to see a bar. */
  #reveal(id) {
    const [left, right] = [this.bars.start[id], this.bars.end[id]].map((time) => this.view.x(time));
    if (left < 0 || right > this.view.width || right - left < 2 * REACH) this.#frameBar(id);
    else this.#scrollTo(id);
    this.#scroller.scrollIntoView({ block: "nearest" });
  }

  #frameBar(id) {
    this.view.frame(this.bars.start[id], this.bars.end[id], 0.2);
    this.#scrollTo(id);
  }

  #scrollTo(id) {
    this.outline.unfold(this.bars.row(id), this.bars.depth[id]);
    const top = this.outline.trackTop(this.bars.row(id), this.bars.depth[id]);
    const { scrollTop, clientHeight } = this.#scroller;
    if (top < scrollTop || top + TRACK_PITCH > scrollTop + clientHeight)
      this.#scroller.scrollTop = top - clientHeight / 2;
  }

  #comeIntoSight() {
    this.element.parentElement.scrollIntoView();
    this.focus();
  }

  #restyle() {
    this.style = readStyle();
    this.view.width = Math.max(this.#canvas.parentElement.clientWidth, 1);
    this.overview.paint(
      this.bars.rows.filter((row) => !this.loader || row.loader === this.loader.id),
      this.style,
    );
    this.#redraw();
  }

  #redraw() {
    if (this.#isRedrawDue) return;
    this.#isRedrawDue = true;
    requestAnimationFrame(() => {
      this.#isRedrawDue = false;
      this.#draw();
    });
  }

  #draw() {
    const { bars, outline, view, style, marks, selected, hovered, range, journey } = this;
    const { scrollTop, clientHeight: height } = this.#scroller;
    if (!height) return;
    const arrows = journey && arrowsOf(bars, journey, (id) => outline.trackTop(bars.row(id), 0) != null);
    this.#painter.draw({
      bars,
      outline,
      view,
      style,
      marks,
      selected,
      hovered,
      range,
      arrows,
      scroll: Math.round(scrollTop),
      height,
    });
    drawRuler(this.#ruler, { view, range, style, epochs: this.loader?.epochs ?? [] });
    this.overview.moveHandle();
    this.#remember();
    Object.assign(this.element.dataset, { start: view.start, end: view.end });
    this.element.setAttribute("aria-busy", false);
  }
}

/** The bars that stand out while the rest are dimmed. */
function marked(bars, ids) {
  const [isMarked, tracks] = [new Uint8Array(bars.count), new Map()];
  for (const id of ids) isMarked[id] = 1;
  return {
    has: (id) => isMarked[id] === 1,
    on: (track) => tracks.get(track) ?? tracks.set(track, track.only(isMarked)).get(track),
  };
}

function legendOf(bars) {
  // The first label, the samples', is there whether or not any bar has it.
  const labels = bars.category.includes(categoryOf("sample")) ? bars.labels : bars.labels.slice(1);
  const present = CATEGORIES.filter((_, category) => labels.some(({ kind }) => categoryOf(kind) === category));
  return legend(present.map(({ name, colour }) => [name, colour]));
}

function placeBeside(element, { clientX, clientY }) {
  const { offsetWidth: width, offsetHeight: height } = element;
  const left = clientX + 14 + width < document.documentElement.clientWidth ? clientX + 14 : clientX - 14 - width;
  const top = clientY + 18 + height < innerHeight ? clientY + 18 : clientY - 12 - height;
  Object.assign(element.style, { left: `${Math.max(left, 0)}px`, top: `${Math.max(top, 0)}px` });
}
