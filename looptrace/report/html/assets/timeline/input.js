// Mouse, trackpad and keys. They follow Perfetto's, so that either tool teaches the other.

const SLOP = 4; // pixels that a click may wander
const KEY_ZOOM = 1.5;
const KEY_PAN = 0.15; // of the width

function pointIn(element, event) {
  const { left, top } = element.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

/** `begin(point, event)` returns what to do on each move, at the end of a drag, and on a plain click. */
export function onDrag(element, begin) {
  element.addEventListener("pointerdown", (down) => {
    if (down.button !== 0 || !down.isPrimary) return;
    const from = pointIn(element, down);
    const { move, end, click } = begin(from, down);
    const gesture = new AbortController();
    const listen = (name, listener) => element.addEventListener(name, listener, { signal: gesture.signal });
    listen("pointerdown", () => gesture.abort()); // a second finger makes it a pinch
    let hasMoved = false;
    element.setPointerCapture(down.pointerId);
    listen("pointermove", (event) => {
      const point = pointIn(element, event);
      hasMoved ||= Math.hypot(point.x - from.x, point.y - from.y) > SLOP;
      if (hasMoved) move(point);
    });
    listen("pointerup", () => (hasMoved ? end?.() : click?.(from)));
    listen("lostpointercapture", () => gesture.abort());
  });
}

/** `zoom(factor, x)` is called as two fingers move apart or together. */
function onPinch(element, zoom) {
  const fingers = new Map();
  const span = () => Math.max(1, Math.abs([...fingers.values()].reduce((a, b) => a - b)));
  element.addEventListener("pointerdown", (event) => fingers.set(event.pointerId, pointIn(element, event).x));
  for (const name of ["pointerup", "pointercancel"]) element.addEventListener(name, (event) => fingers.delete(event.pointerId));
  element.addEventListener("pointermove", (event) => {
    if (!fingers.has(event.pointerId)) return;
    const before = span();
    fingers.set(event.pointerId, pointIn(element, event).x);
    if (fingers.size === 2) zoom(span() / before, [...fingers.values()].reduce((a, b) => a + b) / 2);
  });
}

const wheelPixels = (event, delta) => delta * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);

/** A pinch arrives as many small turns of the wheel, and a mouse's notch as one large one. */
export const wheelZoom = (event) => Math.exp(-Math.max(-40, Math.min(wheelPixels(event, event.deltaY), 40)) / 100);

export function listen(timeline, { canvas, ruler, scroller }) {
  const { view } = timeline;
  let pointer = null;

  const selectRange = (from) => ({
    move: ({ x }) => timeline.dragRange(view.time(from.x), view.time(Math.min(Math.max(x, 0), view.width))),
    end: () => timeline.selectRange(timeline.range),
    click: () => timeline.clear(),
  });
  const grab = (from) => {
    const [time, scroll] = [view.time(from.x), scroller.scrollTop];
    const move = ({ x, y }) => {
      view.pan(view.x(time) - x);
      scroller.scrollTop = scroll + from.y - y;
    };
    return { move, click: (point) => timeline.clickAt(point) };
  };
  onPinch(canvas, (factor, x) => view.zoom(factor, x));
  onDrag(ruler, selectRange);
  onDrag(canvas, (from, event) => (event.shiftKey ? selectRange(from) : grab(from)));

  canvas.addEventListener("pointermove", (event) => {
    pointer = pointIn(canvas, event);
    timeline.hover(event.buttons ? null : pointer, event);
  });
  canvas.addEventListener("pointerleave", () => timeline.hover((pointer = null)));

  for (const element of [canvas, ruler]) {
    const onwheel = (event) => {
      const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      timeline.hover(null);
      if (isSideways || event.shiftKey) view.pan(wheelPixels(event, isSideways ? event.deltaX : event.deltaY));
      else if (event.ctrlKey || event.metaKey || element === ruler)
        view.zoom(wheelZoom(event), pointIn(element, event).x);
      else return; // a plain turn scrolls, so that the page never traps its reader
      event.preventDefault();
    };
    element.addEventListener("wheel", onwheel, { passive: false });
  }

  const actions = [
    [["w", "+", "="], () => view.zoom(KEY_ZOOM, pointer?.x)],
    [["s", "-"], () => view.zoom(1 / KEY_ZOOM, pointer?.x)],
    [["a", "arrowleft"], () => view.pan(-KEY_PAN * view.width)],
    [["d", "arrowright"], () => view.pan(KEY_PAN * view.width)],
    [["0"], () => view.showAll()],
    [["f"], () => timeline.frameSelection()],
    [["r"], () => timeline.selectRange({ start: view.start, end: view.end })],
    [["["], () => timeline.setEdge("start")],
    [["]"], () => timeline.setEdge("end")],
    [["/"], () => timeline.search.focus()],
    [["escape"], () => timeline.clear()],
  ];
  document.addEventListener("keydown", (event) => {
    // Focus cannot decide: a button that was clicked keeps it, or loses it to the page as the details are redrawn.
    const { top, bottom } = timeline.element.getBoundingClientRect();
    const isOurs = (top < innerHeight && bottom > 0) || event.key === "/";
    if (!isOurs || event.target.matches("input, select, .scrolls") || event.ctrlKey || event.metaKey || event.altKey) return;
    const [, act] = actions.find(([keys]) => keys.includes(event.key.toLowerCase())) ?? [];
    if (!act) return;
    event.preventDefault();
    timeline.hover(null);
    act();
  });
}
