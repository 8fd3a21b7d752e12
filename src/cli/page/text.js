// All that is text on the page.

const LONGEST_LIST = 14;

function swatch(kind) {
  const made = element("span", { className: "swatch" });
  if (plan.kinds.includes(kind)) made.style.background = `var(--${kind})`;
  return made;
}

function writeHeader() {
  document.title = `${plan.title} · snug plan`;
  byId("title").textContent = plan.title;
  byId("explanation").append(...definitions(plan.explanation.map(termAndText)));
  byId("warnings").hidden = summary.warnings.length === 0;
  byId("warnings").append(...summary.warnings.map((warning) => element("pre", {}, warning)));

  const columns = { device: "device", host: "host", disk: "disk", host_to_device: "to device", device_to_host: "to host" };
  const row = (name, cellOf) => element("tr", {}, element("th", {}, swatch(name), name),
    ...Object.keys(columns).map((column) => element("td", {}, cellOf(column))));
  const cell = (bytes) => (bytes ? formatBytes(bytes) : "–");
  byId("kinds").append(
    row("", (column) => columns[column]),
    ...[...plan.kinds, "unused"].map((kind) => row(kind, (column) => cell(summary.by_kind[column][kind]))),
    row("total", (column) => cell(summary[`${column}_bytes`])));
}

const nameOp = (op) => `${op.name} in ${op.part}`;

function describeBuffer(buffer) {
  return [element("h2", {}, swatch(buffer.kind), buffer.name), facts([
    ["shape", buffer.shape],
    ["size", `${formatBytes(buffer.bytes)} (${formatCount(buffer.bytes)} B)`],
    ["kind", buffer.kind],
    ["offset", `${formatCount(buffer.offset)} in the ${buffer.space} arena`],
    ...(buffer.first === 0 && buffer.last === ops.length - 1
      ? [["lives", "through the whole step"]]
      : [["from", nameOp(ops[buffer.first])], ["to", nameOp(ops[buffer.last])]]),
  ])];
}

function describeOp(op) {
  const { view } = state;
  const kinds = plan.kinds.filter((kind) => view.liveByKind[kind][op.index] > 0);
  return [
    element("h2", {}, op === view.peak ? `Peak: ${nameOp(op)}` : nameOp(op)),
    facts([
      ["op", `${formatCount(op.index + 1)}, on ${op.stream}`],
      ["runs", op.runs === 1 ? "once a step" : `${formatCount(op.runs)} times a step`],
    ]),
    element("h3", {}, `${formatBytes(view.live[op.index])} alive on the ${view.name}`),
    facts(kinds.map((kind) => [element("span", {}, swatch(kind), kind), formatBytes(view.liveByKind[kind][op.index])])),
  ];
}

const describe = ({ buffer, op }) => (buffer ? describeBuffer(buffer) : describeOp(op));

// Links from a pinned thing to its neighbours in the plan.
function related({ buffer, op }, follow) {
  const link = (thing, mark, name, note) => element("button", { className: "row", onclick: () => follow(thing) },
    mark, element("span", { className: "name" }, name), element("span", { className: "faint" }, note));
  const toBuffer = (one) => link({ buffer: one }, swatch(one.kind), one.name, formatBytes(one.bytes));
  const toOp = (one) => link({ op: one }, "", nameOp(one), one.stream);
  const list = (heading, things, toLink) => (things.length === 0 ? [] : [
    element("h3", {}, heading),
    ...things.slice(0, LONGEST_LIST).map(toLink),
    element("div", { className: "faint" },
      things.length > LONGEST_LIST ? `and ${formatCount(things.length - LONGEST_LIST)} more` : ""),
  ]);
  if (buffer) {
    return [...list("written by", buffer.uses.filter((use) => use.writes.includes(buffer)), toOp),
      ...list("read by", buffer.uses.filter((use) => use.reads.includes(buffer)), toOp)];
  }
  const alive = state.view.buffers.filter(({ first, last }) => first <= op.index && op.index <= last);
  return [...list("reads", op.reads, toBuffer), ...list("writes", op.writes, toBuffer),
    ...list("waits for", op.waits.map((index) => ops[index]), toOp),
    ...list("largest buffers alive", alive.sort((a, b) => b.bytes - a.bytes), toBuffer)];
}
