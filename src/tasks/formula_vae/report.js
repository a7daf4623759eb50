// The formula VAE's part of the report. src/report/page.js and src/properties/errors.js have the helpers.

function drawMap(grid, map) {
  const measured = map.filter((point) => point.tc != null).sort((a, b) => b.tc - a.tc);
  const top = measured[0]?.tc || 1;
  const element = plot(grid, "Latent map, coloured by measured Tc", [
    { data: measured, backgroundColor: measured.map((point) => heat(point.tc / top)), borderWidth: 0, pointRadius: 2.5 },
    { data: map.filter((point) => point.tc == null), backgroundColor: "#c8ccd2", borderWidth: 0, pointRadius: 2 },
  ], {
    scales: { x: axis("first principal component"), y: axis("second principal component") },
    plugins: { legend: { display: false }, tooltip: tooltip((point) => `${subscripted(point.formula)}: ${point.tc == null ? "no Tc" : `${point.tc} K`}`) },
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
  drawErrors(grid, { name: "Tc", unit: "K", predictions }, split);
  drawMap(grid, map);
  const reconstructions = figure(grid, "Worst reconstructions");
  note(reconstructions, `${shown(wrong)} of ${shown(rows)} ${split} rows come back changed. Wrong ones are first, by their loss.`);
  table(reconstructions, ["Line", "Formula", "From its latent", "Loss"],
    worst.map((row) => [String(row.line), formulaCell(row.formula), formulaCell(row.decoded), row.loss]));
}

tasks.push({
  summary: [["Exact match", (val) => percent(val.exact_match)], ["Tc MAE (K)", (val) => val.tc_mae], ["Tc RMSE (K)", (val) => val.tc_rmse]],
  drawRun: drawFormulas,
  drawCurves(grid) {
    overSteps(grid, "Exact match against the forcing ratio",
      curvesOf(["val", "exact_match", "val, free-running"], ["train", "exact_match_forced", "train, forced"],
        ["train", "forcing_ratio", "forcing ratio"]), { min: 0, max: 1 });
    overSteps(grid, "Tc error on val (K)", curvesOf(["val", "tc_mae", "MAE"], ["val", "tc_rmse", "RMSE"]), { min: 0 });
    for (const [name, title] of [["formula", "Formula"], ["tc", "Tc"], ["tc_ensemble", "Tc ensemble"], ["magpie", "Magpie"],
      ["stoichiometry", "Stoichiometry"], ["kl", "KL"]]) {
      overSteps(grid, `${title} loss`, both(`${name}_loss`));
    }
  },
});
