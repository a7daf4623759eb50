// Draws the report from the JSON in #data. Text from a run reaches the page as text nodes only, never as markup.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const runs = report.runs;
const palette = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#7a5195"];
const actionColours = { warn: "#e69f00", skip: "#cc79a7", stop: "#c00000", rollback: "#0072b2" };
const maxListedEvents = 200;
const colourOf = (index) => palette[index % palette.length];

// Each task's report.js follows this file, and adds an object here: `summary`, a list of [title, validation line => cell];
// `drawCurves(grid)`, for its metrics over the steps; and, if it has report data of its own, `drawRun(run)`.
// `drawAlone()` draws a page that one of the task's commands has written, without runs.
const tasks = [];

Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.plugins.legend.position = "bottom";
Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 22, boxHeight: 1 });

const viridis = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

function heat(share) {
  const place = share * (viridis.length - 1);
  const below = Math.min(Math.floor(place), viridis.length - 2);
  return `rgb(${viridis[below].map((low, k) => Math.round(low + (viridis[below + 1][k] - low) * (place - below)))})`;
}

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
  if (Math.abs(value) >= 1e12) return value.toExponential(3);
  return Number.isInteger(value) || Math.abs(value) >= 1e4
    ? Math.round(value).toLocaleString("en")
    : String(Number(value.toPrecision(4)));
}

// Columns without any value are left out. A cell is a value, {code}, or {draw}, a function that fills it.
function table(parent, names, rows) {
  const element = add(add(parent, "div", "", "scroll"), "table");
  const used = (_, column) => rows.some((row) => row[column] != null);
  const head = add(element, "tr");
  for (const name of names.filter(used)) add(head, "th", name);
  for (const row of rows) {
    const line = add(element, "tr");
    for (const cell of row.filter(used)) {
      if (cell?.code) add(add(line, "td"), "code", cell.code);
      else if (cell?.draw) cell.draw(add(line, "td"));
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

const both = (name) => curvesOf(["train", name], ["val", name]);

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
  const columns = tasks.flatMap((task) => task.summary ?? []);
  table(element,
    ["Run", "Task", "Data", "Step", "Validated at", "Tested at", "Loss", ...columns.map(([title]) => title), "Guard events"],
    runs.map((run) => {
      const val = run.test ?? run.val.at(-1) ?? {};
      return [run.name, run.task, (run.train[0] ?? val).data, run.train.at(-1)?.step, run.test ? null : val.step, run.test?.step, val.loss,
        ...columns.map(([, value]) => value(val)), run.events.length];
    }));
  note(element, runs.every((run) => run.test) ? "The figures are those of the test rows."
    : `The figures are those of the last validation${runs.some((run) => run.test) ? ", unless a run was tested" : ""}.`);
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
  overSteps(grid, "Loss", both("loss"));
  for (const task of tasks) task.drawCurves?.(grid);
  const rates = new Set(runs.flatMap((run) => Object.keys(run.train[0] ?? {})).filter((name) => name.endsWith("_s")));
  for (const name of rates) overSteps(grid, `Throughput (${name.slice(0, -2)}/s)`, curvesOf(["train", name]), { min: 0 });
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
  const listed = events.filter((event, index) => index < maxListedEvents || ["stop", "rollback"].includes(event.action));
  table(element, ["Run", "Step", "Guard", "Action", "Message", "To replay"],
    listed.map((event) => [runs.length > 1 ? event.run : null, event.step, event.guard, event.action, event.message, { code: event.replay }]));
  if (listed.length < events.length) note(element, `${events.length - listed.length} more are in events.jsonl.`);
}

function drawRuns() {
  drawSummary();
  for (const task of tasks) runs.forEach((run) => task.drawRun?.(run));
  drawTraining();
  runs.forEach(drawGates);
  drawEvents();
}

function drawPage() {
  if (runs.length > 0) drawRuns();
  else for (const task of tasks) task.drawAlone?.();
  note(document.body, `Written by keel ${report.keel}. Charts by Chart.js ${Chart.version}, under the MIT licence.`);
}
