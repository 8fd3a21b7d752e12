// Lays out the run that run_report.cpp wrote into the page.

const run = JSON.parse(byId("data").textContent);
const reached = binsOf(run.series.loss).at(-1)?.last ?? 0;

// Each plots a field of metrics.jsonl, and the one with val_ before it, if the run has either.
const PLOTS = [
  { field: "loss", title: "Loss" },
  { field: "reward_accuracy", title: "Reward accuracy", fromZero: true },
  { field: "reward_margin", title: "Reward margin" },
  { field: "aux_loss", title: "Experts' balancing loss" },
  { field: "lr", title: "Learning rate", fromZero: true },
  { field: "grad_norm", title: "Gradient norm" },
  { field: "tokens_per_s", title: "Tokens a second", fromZero: true },
];

function writeHeader() {
  document.title = `${run.title} · snug train`;
  byId("title").textContent = run.title;
  byId("progress").append(`step ${formatCount(reached)} of ${formatCount(run.steps)}`);
  const skipped = binsOf(run.series.skipped).reduce((sum, bin) => sum + bin.notFinite, 0);
  if (skipped) byId("progress").append(" · ", element("span", { className: "alarm" }, `${formatCount(skipped)} skipped`));
}

function writePlots() {
  for (const plot of PLOTS) {
    const curves = [["training", plot.field], ["validation", `val_${plot.field}`]]
      .filter(([, field]) => field in run.series)
      .map(([label, field]) => (
        { label, color: `var(--${label})`, bins: binsOf(run.series[field]), latest: run.series[field].latest }));
    if (curves.length > 0) byId("plots").append(new Plot(plot, curves, reached).card);
  }
  if (reached === 0) byId("plots").append(element("section", { className: "faint" },
    "The plots appear at the first validation or checkpoint."));
  byId("thinned").hidden = binsOf(run.series.loss).every(({ first, last }) => first === last);
}

// Each answer of the chosen validation stands beside the earliest answer to its prompt.
function showSamples(chosen) {
  const answer = (step, text) => element("div", {},
    element("div", { className: "faint" }, step === 0 ? "before training" : `step ${formatCount(step)}`),
    element("div", { className: "text", dir: "auto" }, text));
  byId("texts").replaceChildren(...chosen.samples.flatMap(([prompt, text]) => {
    const textIn = ({ samples }) => samples.find(([other]) => other === prompt)?.[1];
    const earliest = run.samples.find((validation) => textIn(validation) !== undefined);
    return [element("h3", { dir: "auto" }, prompt), element("div", { className: "answers" },
      earliest === chosen ? "" : answer(earliest.step, textIn(earliest)), answer(chosen.step, text))];
  }));
}

function writeSamples() {
  if (run.samples.length === 0) return;
  const last = run.samples.length - 1;
  const slider = Object.assign(byId("validation"), { max: last, value: last, hidden: last < 2 });
  slider.oninput = () => showSamples(run.samples[slider.value]);
  showSamples(run.samples[last]);
  byId("samples").hidden = false;
}

function writeSettings() {
  const sectionOf = ({ key }) => key.split(".")[0];
  const row = ({ key, value, given }) => [key.split(".")[1], element("span", { className: given ? "" : "faint" }, value)];
  for (const section of new Set(run.settings.map(sectionOf))) {
    byId("settings").append(element("div", {}, element("h3", {}, `[${section}]`),
      facts(run.settings.filter((setting) => sectionOf(setting) === section).map(row))));
  }
}

writeHeader();
writePlots();
writeSamples();
byId("plan").append(...definitions(run.plan.map(termAndText)));
writeSettings();
