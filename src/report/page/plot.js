// A plot of metrics over the steps.

const MARGIN = { left: 52, right: 14, top: 10, bottom: 20 };
const MOST_DOTS = 60;

function formatValue(value) {
  if (value === null) return "not finite";
  const size = Math.abs(value);
  if (size !== 0 && (size < 0.01 || size >= 1e9)) return value.toExponential(2).replace(/\.?0*e\+?/, "e");
  return value.toLocaleString("en-US", size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
}

const formatTick = (value) => (Math.abs(value) >= 1e4 && Math.abs(value) < 1e9
  ? value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 4 }) : formatValue(value));

// A bin whose values were all not finite has null for its mean, min and max.
const binsOf = (series) => (series?.bins ?? []).map(([first, last, mean, min, max, stepOfMax, notFinite]) => (
  { first, last, mean, min, max, stepOfMax, notFinite, middle: (first + last) / 2 }));

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Up to about `count` multiples of 1, 2 or 5 times a power of ten.
function linearTicks(from, to, count, leastGap = 0) {
  const rough = Math.max((to - from) / count, leastGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(from / gap);
  return Array.from({ length: Math.floor(to / gap) - first + 1 }, (_, index) => (first + index) * gap || 0);
}

function logTicks(from, to, count) {
  const [low, high] = [Math.log10(from), Math.log10(to)];
  if (high - low < 1) return linearTicks(from, to, count);
  if (high - low > 2.5) return linearTicks(low, high, count, 1).map((exponent) => 10 ** exponent);
  const powers = [0, 1, 2, 3].map((more) => 10 ** (Math.floor(low) + more));
  return powers.flatMap((power) => [power, 3 * power]).filter((tick) => from <= tick && tick <= to);
}

// `curves` are { label, color, bins, latest }. The steps' axis ends at `lastStep`.
class Plot {
  constructor({ title, fromZero = false }, curves, lastStep) {
    Object.assign(this, { fromZero, curves, lastStep });
    this.values = curves.flatMap(({ bins }) => bins.flatMap(({ min, max }) => (min === null ? [] : [min, max])));
    const canBeLog = !fromZero && this.values.length > 0 && Math.min(...this.values) > 0;
    // On a linear axis, one tall spike would flatten all else.
    this.isLog = canBeLog && Math.max(...this.values) > 30 * Math.min(...this.values);

    this.svg = shape("svg", { role: "img", "aria-label": `${title} over the steps` });
    this.svg.onpointermove = (event) => this.point(event);
    this.svg.onpointerleave = () => {
      byId("tooltip").hidden = true;
      this.cursor.setAttribute("d", "");
    };
    this.toggle = element("button", { hidden: !canBeLog, title: "A logarithmic axis" }, "log");
    this.toggle.onclick = () => {
      this.isLog = !this.isLog;
      this.draw();
    };
    const legend = curves.map((curve) => element("span", {},
      ...(curves.length > 1 ? [this.nameOf(curve), " "] : []), element("b", {}, formatValue(curve.latest))));
    this.card = element("section", {}, element("nav", {}, element("h2", {}, title, this.toggle),
      element("span", { className: "legend" }, ...legend)), this.svg);
    new ResizeObserver(() => this.draw()).observe(this.card);
  }

  nameOf({ label, color }) {
    return element("span", { className: "faint" },
      element("span", { className: "swatch", style: `background: ${color}` }), label);
  }

  // The axis of the values: a function from a value to its share of the height, and the ticks.
  scale(tickCount) {
    const [forth, back] = this.isLog ? [Math.log10, (power) => 10 ** power] : [Number, Number];
    const ends = [...this.values, ...(this.fromZero || this.values.length === 0 ? [0] : [])].map(forth);
    const [least, most] = [Math.min(...ends), Math.max(...ends)];
    const room = 0.05 * (most - least || Math.abs(most) || 1);
    const [from, to] = [this.fromZero && least === 0 ? 0 : least - room, most + room];
    return [(value) => (forth(value) - from) / (to - from),
      (this.isLog ? logTicks : linearTicks)(back(from), back(to), tickCount)];
  }

  draw() {
    const { width, height } = this.svg.getBoundingClientRect();
    const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
    const [shareOf, ticks] = this.scale(height / 27);
    const x = (step) => left + (step / this.lastStep) * (right - left);
    const y = (value) => bottom - shareOf(value) * (bottom - top);
    const label = (value, at) => shape("text", at, formatTick(value));
    const path = (kind, parts) => shape("path", { class: kind, d: parts.join("") });

    const drawCurve = ({ bins, color }) => {
      const finite = bins.filter(({ mean }) => mean !== null);
      const pointsOf = (column) => finite.map((bin) => `${x(bin.middle)},${y(bin[column])}`);
      const means = pointsOf("mean");
      const isThinned = bins.some(({ first, last }) => first < last);
      const hasDots = finite.length === 1 || (finite.length <= MOST_DOTS && finite.length < this.lastStep / 2);
      return shape("g", { style: `color: ${color}` },
        shape("polygon", { class: "band", points: isThinned ? [pointsOf("max"), pointsOf("min").reverse()] : "" }),
        shape("polyline", { class: "line", points: means }),
        path("dots", hasDots ? means.map((point) => `M${point}h0`) : []),
        path("not-finite", bins.filter((bin) => bin.notFinite).map((bin) => `M${x(bin.middle)},${top - 8}v8`)));
    };

    Object.assign(this, { x, top, bottom, cursor: path("cursor", []) });
    this.toggle.ariaPressed = this.isLog;
    this.svg.replaceChildren(
      path("grid", ticks.map((tick) => `M${left},${Math.round(y(tick)) + 0.5}H${right}`)),
      ...ticks.map((tick) => label(tick, { x: left - 8, y: y(tick) + 4, "text-anchor": "end" })),
      ...linearTicks(0, this.lastStep, Math.max(2, (right - left) / 60), 1).map(
        (step) => label(step, { x: x(step), y: height - 3, "text-anchor": "middle" })),
      ...this.curves.map(drawCurve), this.cursor);
  }

  // Shows each curve's bin that is nearest to the pointer.
  point({ clientX, clientY }) {
    const distance = (bin) => Math.abs(this.x(bin.middle) - (clientX - this.svg.getBoundingClientRect().left));
    const nearest = this.curves.map(({ bins }) => bins.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
    this.cursor.setAttribute("d", `M${this.x(nearest[0].middle)},${this.top}V${this.bottom}`);

    const tooltip = byId("tooltip");
    tooltip.replaceChildren(facts(nearest.flatMap((bin, index) => describeBin(this.nameOf(this.curves[index]), bin))));
    tooltip.hidden = false;
    const left = Math.max(0, Math.min(clientX + 14, document.documentElement.clientWidth - tooltip.offsetWidth));
    const top = clientY + 14 + tooltip.offsetHeight > innerHeight ? clientY - 14 - tooltip.offsetHeight : clientY + 14;
    tooltip.style.translate = `${left}px ${top}px`;
  }
}

function describeBin(name, { first, last, mean, min, max, stepOfMax, notFinite }) {
  if (first === last) return [[name, `${formatValue(mean)} at step ${formatCount(first)}`]];
  return [
    [name, `steps ${formatCount(first)} to ${formatCount(last)}`],
    ...(mean === null ? [] : [["mean", formatValue(mean)], ["min", formatValue(min)],
      ["max", `${formatValue(max)} at step ${formatCount(stepOfMax)}`]]),
    ...(notFinite ? [["not finite", formatCount(notFinite)]] : []),
  ];
}
