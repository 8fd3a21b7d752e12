// The plan, as plan_page.cpp wrote it, and what the reader is looking at.

const plan = JSON.parse(document.getElementById("data").textContent);
const summary = plan.summary;
const SPACES = ["device", "pinned", "pageable", "disk", "files"];
const TIERS = { device: "device", pinned: "host", pageable: "host" };

const buffers = plan.buffers.map(([name, shape, kind, space, offset, bytes, footprint, first, last]) => ({
  name, shape, offset, bytes, footprint, first, last,
  kind: plan.kinds[kind],
  space: SPACES[space],
  // The host's two arenas are drawn one on top of the other.
  bottom: offset + (SPACES[space] === "pageable" ? summary.pinned_bytes : 0),
  uses: [],
}));

const ops = plan.ops.map(([name, stream, part, runs, reads, writes, waits], index) => ({
  name, runs, waits, index,
  stream: plan.streams[stream],
  part: plan.parts[part],
  reads: [...new Set(reads)].map((id) => buffers[id]),
  writes: [...new Set(writes)].map((id) => buffers[id]),
}));

const touchedBy = (op) => new Set([...op.reads, ...op.writes]);
for (const op of ops) for (const buffer of touchedBy(op)) buffer.uses.push(op);

const streams = plan.streams.filter((stream) => ops.some((op) => op.stream === stream));

// Ranges of consecutive ops to which `nameOf` gives the same name.
function rangesBy(nameOf) {
  const found = [];
  for (const op of ops) {
    if (found.at(-1)?.name !== nameOf(op)) found.push({ name: nameOf(op), begin: op.index });
    found.at(-1).end = op.index + 1;
  }
  return found;
}

// A part is named like "block 3, backward". In an ascent or an evaluation it has a prefix, as in "ascent: block 3".
const parts = rangesBy((op) => op.part.split(": ").at(-1));
const passes = rangesBy((op) => op.part.replace(/(^|: )[^:]*, /, "$1"));

// The bytes alive at each op.
function liveBytes(some) {
  const live = new Float64Array(ops.length + 1);
  for (const buffer of some) {
    live[buffer.first] += buffer.footprint;
    live[buffer.last + 1] -= buffer.footprint;
  }
  for (let index = 1; index < live.length; ++index) live[index] += live[index - 1];
  return live;
}

function makeView(name, budget) {
  const own = buffers.filter((buffer) => TIERS[buffer.space] === name);
  return {
    name, budget,
    bytes: summary[`${name}_bytes`],
    peak: ops[summary.peak[name].index],
    buffers: own,
    live: liveBytes(own),
    liveByKind: Object.fromEntries(plan.kinds.map((kind) => [kind, liveBytes(own.filter((b) => b.kind === kind))])),
  };
}

const views = [makeView("device", summary.budget), makeView("host", summary.host_budget)];
const viewOf = (buffer) => views[buffer.space === "device" ? 0 : 1];

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

// The visible range of an axis that runs from 0 to `size`.
class Extent {
  constructor(size, narrowest) {
    Object.assign(this, { size, narrowest: Math.min(size, narrowest), from: 0, span: size });
  }
  get to() { return this.from + this.span; }
  at(fraction) { return this.from + fraction * this.span; }
  fractionOf(value) { return (value - this.from) / this.span; }
  // Puts `value` at that fraction of the visible range.
  show(value, fraction, span) {
    this.span = clamp(span, this.narrowest, this.size);
    this.from = clamp(value - fraction * this.span, 0, this.size - this.span);
  }
  zoom(factor, fraction) { this.show(this.at(fraction), fraction, this.span * factor); }
  pan(fraction) { this.show(this.at(fraction), 0, this.span); }
  reset() { this.show(0, 0, this.size); }
}

// `hovered` and `pinned` are each { buffer }, { op } or null. `matches` is null without a search.
const state = { view: null, order: new Extent(ops.length, 8), offsets: null, hovered: null, pinned: null, matches: null };

function formatBytes(bytes) {
  const unit = clamp(Math.floor(Math.log2(bytes) / 10), 0, 4);
  const value = bytes / 1024 ** unit;
  const digits = unit === 0 || value >= 100 ? 0 : value >= 10 ? 1 : 2;
  const number = value.toLocaleString("en-US", {
    minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false,
  });
  return `${number} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}
