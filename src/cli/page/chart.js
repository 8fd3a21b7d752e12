// Draws four bands over one axis of ops: parts and loops, live bytes, the arena, and the streams.
// What follows the pointer has a canvas of its own, so that hovering does not draw every buffer again.

const chart = document.getElementById("chart");
const GUTTER = 84;
const ROW = 18;
const INK_ON_BARS = "#10151c";
const loopDepths = [...new Set(plan.loops.map((loop) => loop.depth))].sort();

let layout, colors;

function measure() {
  const style = getComputedStyle(document.body);
  const names = ["card", "ink", "faint", "rule", "band", "alarm", "op", ...plan.kinds];
  colors = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));

  const band = (top, height) => ({ top, height, bottom: top + height });
  const head = band(0, ROW * (2 + loopDepths.length));
  const foot = band(chart.clientHeight - ROW * streams.length, ROW * streams.length);
  const gap = 26;
  const room = foot.top - head.bottom - 3 * gap;
  const live = band(head.bottom + gap, Math.round(0.36 * room));
  const arena = band(live.bottom + gap, room - live.height);
  layout = { head, live, arena, foot, width: chart.clientWidth - GUTTER, font: `11px ${style.fontFamily}` };
}

const xOf = (index) => GUTTER + state.order.fractionOf(index) * layout.width;
const yOfOffset = (bytes) => layout.arena.bottom - state.offsets.fractionOf(bytes) * layout.arena.height;
const fractionAcross = (x) => clamp((x - GUTTER) / layout.width, 0, 1);
const fractionUp = (y) => clamp((layout.arena.bottom - y) / layout.arena.height, 0, 1);
const isVisible = (begin, end) => end > state.order.from && begin < state.order.to;

// A budget far above the need would flatten the picture.
const showsBudget = () => state.view.budget !== null && state.view.budget <= 2 * state.view.bytes;
const liveCeiling = () => 1.04 * (showsBudget() ? state.view.budget : state.view.bytes);
const yOfLive = (bytes) => layout.live.bottom - (bytes / liveCeiling()) * layout.live.height;

// Boxes are [x, y, width, height], cut at the chart's sides so that a label stays in sight.
function boxOver(begin, end, y, height) {
  const x = Math.max(xOf(begin), GUTTER - 2);
  return [x, y, Math.min(xOf(end), GUTTER + layout.width + 2) - x, height];
}

function bufferBox(buffer) {
  const top = Math.max(yOfOffset(buffer.bottom + buffer.footprint), layout.arena.top - 2);
  const bottom = Math.min(yOfOffset(buffer.bottom), layout.arena.bottom + 2);
  return boxOver(buffer.first, buffer.last + 1, top, bottom - top);
}

const opBox = (op) => boxOver(op.index, op.index + 1, layout.foot.top + ROW * streams.indexOf(op.stream) + 1, ROW - 2);
const isDrawn = (buffer) =>
  isVisible(buffer.first, buffer.last + 1) &&
  buffer.bottom + buffer.footprint > state.offsets.from && buffer.bottom < state.offsets.to;

class Pen {
  constructor(id, frame = chart) {
    const canvas = document.getElementById(id);
    canvas.width = Math.round(frame.clientWidth * devicePixelRatio);
    canvas.height = Math.round(frame.clientHeight * devicePixelRatio);
    this.context = Object.assign(canvas.getContext("2d"), { font: layout.font, textBaseline: "middle" });
    this.context.scale(devicePixelRatio, devicePixelRatio);
  }
  within(band, draw) {
    this.context.save();
    this.context.beginPath();
    this.context.rect(GUTTER, band.top, layout.width, band.height);
    this.context.clip();
    draw();
    this.context.restore();
    this.color = null;
  }
  // The canvas parses a colour each time that it is given one, which takes longer than filling a small box.
  use(color) {
    if (color !== this.color) this.context.fillStyle = this.color = color;
  }
  fill([x, y, width, height], color) {
    this.use(color);
    this.context.fillRect(x, y, width, height);
  }
  // Leaves a gap to its neighbours where there is room for one, and is never too thin to see.
  bar([x, y, width, height], color) {
    const inner = (size) => (size > 4 ? size - 1 : size > 1.5 ? size - 0.4 : Math.max(size, 0.5));
    this.fill([x, y, inner(width), inner(height)], color);
  }
  outline([x, y, width, height]) {
    Object.assign(this.context, { strokeStyle: colors.ink, lineWidth: 1.5 });
    this.context.strokeRect(x - 0.5, y - 0.5, width, height);
  }
  text(text, x, y, color, align = "left") {
    this.use(color);
    this.context.textAlign = align;
    this.context.fillText(text, x, y);
  }
  widthOf(text) { return this.context.measureText(text).width; }
  // Writes the first of the texts that fits the box.
  label([x, y, width, height], texts, color) {
    if (height < 12 || width < 16) return;
    const text = texts.find((candidate) => this.widthOf(candidate) + 7 < width);
    if (text) this.text(text, x + 4, y + height / 2, color);
  }
  dashes(y, color) {
    for (let x = 0; x < layout.width; x += 9) this.fill([GUTTER + x, Math.round(y), 5, 1], color);
  }
  caption(band, text) { this.text(text, GUTTER, band.top - 10, colors.faint); }
  rowName(top, text) { this.text(text, GUTTER - 8, top + ROW / 2, colors.faint, "right"); }
}

function drawByteAxis(pen, band, from, to, yOf) {
  const stride = 2 ** Math.ceil(Math.log2(((to - from) * 26) / band.height));
  const lowest = Math.ceil(from / stride) * stride;
  for (let bytes = lowest; bytes <= to; bytes += stride) {
    pen.fill([GUTTER - 4, Math.round(yOf(bytes)), layout.width + 4, 1], colors.rule);
    // Far up a zoomed axis, three digits would not tell the marks apart.
    const text = to > 100 * stride && bytes > lowest ? `+${formatBytes(bytes - lowest)}` : formatBytes(bytes);
    pen.text(text, GUTTER - 8, yOf(bytes), colors.faint, "right");
  }
}

function drawHead(pen) {
  const nameLoops = (depth) => {
    const most = Math.max(...plan.loops.filter((loop) => loop.depth === depth).map((loop) => loop.count));
    return `${["outer", "inner"][depth]} × ${most}`;
  };
  ["pass", "stage", ...loopDepths.map(nameLoops)].forEach((name, row) => pen.rowName(ROW * row, name));
  pen.within(layout.head, () => {
    const block = ({ begin, end }, row, texts) => {
      if (!isVisible(begin, end)) return;
      const box = boxOver(begin, end, ROW * row, ROW - 1);
      pen.bar(box, colors.rule);
      pen.label(box, texts, colors.ink);
    };
    for (const pass of passes) block(pass, 0, [pass.name]);
    for (const part of parts) block(part, 1, [part.name.split(",")[0], ...(part.name.match(/\d+/) ?? [])]);
    for (const loop of plan.loops) {
      const turns = loop.depth === 0 && summary.wave > 1 ? "waves" : "micro-batches";
      block(loop, 2 + loopDepths.indexOf(loop.depth), [`× ${loop.count} ${turns}`, `×${loop.count}`]);
    }
  });
}

// Where several ops share a pixel, the one with the most bytes stands for them.
function fullestOpAt(x) {
  const [begin, end] = [x, x + 1].map((edge) => state.order.at(fractionAcross(edge)));
  let fullest = Math.min(Math.floor(begin), ops.length - 1);
  for (let index = fullest + 1; index < Math.min(end, ops.length); ++index) {
    if (state.view.live[index] > state.view.live[fullest]) fullest = index;
  }
  return ops[fullest];
}

function drawLive(pen) {
  const { view } = state;
  drawByteAxis(pen, layout.live, 0, liveCeiling(), yOfLive);
  const columns = Array.from({ length: layout.width }, (_, x) => ({ index: fullestOpAt(GUTTER + x).index, bytes: 0 }));
  for (const kind of plan.kinds) {
    columns.forEach((column, x) => {
      const floor = yOfLive(column.bytes);
      column.bytes += view.liveByKind[kind][column.index];
      pen.fill([GUTTER + x, yOfLive(column.bytes), 1, floor - yOfLive(column.bytes)], colors[kind]);
    });
  }
  if (showsBudget()) pen.dashes(yOfLive(view.budget), colors.alarm);
  if (view.budget !== null) {
    const y = yOfLive(showsBudget() ? view.budget : liveCeiling());
    const text = `budget ${formatBytes(view.budget)}${showsBudget() ? "" : " ↑"}`;
    const isPeakOnTheLeft = state.order.fractionOf(view.peak.index) < 0.5;
    pen.text(text, GUTTER + (isPeakOnTheLeft ? layout.width : 0), y - 9, colors.alarm, isPeakOnTheLeft ? "right" : "left");
  }
  pen.rowName(layout.live.top - ROW - 4, "live bytes");
}

function drawPeak(pen) {
  const { peak, live } = state.view;
  if (!isVisible(peak.index, peak.index + 1)) return;
  const x = xOf(peak.index + 0.5);
  const top = layout.live.top - 18;
  pen.fill([x - 0.5, top, 1, layout.arena.bottom - top], colors.ink);
  pen.fill([x - 3, yOfLive(live[peak.index]) - 3, 6, 6], colors.ink);
  const text = `peak ${formatBytes(live[peak.index])}: ${peak.name} in ${peak.part}`;
  const width = pen.widthOf(text) + 9;
  const box = [state.order.fractionOf(peak.index) < 0.5 ? x : x - width, top - 2, width, 16];
  pen.fill(box, colors.ink);
  pen.label(box, [text], colors.card);
}

function drawArena(pen) {
  const { view, offsets, matches } = state;
  const isHost = view.name === "host";
  pen.caption(layout.arena, `${formatCount(view.buffers.length)} buffers, each at its offset over its lifetime` +
    (isHost ? "; the pinned arena is below the dashes, the pageable one above" : ""));
  drawByteAxis(pen, layout.arena, offsets.from, offsets.to, yOfOffset);
  pen.within(layout.arena, () => {
    for (const buffer of view.buffers.filter(isDrawn)) {
      const box = bufferBox(buffer);
      const isDimmed = matches !== null && !matches.has(buffer);
      pen.bar(box, isDimmed ? colors.rule : colors[buffer.kind]);
      if (!isDimmed) pen.label(box, [`${buffer.name}  ·  ${buffer.shape}`, buffer.name], INK_ON_BARS);
    }
    if (isHost) pen.dashes(yOfOffset(summary.pinned_bytes), colors.ink);
  });
}

// A copy, or work on the host, has the colour of what it writes.
const colorOf = (op) => (op.stream === "compute" && op.name !== "copy" ? colors.op : colors[op.writes[0]?.kind ?? "op"]);

function drawStreams(pen) {
  const [first, end] = [Math.floor(state.order.from), Math.min(Math.ceil(state.order.to), ops.length)];
  pen.caption(layout.foot, `ops ${formatCount(first + 1)} to ${formatCount(end)} of ${formatCount(ops.length)}, by stream`);
  streams.forEach((stream, row) => {
    pen.rowName(layout.foot.top + ROW * row, stream);
    pen.fill([GUTTER, layout.foot.top + ROW * row + 1, layout.width, ROW - 3], colors.band);
  });
  pen.within(layout.foot, () => {
    for (const op of ops.slice(first, end)) {
      const [x, y, width, height] = opBox(op);
      pen.bar([x, y, Math.max(width, 1), height], colorOf(op));
      pen.label([x, y, width, height], [op.name], INK_ON_BARS);
    }
  });
}

function drawPicture() {
  const pen = new Pen("picture");
  for (const draw of [drawHead, drawLive, drawArena, drawStreams, drawPeak]) draw(pen);
}

// Outlines a buffer and the ops that use it, or an op and the buffers that it touches.
function drawMarks() {
  const pen = new Pen("marks");
  for (const { buffer, op } of [state.pinned, state.hovered].filter(Boolean)) {
    const shown = (buffer ? [buffer] : [...touchedBy(op)]).filter((one) => viewOf(one) === state.view && isDrawn(one));
    pen.within(layout.arena, () => shown.map(bufferBox).forEach((box) => pen.outline(box)));
    const users = (buffer ? buffer.uses : [op]).filter(({ index }) => isVisible(index, index + 1));
    pen.within(layout.foot, () => users.map(opBox).forEach((box) => pen.outline(box)));
    if (op && users.length > 0) pen.fill([xOf(op.index + 0.5) - 0.5, 0, 1, layout.foot.top], colors.faint);
  }
}

// The thing under the point, or else the nearest within a few pixels: many are thinner than one.
function nearest(things, boxOf, x, y) {
  let [best, reach] = [null, 4];
  for (const thing of things) {
    const [left, top, width, height] = boxOf(thing);
    const distance = Math.max(left - x, x - left - width, top - y, y - top - height, 0);
    if (distance < reach) [best, reach] = [thing, distance];
  }
  return best;
}

function thingAt(x, y) {
  if (x < GUTTER) return null;
  if (y <= layout.live.bottom) return { op: fullestOpAt(x) };
  if (y >= layout.foot.top) {
    const stream = streams[Math.floor((y - layout.foot.top) / ROW)];
    const op = nearest(ops.filter((one) => one.stream === stream && isVisible(one.index, one.index + 1)), opBox, x, y);
    return op && { op };
  }
  const buffer = nearest(state.view.buffers.filter(isDrawn), bufferBox, x, y);
  return buffer && { buffer };
}
