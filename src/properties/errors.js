// The report's figures of a predictor's errors, from the points of error_figures.cpp. src/report/page.js has the helpers.

const listedFamilies = 10;
const listedErrors = 10;
const withoutOnes = (formula) => formula.replace(/(?<=[A-Za-z])1(?![0-9.])/g, "");
const meanOf = (rows, value) => rows.reduce((sum, row) => sum + value(row), 0) / rows.length;
const errorOf = (row) => Math.abs(row.measured - row.predicted);
const isOutside = (row) => row.low != null && (row.measured < row.low || row.measured > row.high);

// For a canvas, which has no markup.
const subscripted = (formula) => withoutOnes(formula).replace(/[0-9]/g, (digit) => "₀₁₂₃₄₅₆₇₈₉"[digit]);

// The formula of an alloy may be wider than the table, so it can break after each amount.
const formulaCell = (formula) => ({
  draw: (cell) => withoutOnes(formula).split(/([0-9.]+)/).forEach((part, k) => {
    if (k % 2 === 0) return cell.append(part);
    add(cell, "sub", part);
    add(cell, "wbr");
  }),
});

const diagonal = (from, to) => ({
  label: "", data: [{ x: from, y: from }, { x: to, y: to }], showLine: true, pointRadius: 0, pointHitRadius: 0, borderColor: "#888", borderWidth: 1,
});
const labelledOnly = { labels: { boxWidth: 10, boxHeight: 10, filter: (item) => item.text !== "" } };

function drawParity(grid, { name, unit, predictions }, split) {
  const data = predictions.map((row) => ({ ...row, x: row.measured, y: row.predicted }));
  const [bottom, top] = [Math.min, Math.max].map((pick) => data.reduce((end, point) => pick(end, point.x, point.y), data[0].x));
  const points = (label, rows, backgroundColor) => ({ label, data: rows, backgroundColor, borderWidth: 0, pointRadius: 2.5 });
  const side = (title) => axis(unit ? `${title} (${unit})` : title, { suggestedMin: bottom, suggestedMax: top });
  const element = plot(grid, `Predicted against measured ${name}`, [
    points(data[0].low == null ? split : "within the 90% interval", data.filter((point) => !isOutside(point)), "#0072b288"),
    points("outside it", data.filter(isOutside), "#d55e00aa"),
    diagonal(bottom, top),
  ].filter((one) => one.data.length > 0), {
    scales: { x: side("measured"), y: side("predicted") },
    plugins: {
      legend: labelledOnly,
      tooltip: { ...tooltip((point) => `${subscripted(point.formula)}: ${shown(point.x)}, predicted ${shown(point.y)}`), filter: (item) => item.raw.formula },
    },
  });
  const covered = data[0].low == null ? "" : ` The interval covers ${percent(1 - meanOf(data, isOutside))}.`;
  note(element, `${shown(data.length)} ${split} rows with ${name}; MAE ${`${shown(meanOf(data, errorOf))} ${unit}`.trim()}.${covered}`);
}

function drawRoc(grid, { name, predictions }, split) {
  const yeses = predictions.filter((row) => row.measured > 0).length;
  const noes = predictions.length - yeses;
  if (yeses === 0 || noes === 0) return;
  const sorted = [...predictions].sort((a, b) => b.predicted - a.predicted);
  const data = [{ x: 0, y: 0 }];
  let found = 0;
  sorted.forEach((row, k) => {
    found += row.measured;
    if (row.predicted !== sorted[k + 1]?.predicted) data.push({ x: (k + 1 - found) / noes, y: found / yeses });
  });
  const area = data.slice(1).reduce((sum, point, k) => sum + (point.x - data[k].x) * (point.y + data[k].y) / 2, 0);
  const element = plot(grid, `ROC curve of ${name}`, [{ label: "", data, showLine: true, pointRadius: 0, borderColor: palette[0], clip: 4 }, diagonal(0, 1)], {
    scales: { x: axis("share of the noes called yes", { min: 0, max: 1 }), y: axis("share of the yeses called yes", { min: 0, max: 1 }) },
    plugins: { legend: labelledOnly },
  });
  note(element, `${shown(predictions.length)} ${split} rows, ${shown(yeses)} of them yes; ROC-AUC ${area.toFixed(3)}.`);
}

function drawFamilies(grid, { name, unit, yes_no, predictions }) {
  const byFamily = new Map();
  for (const row of predictions) (byFamily.get(row.family) ?? byFamily.set(row.family, []).get(row.family)).push(row);
  const largest = [...byFamily].sort((a, b) => b[1].length - a[1].length);
  const groups = [["All", predictions], ...largest.slice(0, listedFamilies), ["Others", largest.slice(listedFamilies).flatMap(([, rows]) => rows)]];
  const miss = (rows, field) => (yes_no
    ? percent(meanOf(rows, (row) => Math.abs(row.measured - row[field]) >= 0.5))
    : meanOf(rows, (row) => Math.abs(row.measured - row[field])));
  const element = figure(grid, `Errors of ${name} by family`);
  note(element, `${yes_no ? "The share of wrong answers" : `MAE${unit ? ` in ${unit}` : ""}`}. The baseline gives the value of the training row that shares the most atoms.`);
  table(element, ["Family", "Rows", "Model", "Baseline", "In the 90% interval"], groups.filter(([, rows]) => rows.length > 0).map(([family, rows]) =>
    [family, rows.length, miss(rows, "predicted"), miss(rows, "baseline"), rows[0].low == null ? null : percent(1 - meanOf(rows, isOutside))]));
}

function drawErrors(grid, target, split) {
  if (target.predictions.length === 0) return;
  (target.yes_no ? drawRoc : drawParity)(grid, target, split);
  drawFamilies(grid, target);
  const element = figure(grid, `Largest ${target.name} errors`);
  note(element, `${target.unit ? `In ${target.unit}. ` : ""}These rows are worth checking against their source.`);
  table(element, ["Line", "Formula", "Measured", "Predicted"],
    [...target.predictions].sort((a, b) => errorOf(b) - errorOf(a)).slice(0, listedErrors)
      .map((row) => [String(row.line), formulaCell(row.formula), row.measured, row.predicted]));
}

// The folds of a cross-validation, all in one.
tasks.push({
  drawRun(run) {
    const folds = runs.filter((other) => run.fold_of && other.fold_of === run.fold_of);
    if (run !== folds[0]) return;
    const targetsOf = (fold) => fold.properties?.targets ?? (fold.formulas?.predictions ? [{ name: "Tc", unit: "K", predictions: fold.formulas.predictions }] : []);
    const element = section(`Cross-validation in ${run.fold_of}`);
    targetsOf(run).forEach((target, k) => drawErrors(add(element, "div", "", "grid wide"),
      { ...target, predictions: folds.flatMap((fold) => targetsOf(fold)[k]?.predictions ?? []) }, "out-of-fold"));
  },
});
