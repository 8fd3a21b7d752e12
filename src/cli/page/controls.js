// Pointer, keys and buttons.

const DRAG_PIXELS = 4;
const tooltip = byId("tooltip");
let isFrameDue = false;
let press = null;

function redraw() {
  if (isFrameDue) return;
  isFrameDue = true;
  requestAnimationFrame(() => {
    isFrameDue = false;
    measure();
    drawPicture();
    drawTimeline();
    drawMarks();
  });
}

// With nothing pinned, the panel shows the peak.
function pin(thing) {
  state.pinned = thing;
  const shown = thing ?? { op: state.view.peak };
  byId("pinned").replaceChildren(...describe(shown), ...related(shown, follow));
  byId("pinned").scrollTop = 0;
  redraw();
}

function hover(thing, event) {
  state.hovered = thing;
  tooltip.hidden = thing === null;
  drawMarks();
  if (thing === null) return;
  tooltip.replaceChildren(...describe(thing));
  const beside = (at, size, room) => Math.max(0, at + 16 + size > room ? at - 16 - size : at + 16);
  const x = beside(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.transform = `translate(${x}px, ${beside(event.clientY, tooltip.offsetHeight, innerHeight)}px)`;
}

function search() {
  const words = byId("search").value.toLowerCase().split(" ").filter(Boolean);
  const found = state.view.buffers.filter(({ name, kind, shape }) =>
    words.every((word) => `${name} ${kind} ${shape}`.toLowerCase().includes(word)));
  state.matches = words.length > 0 ? new Set(found) : null;
  byId("found").textContent = state.matches ? `${formatCount(found.length)} found` : "";
  redraw();
}

function showView(view) {
  state.view = view;
  state.offsets = new Extent(view.bytes, 4096);
  for (const one of views) one.button.setAttribute("aria-pressed", one === view);
  search();
  pin(state.pinned);
}

// Pins a thing and brings it into sight.
function follow(thing) {
  const { buffer, op } = thing;
  if (buffer) {
    if (viewOf(buffer) !== state.view) showView(viewOf(buffer));
    const lifetime = buffer.last + 1 - buffer.first;
    state.order.show(buffer.first + lifetime / 2, 0.5, Math.max(1.5 * lifetime, 40));
    state.offsets.show(buffer.bottom + buffer.footprint / 2, 0.5, 16 * buffer.footprint);
  } else {
    state.order.show(op.index + 0.5, 0.5, Math.min(state.order.span, 60));
    state.offsets.reset();
  }
  pin(thing);
}

function showAll() {
  time.reset();
  state.order.reset();
  state.offsets.reset();
  redraw();
}

chart.addEventListener("wheel", (event) => {
  event.preventDefault();
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 32;
  const [across, down] = [event.deltaX * pixels, event.deltaY * pixels];
  // Some browsers turn Shift and the wheel into a scroll to the side.
  if (event.shiftKey || event.offsetX < GUTTER) state.offsets.zoom(1.003 ** (down || across), fractionUp(event.offsetY));
  else if (Math.abs(across) > Math.abs(down)) state.order.pan(across / layout.width);
  else state.order.zoom(1.003 ** down, fractionAcross(event.offsetX));
  hover(null);
  redraw();
}, { passive: false });

chart.onpointerdown = (event) => {
  if (event.button !== 0) return;
  press = { x: event.offsetX, y: event.offsetY, isDrag: false };
  chart.setPointerCapture(event.pointerId);
};

chart.onpointermove = (event) => {
  const { offsetX: x, offsetY: y } = event;
  if (press === null) return hover(thingAt(x, y), event);
  if (!press.isDrag && Math.hypot(x - press.x, y - press.y) < DRAG_PIXELS) return;
  state.order.pan((press.x - x) / layout.width);
  state.offsets.pan((y - press.y) / layout.arena.height);
  press = { x, y, isDrag: true };
  hover(null);
  redraw();
};

chart.onpointerup = () => { if (press?.isDrag === false) pin(thingAt(press.x, press.y)); };
chart.onlostpointercapture = () => { press = null; };
chart.onpointerleave = () => hover(null);
chart.ondblclick = showAll;

const KEYS = {
  "+": () => state.order.zoom(0.5, 0.5),
  "=": () => KEYS["+"](),
  "-": () => state.order.zoom(2, 0.5),
  0: showAll,
  ArrowLeft: () => state.order.pan(-0.2),
  ArrowRight: () => state.order.pan(0.2),
  ArrowUp: () => state.offsets.pan(0.2),
  ArrowDown: () => state.offsets.pan(-0.2),
  Escape: () => pin(null),
};

document.onkeydown = (event) => {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
  redraw();
};

for (const view of views) {
  view.button = element("button", { onclick: () => showView(view) }, `${view.name} · ${formatBytes(view.bytes)}`);
  byId("views").append(view.button);
}
byId("search").oninput = search;
byId("reset").onclick = showAll;
byId("to-peak").onclick = () => follow({ op: state.view.peak });
matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
new ResizeObserver(redraw).observe(chart);

writeHeader();
measure();
showView(views[0]);
