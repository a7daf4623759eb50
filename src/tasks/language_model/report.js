// The language model's part of the report. src/report/page.js has the helpers.
{
  // With several corpora, a validation has loss_NAME for each.
  const lines = runs.filter((run) => run.task === "language_model").flatMap((run) => run.val);
  const losses = [...new Set(lines.flatMap(Object.keys))].filter((key) => key.startsWith("loss_"));
  const corpusOf = (key) => key.slice("loss_".length);
  const origin = ({ step, data, overrides }) =>
    `At step ${shown(step)}, on ${data || "the held-out text"}${overrides.length > 0 ? `, with ${overrides.join(" ")}` : ""}.`;

  function drawPasskey(grid, run) {
    const { lines } = run.long_context.passkey;
    const element = figure(grid, `Pass keys that ${run.name} finds, by length and depth`);
    const depths = lines[0].by_depth.map((_, bin) => `${Math.round((100 * (bin + 0.5)) / lines[0].by_depth.length)}%`);
    table(element, ["Tokens", ...depths, "All"],
      lines.map((line) => [line.length, ...[...line.by_depth, line.passkey_accuracy].map((share) => Math.round(100 * share))]));
    for (const cell of element.querySelectorAll("td:not(:first-child)")) {
      const share = cell.textContent / 100;
      Object.assign(cell.style, { background: heat(share), color: share > 0.6 ? "#000" : "#fff", textAlign: "center" });
    }
    note(element, `Percent of ${shown(lines[0].trials)} trials for each length. A depth of 0% is the start of the text. ${origin(run.long_context.passkey)}`);
  }

  function drawPositions(grid, measured) {
    const curves = measured.map((run) =>
      curve(run.name, run.long_context.by_position.lines.map((line) => ({ ...line, step: line.position })),
        (line) => line.loss, colourOf(runs.indexOf(run)), [], true));
    const element = plot(grid, "Loss by position", curves, {
      scales: { x: axis("tokens of the document so far", { type: "logarithmic" }), y: axis("") },
      plugins: { tooltip: tooltip((point, one) => `${one.label}, up to ${shown(point.x)}: ${shown(point.y)}`) },
    });
    for (const run of measured) note(element, `${run.name}: ${origin(run.long_context.by_position)}`);
  }

  function drawVerdict(run) {
    const element = section(`What tuning changed in ${run.name}`);
    for (const finding of run.verdict.findings) add(element, "p", finding);
    const text = (content) => ({ draw: (cell) => Object.assign(add(cell, "div", content).style, { whiteSpace: "pre-wrap", textAlign: "left" }) });
    table(element, ["Held-out prompt", "Before", "After"], run.verdict.answers.map((row) => [row.prompt, row.before, row.after].map(text)));
  }

  // All runs share one section, so that they stand side by side.
  const withPasskey = runs.filter((run) => run.long_context?.passkey);
  const withPositions = runs.filter((run) => run.long_context?.by_position);
  tasks.push({
    drawRun(run) {
      if (run.verdict) drawVerdict(run);
      if (run !== [...withPasskey, ...withPositions][0]) return;
      const grid = add(section("Long context"), "div", "", "grid wide");
      for (const one of withPasskey) drawPasskey(grid, one);
      if (withPositions.length > 0) drawPositions(grid, withPositions);
    },
    summary: [["Bits per byte", (val) => val.bits_per_byte], ...losses.map((key) => [`Loss on ${corpusOf(key)}`, (val) => val[key]])],
    drawCurves: (grid) => {
      overSteps(grid, "Validation loss by corpus", curvesOf(...losses.map((key) => ["val", key, corpusOf(key)])));
      overSteps(grid, "Bits per byte", both("bits_per_byte"));
      overSteps(grid, "Preference accuracy", both("preference_accuracy"));
    },
  });
}
