// Draws the estimated step on a time axis: when each stream works, and where it waits.

const timeline = document.getElementById("timeline");
const bars = (plan.timeline?.bars ?? []).map(([index, stream, start, end, share]) => ({
  op: ops[index], stream: plan.streams[stream], start: start * plan.timeline.tick, end: end * plan.timeline.tick, share,
}));
const timedStreams = plan.streams.filter((stream) => bars.some((bar) => bar.stream === stream));
const stepSeconds = plan.timeline?.seconds ?? 1;
const time = new Extent(stepSeconds, stepSeconds / 1e5);

function formatSeconds(seconds, stride) {
  const [scale, unit] = stepSeconds >= 1 ? [1, "s"] : [1e3, "ms"];
  return `${(seconds * scale).toFixed(Math.max(0, -Math.floor(Math.log10(stride * scale))))} ${unit}`;
}

const xOfTime = (seconds) => GUTTER + time.fractionOf(seconds) * layout.width;

// A bar that stands for many iterations of a loop is as high as the share of that time in which its stream works.
function barBox({ stream, start, end, share }) {
  const height = Math.max(1, Math.min(share, 1) * (ROW - 2));
  const x = Math.max(xOfTime(start), GUTTER);
  return [x, ROW * (timedStreams.indexOf(stream) + 1) - 1 - height, xOfTime(end) - x, height];
}

const visibleBars = () => bars.filter(({ start, end }) => end > time.from && start < time.to);

function drawTimeline() {
  if (bars.length === 0) return;
  const pen = new Pen("times", timeline);
  const band = { top: 0, height: ROW * timedStreams.length };
  timedStreams.forEach((stream, row) => {
    pen.rowName(ROW * row, stream);
    pen.fill([GUTTER, ROW * row + 1, layout.width, ROW - 2], colors.band);
  });
  const least = (time.span * 80) / layout.width;
  const stride = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least))).find((one) => one >= least);
  for (let mark = Math.ceil(time.from / stride); mark * stride <= time.to; ++mark) {
    const x = xOfTime(mark * stride);
    pen.fill([x, 0, 1, band.height + 4], colors.rule);
    pen.text(formatSeconds(mark * stride, stride), x + 3, band.height + ROW / 2, colors.faint);
  }
  pen.within(band, () => {
    for (const bar of visibleBars()) {
      pen.fill(barBox(bar), colorOf(bar.op));
      pen.label(barBox(bar), [bar.op.part], INK_ON_BARS);
    }
  });
}

function barAt({ offsetX: x, offsetY: y }) {
  const stream = timedStreams[Math.floor(y / ROW)];
  const bar = nearest(visibleBars().filter((one) => one.stream === stream), barBox, x, ROW * Math.floor(y / ROW + 1) - 2);
  return bar && { op: bar.op };
}

document.getElementById("timed").hidden = bars.length === 0;
timeline.style.height = `${ROW * (timedStreams.length + 1)}px`;
timeline.addEventListener("wheel", (event) => {
  event.preventDefault();
  time.zoom(1.003 ** (event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 32)), fractionAcross(event.offsetX));
  redraw();
}, { passive: false });
timeline.onpointermove = (event) => {
  if (event.buttons === 0) return hover(barAt(event), event);
  time.pan(-event.movementX / layout.width);
  redraw();
};
timeline.onpointerleave = () => hover(null);
timeline.onclick = (event) => pin(barAt(event));
timeline.ondblclick = () => showAll();
