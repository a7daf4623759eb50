// Draws the report from the JSON in #data. Text from a run reaches the page as text nodes only, never as markup.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const runs = report.runs;
const palette = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#7a5195"];
const viridis = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const actionColours = { warn: "#e69f00", skip: "#cc79a7", stop: "#c00000" };
const maxListedEvents = 200;
const colourOf = (index) => palette[index % palette.length];

Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.plugins.legend.position = "bottom";
Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 22, boxHeight: 1 });

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function section(title) {
  const element = add(document.querySelector("main"), "section");
  add(element, "h2", title);
  return element;
}

function figure(parent, title) {
  const element = add(parent, "figure");
  add(element, "h3", title);
  return element;
}

const note = (parent, text) => add(parent, "p", text, "note");
const percent = (share) => (share == null ? null : `${(100 * share).toFixed(1)}%`);

function shown(value) {
  if (typeof value !== "number") return value ?? "";
  return Number.isInteger(value) || Math.abs(value) >= 1e4
    ? Math.round(value).toLocaleString("en")
    : String(Number(value.toPrecision(4)));
}

// Columns without any value are left out. A cell is a value, or {code}.
function table(parent, names, rows) {
  const element = add(add(parent, "div", "", "scroll"), "table");
  const used = (_, column) => rows.some((row) => row[column] != null);
  const head = add(element, "tr");
  for (const name of names.filter(used)) add(head, "th", name);
  for (const row of rows) {
    const line = add(element, "tr");
    for (const cell of row.filter(used)) {
      if (cell?.code) add(add(line, "td"), "code", cell.code);
      else add(line, "td", shown(cell));
    }
  }
}

function axis(text, more = {}) {
  return { type: "linear", title: { display: text !== "", text }, ticks: { maxTicksLimit: 8 }, ...more };
}

function plot(parent, title, datasets, options, plugins = []) {
  const element = figure(parent, title);
  const canvas = add(add(element, "div", "", "plot"), "canvas");
  const chart = new Chart(canvas, { type: "scatter", data: { datasets }, options, plugins });
  const drawn = chart.getSortedVisibleDatasetMetas().flatMap((meta) => meta.data).filter((point) => !point.skip);
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${title}: ${drawn.length} points`);
  return element;
}

const tooltip = (label) => ({ callbacks: { label: (item) => label(item.raw, item.dataset) } });

function curve(label, lines, value, colour, borderDash = [], marked = false) {
  const data = lines.map((line) => ({ x: line.step, y: value(line) })).filter((point) => point.y != null);
  const pointRadius = data.length === 1 || (marked && data.length <= 50) ? 2.5 : 0;
  return { label, data, borderDash, pointRadius, borderColor: colour, backgroundColor: colour, borderWidth: 1.5, showLine: true, clip: 4 };
}

// A single run has a colour per curve; several have a colour per run and a dash per curve.
function curvesOf(...fields) {
  const dashes = [[], [6, 3], [2, 2]];
  return runs.flatMap((run, index) =>
    fields.map(([split, name, label = split], k) =>
      runs.length === 1
        ? curve(label, run[split], (line) => line[name], colourOf(k), [], split === "val")
        : curve(`${run.name}: ${label}`, run[split], (line) => line[name], colourOf(index), dashes[k], split === "val")));
}

const eventMarks = (ofRuns) => ({
  id: "eventMarks",
  beforeDatasetsDraw({ ctx, chartArea, scales }) {
    ctx.save();
    for (const event of ofRuns.flatMap((run) => run.events)) {
      ctx.fillStyle = actionColours[event.action] ?? "#888";
      ctx.fillRect(scales.x.getPixelForValue(event.step) - 1, chartArea.top, 2, 10);
    }
    ctx.restore();
  },
});

const lastStep = runs
  .flatMap((run) => [...run.train, ...run.val, ...run.events])
  .reduce((last, line) => Math.max(last, line.step), 1);
const stepAxis = () => axis("step", { min: 0, max: lastStep, ticks: { maxTicksLimit: 7, precision: 0 } });

function overSteps(parent, title, curves, y = {}, ofRuns = runs) {
  const datasets = curves.filter((one) => one.data.length > 0);
  if (datasets.length === 0) return;
  const values = datasets.flatMap((one) => one.data.map((point) => point.y)).sort((a, b) => a - b);
  const type = y.min === undefined && values[0] > 0 && values.at(-1) > 20 * values[0] ? "logarithmic" : "linear";
  plot(parent, title, datasets, {
    scales: { x: stepAxis(), y: axis("", { type, ...y }) },
    interaction: { mode: "nearest", intersect: false },
    plugins: { tooltip: tooltip((point, one) => `${one.label}, step ${point.x}: ${shown(point.y)}`) },
  }, [eventMarks(ofRuns)]);
}

function drawSummary() {
  const element = section(runs.length === 1 ? "Run" : "Runs");
  table(element,
    ["Run", "Task", "Data", "Step", "Validated at", "Loss", "Exact match", "Tc MAE (K)", "Tc RMSE (K)", "Bits per byte", "Guard events"],
    runs.map((run) => {
      const val = run.val.at(-1) ?? {};
      return [run.name, run.task, (run.train[0] ?? val).data, run.train.at(-1)?.step, val.step, val.loss,
        percent(val.exact_match), val.tc_mae, val.tc_rmse, val.bits_per_byte, run.events.length];
    }));
  note(element, "The figures are those of the last validation.");
  const differs = (key) => new Set(runs.map((run) => run.config[key]).filter((value) => value != null)).size > 1;
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.config)))].filter(differs);
  if (keys.length === 0) return;
  const details = add(element, "details");
  details.open = keys.length <= 8;
  add(details, "summary", `Settings that differ: ${keys.length}`);
  table(details, ["Key", ...runs.map((run) => run.name)], keys.map((key) => [key, ...runs.map((run) => run.config[key])]));
}

function drawTraining() {
  const grid = add(section("Training"), "div", "", "grid");
  const both = (name) => curvesOf(["train", name], ["val", name]);
  overSteps(grid, "Loss", both("loss"));
  overSteps(grid, "Exact match against the forcing ratio",
    curvesOf(["val", "exact_match", "val, free-running"], ["train", "exact_match_forced", "train, forced"],
      ["train", "forcing_ratio", "forcing ratio"]), { min: 0, max: 1 });
  overSteps(grid, "Tc error on val (K)", curvesOf(["val", "tc_mae", "MAE"], ["val", "tc_rmse", "RMSE"]), { min: 0 });
  overSteps(grid, "Bits per byte", both("bits_per_byte"));
  for (const [name, title] of [["formula", "Formula"], ["tc", "Tc"], ["tc_ensemble", "Tc ensemble"], ["magpie", "Magpie"],
    ["stoichiometry", "Stoichiometry"], ["kl", "KL"]]) {
    overSteps(grid, `${title} loss`, both(`${name}_loss`));
  }
  overSteps(grid, "Throughput (tokens/s)", curvesOf(["train", "tokens_s"]), { min: 0 });
  overSteps(grid, "Learning rate", curvesOf(["train", "lr"]), { min: 0 });
  overSteps(grid, "Gradient norm", curvesOf(["train", "gradient_norm"]));
  overSteps(grid, "Loss scale", curvesOf(["train", "loss_scale"]));
}

function drawGates(run) {
  const layers = run.train[0]?.gate_window?.length ?? 0;
  if (layers === 0) return;
  const grid = add(section(`Gates of ${run.name}`), "div", "", "grid");
  for (let layer = 0; layer < layers; layer++) {
    overSteps(grid, `Mean gates of layer ${layer}`,
      ["compressed", "selected", "window"].map((branch, k) =>
        curve(branch, run.train, (line) => line[`gate_${branch}`]?.[layer], colourOf(k))), { min: 0, max: 1 }, [run]);
  }
}

function drawEvents() {
  const element = section("Guard events");
  const events = runs.flatMap((run) => run.events.map((event) => ({ ...event, run: run.name })));
  if (events.length === 0) return note(element, "No guard objected.");
  const lane = (event) => (runs.length === 1 ? event.guard : `${event.run}: ${event.guard}`);
  const labels = [...new Set(events.map(lane))];
  const datasets = Object.entries(actionColours).map(([action, backgroundColor]) => ({
    label: action, backgroundColor, pointRadius: 5, clip: false,
    data: events.filter((event) => event.action === action).map((event) => ({ x: event.step, y: lane(event) })),
  }));
  plot(element, "Events by step", datasets.filter((one) => one.data.length > 0), {
    scales: { x: stepAxis(), y: { type: "category", labels, offset: true } },
    plugins: { legend: { labels: { boxWidth: 10, boxHeight: 10 } }, tooltip: tooltip((point) => `${point.y} at step ${point.x}`) },
  }).querySelector(".plot").style.height = `${100 + 28 * labels.length}px`;
  note(element, "The charts above mark these steps along their top edge. A stop has a bundle to replay. For the rest, the command trains again up to that step; add any --inject and debug flags that the run had.");
  const listed = events.filter((event, index) => index < maxListedEvents || event.action === "stop");
  table(element, ["Run", "Step", "Guard", "Action", "Message", "To replay"],
    listed.map((event) => [runs.length > 1 ? event.run : null, event.step, event.guard, event.action, event.message, { code: event.replay }]));
  if (listed.length < events.length) note(element, `${events.length - listed.length} more are in events.jsonl.`);
}

function heat(share) {
  const place = share * (viridis.length - 1);
  const below = Math.min(Math.floor(place), viridis.length - 2);
  return `rgb(${viridis[below].map((low, k) => Math.round(low + (viridis[below + 1][k] - low) * (place - below)))})`;
}

function drawParity(grid, { split, predictions }) {
  const data = predictions.map((row) => ({ ...row, x: row.measured, y: row.predicted }));
  const top = data.reduce((most, point) => Math.max(most, point.x, point.y), 0);
  const outside = (point) => point.low != null && (point.measured < point.low || point.measured > point.high);
  const points = (label, rows, backgroundColor) => ({ label, data: rows, backgroundColor, borderWidth: 0, pointRadius: 2.5 });
  const element = plot(grid, "Predicted against measured Tc", [
    points(data[0].low == null ? split : "within the 90% interval", data.filter((point) => !outside(point)), "#0072b288"),
    points("outside it", data.filter(outside), "#d55e00aa"),
    { label: "equal", data: [{ x: 0, y: 0 }, { x: top, y: top }], showLine: true, pointRadius: 0, pointHitRadius: 0, borderColor: "#888", borderWidth: 1 },
  ].filter((one) => one.data.length > 0), {
    scales: { x: axis("measured (K)", { min: 0, suggestedMax: top }), y: axis("predicted (K)", { min: 0, suggestedMax: top }) },
    plugins: {
      legend: { labels: { boxWidth: 10, boxHeight: 10, filter: (item) => item.text !== "equal" } },
      tooltip: { ...tooltip((point) => `${point.formula}: ${shown(point.x)} K, predicted ${shown(point.y)} K`), filter: (item) => item.raw.formula },
    },
  });
  const mae = data.reduce((sum, point) => sum + Math.abs(point.x - point.y), 0) / data.length;
  const covered = data[0].low == null ? "" : ` The interval, calibrated on val, covers ${percent(1 - data.filter(outside).length / data.length)}.`;
  note(element, `${shown(data.length)} ${split} rows with Tc; MAE ${mae.toFixed(2)} K.${covered}`);
}

function drawMap(grid, map) {
  const measured = map.filter((point) => point.tc != null).sort((a, b) => b.tc - a.tc);
  const top = measured[0]?.tc || 1;
  const element = plot(grid, "Latent map, coloured by measured Tc", [
    { data: measured, backgroundColor: measured.map((point) => heat(point.tc / top)), borderWidth: 0, pointRadius: 2.5 },
    { data: map.filter((point) => point.tc == null), backgroundColor: "#c8ccd2", borderWidth: 0, pointRadius: 2 },
  ], {
    scales: { x: axis("first principal component"), y: axis("second principal component") },
    plugins: { legend: { display: false }, tooltip: tooltip((point) => `${point.formula}: ${point.tc == null ? "no Tc" : `${point.tc} K`}`) },
  });
  const legend = note(element, measured.length > 0 ? "0 K" : "");
  if (measured.length > 0) {
    add(legend, "span", "", "scale").style.background = `linear-gradient(to right, ${viridis.map((rgb) => `rgb(${rgb})`)})`;
    legend.append(`${shown(top)} K; grey has no Tc. `);
  }
  legend.append(`The composition units of ${shown(map.length)} rows.`);
}

function drawFormulas(run) {
  if (!run.formulas) return;
  const element = section(`Formulas of ${run.name}`);
  const { problem, step, split, synthetic, predictions, map, rows, wrong, worst } = run.formulas;
  if (problem) return note(element, `Not drawn: ${problem}`);
  note(element, `From the checkpoint of step ${shown(step)}.${synthetic ? " The data is synthetic, with made-up Tc." : ""}`);
  const grid = add(element, "div", "", "grid wide");
  if (predictions.length > 0) drawParity(grid, run.formulas);
  drawMap(grid, map);
  const reconstructions = figure(grid, "Worst reconstructions");
  note(reconstructions, `${shown(wrong)} of ${shown(rows)} ${split} rows come back changed. Wrong ones are first, by their loss.`);
  table(reconstructions, ["Line", "Formula", "From its latent", "Loss"],
    worst.map((row) => [String(row.line), { code: row.formula }, { code: row.decoded }, row.loss]));
  if (predictions.length === 0) return;
  const error = (row) => Math.abs(row.measured - row.predicted);
  const errors = figure(grid, "Largest Tc errors");
  note(errors, "In kelvin. These rows are worth checking against their source.");
  table(errors, ["Line", "Formula", "Measured", "Predicted"],
    [...predictions].sort((a, b) => error(b) - error(a)).slice(0, worst.length)
      .map((row) => [String(row.line), { code: row.formula }, row.measured, row.predicted.toFixed(1)]));
}

drawSummary();
runs.forEach(drawFormulas);
drawTraining();
runs.forEach(drawGates);
drawEvents();
note(document.body, `Written by keel ${report.keel}. Charts by Chart.js ${Chart.version}, under the MIT licence.`);
