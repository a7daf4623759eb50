// The forecaster's part of the report. src/report/page.js has the helpers.
function trace(label, values, first, borderColor, more = {}) {
  const data = values.map((y, index) => ({ x: first + index, y }));
  const pointRadius = data.length === 1 ? 2.5 : 0;
  return { type: "line", label, data, borderColor, backgroundColor: borderColor, borderWidth: 1.5, pointRadius, ...more };
}

function drawForecast(grid, { name, times, origin, values, median, bands }) {
  const shade = "#0072b233";
  plot(grid, `Forecast of ${name}`, [
    trace("observed", values, 0, "#444444"),
    trace("median", median, origin, colourOf(0)),
    ...bands.flatMap(({ label, low, high }) => [
      trace(`${label}, low`, low, origin, shade, { borderWidth: 0, isLow: true }),
      trace(label, high, origin, shade, { borderWidth: 0, fill: "-1" }),
    ]),
  ], {
    scales: {
      x: axis("", { min: 0, max: times.length - 1, ticks: { maxTicksLimit: 4, precision: 0, maxRotation: 0, callback: (row) => times[row] } }),
      y: axis(""),
    },
    interaction: { mode: "nearest", intersect: false },
    plugins: {
      legend: { labels: { boxHeight: 6, filter: (item, { datasets }) => !datasets[item.datasetIndex].isLow } },
      tooltip: tooltip((point, one) => `${one.label}, ${times[point.x]}: ${shown(point.y)}`),
    },
  });
}

function drawForecasts(run) {
  if (!run.forecasts) return;
  const element = section(`Forecasts of ${run.name}`);
  const { problem, step, synthetic, protocol, verdict, scores, last } = run.forecasts;
  if (problem) return note(element, `Not drawn: ${problem}`);
  add(element, "p", verdict);
  table(element, ["Method", "MAE", "MSE", "MASE", "MAE (z)", "MSE (z)", "Quantile loss", "In the 80% interval"],
    scores.map((one) => [one.method, one.mae, one.mse, one.mase, one.mae_z, one.mse_z, one.quantile_loss, percent(one.coverage_80)]));
  note(element, `From the checkpoint of step ${shown(step)}: ${protocol}${synthetic ? " The data is synthetic." : ""}`);
  const grid = add(element, "div", "", "grid wide");
  plot(grid, "Error by horizon", scores.map((one, index) => trace(one.method, one.by_step, 1, colourOf(index))), {
    scales: { x: axis("rows ahead", { min: 1, max: Math.max(scores[0].horizon, 2), ticks: { precision: 0 } }), y: axis("MAE in z units", { min: 0 }) },
    interaction: { mode: "nearest", intersect: false },
    plugins: { tooltip: tooltip((point, one) => `${one.label}, ${point.x} ahead: ${shown(point.y)}`) },
  });
  for (const series of last) drawForecast(grid, series);
}

// The page of `keel forecast --plot`. Of many series it draws those whose names hold what the reader types.
function drawPlot() {
  if (!report.forecast) return;
  const { table: file, model, count, series } = report.forecast;
  const mostDrawn = 24;
  document.title = document.querySelector("h1").textContent = "keel forecast";
  const element = section(`${file}, forecast by ${model}`);
  const search = series.length > mostDrawn ? add(add(element, "label", "Series whose name holds "), "input") : null;
  const status = note(element, "");
  const grid = add(element, "div", "", "grid wide");
  const draw = (text) => {
    for (const canvas of grid.querySelectorAll("canvas")) Chart.getChart(canvas).destroy();
    grid.replaceChildren();
    const found = series.filter(({ name }) => name.toLowerCase().includes(text.toLowerCase())).slice(0, mostDrawn);
    status.textContent = found.length < count ? `${shown(found.length)} of ${shown(count)} series` : "";
    for (const one of found) drawForecast(grid, one);
  };
  search?.addEventListener("input", () => draw(search.value));
  draw("");
}

tasks.push({
  summary: [["MAE (z)", (val) => val.mae_z]],
  drawRun: drawForecasts,
  drawAlone: drawPlot,
  drawCurves: (grid) => overSteps(grid, "MAE over the next patch, in z units", both("mae_z"), { min: 0 }),
});
