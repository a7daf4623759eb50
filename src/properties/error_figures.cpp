#include "properties/error_figures.hpp"

#include "chem/charge.hpp"
#include "core/log.hpp"

namespace keel::properties {

Json error_points(const TrainedPredictor& run, size_t target, chem::Split split) {
  Json points = Json::array();
  const chem::Rows rows = run.rows_with(target, split);
  chem::Table training{.rows = run.training_rows()};
  std::erase_if(training.rows, [&](const chem::Row& row) { return !row.value(target); });
  if (run.table.is_learned(split)) {  // Or each would be its own neighbour.
    std::unordered_set<std::string> own;
    for (const chem::Row& row : rows) own.insert(chem::composition_key(row.formula));
    std::erase_if(training.rows,
                  [&](const chem::Row& row) { return own.contains(chem::composition_key(row.formula)); });
  }
  if (rows.empty() || training.rows.empty()) return points;
  const chem::KnownFormulas neighbours(training);
  const std::vector<Prediction> predictions = run.predict(rows).at(target);
  for (size_t i = 0; i < rows.size(); ++i) {
    points.push_back({{"line", rows[i].line},
                      {"formula", chem::to_string(rows[i].formula)},
                      {"measured", rows[i].values[target]},
                      {"predicted", predictions[i].value},
                      {"family", chem::family_of(rows[i].formula)},
                      {"baseline", neighbours.nearest(rows[i].formula).row->values[target]}});
    if (const auto& interval = predictions[i].interval)
      points.back().update({{"low", interval->low}, {"high", interval->high}});
  }
  return points;
}

Json figures_or_problem(const fs::path& run, const std::string& split, const RuntimeOptions& options,
                        Json (*figures)(const commands::TrainedModel&, chem::Split)) {
  try {
    const commands::TrainedModel trained(in_full_precision({run}), options);
    Json json = {{"step", trained.step},
                 {"split", split},
                 {"synthetic", dynamic_cast<const FormulaTask&>(*trained.job.task).source().path.empty()}};
    json.update(figures(trained, split == "test" ? chem::Split::test : chem::Split::val));
    return json;
  } catch (const InputError& error) {
    // The history of a run that failed early is still worth a page.
    log::warning("the report has no predictions for ", run.string(), ": ", error.what());
    return {{"problem", error.what()}};
  }
}

}  // namespace keel::properties
