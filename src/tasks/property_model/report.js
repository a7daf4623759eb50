// The property model's part of the report. src/report/page.js and src/properties/errors.js have the helpers.

// The run's names for a metric of any of its targets.
const targetMetrics = (pattern) => [...new Set(runs.filter((run) => run.properties)
  .flatMap((run) => Object.keys(run.test ?? run.val.at(-1) ?? {})).filter((name) => pattern.test(name)))];

tasks.push({
  summary: targetMetrics(/_(mae|rmse|accuracy|roc_auc)$/).map((name) => [name, (val) => val[name]]),
  drawRun(run) {
    if (!run.properties || run.fold_of) return;
    const element = section(`Properties of ${run.name}`);
    const { problem, step, split, synthetic, targets } = run.properties;
    if (problem) return note(element, `Not drawn: ${problem}`);
    note(element, `From the checkpoint of step ${shown(step)}.${synthetic ? " The data is synthetic." : ""}`);
    for (const target of targets) drawErrors(add(element, "div", "", "grid wide"), target, split);
  },
  drawCurves(grid) {
    for (const name of targetMetrics(/_(mae|accuracy)$/)) overSteps(grid, `${name} on val`, curvesOf(["val", name]));
  },
});
