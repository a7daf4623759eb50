#include <ATen/ATen.h>

#include "tools/formula_run.hpp"
#include "tools/report/parts.hpp"

namespace keel::tools::report {
namespace {

using engine::Json;

constexpr size_t kMapPoints = 4000;
constexpr size_t kWorstRows = 10;

Json predictions(const FormulaRun& run, chem::Split split) {
  Json points = Json::array();
  const std::vector<chem::Row> rows = run.rows_with_tc(split);
  if (rows.empty() || !run.knows_tc()) return points;
  const std::optional<vae::Calibration> calibration = run.calibrate();
  const std::vector<vae::TcGuess> guesses = run.model.tc(formulas_of(rows));
  for (size_t i = 0; i < rows.size(); ++i) {
    points.push_back({{"line", rows[i].line},
                      {"formula", chem::to_string(rows[i].formula)},
                      {"measured", *rows[i].tc},
                      {"predicted", guesses[i].tc}});
    if (!calibration) continue;
    const vae::Interval interval = calibration->interval(guesses[i]);
    points.back().update({{"low", interval.low}, {"high", interval.high}});
  }
  return points;
}

/// The other units spell the formula, and would sort the map by the order and digits of its terms.
Json latent_map(const FormulaRun& run) {
  std::vector<chem::Row> rows;
  const size_t count = std::min(run.table.rows.size(), kMapPoints);
  rows.reserve(count);
  for (size_t i = 0; i < count; ++i) rows.push_back(run.table.rows[i * run.table.rows.size() / count]);
  // A spare unit of zeros, since there may be only one.
  at::Tensor units = at::constant_pad_nd(run.model.composition_units(formulas_of(rows)).to(at::kDouble), {0, 1});
  units -= units.mean(0);
  const at::Tensor places = units.mm(std::get<1>(at::linalg_eigh(units.t().mm(units))).flip(1)).round(4);
  const auto place = places.accessor<double, 2>();
  Json points = Json::array();
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    points.push_back({{"formula", chem::to_string(rows[i].formula)},
                      {"tc", rows[i].tc ? Json(*rows[i].tc) : Json()},
                      {"x", place[i][0]},
                      {"y", place[i][1]}});
  }
  return points;
}

Json reconstructions(const FormulaRun& run, const std::vector<chem::Row>& rows) {
  const std::vector<vae::Reconstruction> results = run.model.reconstruct(formulas_of(rows));
  std::vector<std::tuple<bool, double, size_t>> ranking;
  int64_t wrong = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const bool is_wrong = results[i].text != chem::to_string(rows[i].formula);
    wrong += is_wrong ? 1 : 0;
    ranking.emplace_back(is_wrong, results[i].loss, i);
  }
  std::ranges::sort(ranking, std::greater{});
  ranking.resize(std::min(ranking.size(), kWorstRows));
  Json worst = Json::array();
  for (const auto& [is_wrong, loss, i] : ranking) {
    worst.push_back({{"line", rows[i].line},
                     {"formula", chem::to_string(rows[i].formula)},
                     {"decoded", results[i].text},
                     {"loss", loss}});
  }
  return {{"rows", rows.size()}, {"wrong", wrong}, {"worst", worst}};
}

}  // namespace

Json formulas(const fs::path& run, const std::string& split, const engine::RuntimeOptions& options) {
  const TrainedModel trained(in_full_precision({run}), options);
  const FormulaRun opened(trained);
  const chem::Split part = split == "test" ? chem::Split::test : chem::Split::val;
  std::vector<chem::Row> rows = opened.table.rows;
  std::erase_if(rows, [&](const chem::Row& row) { return row.split != part; });
  require(!rows.empty(), "the data has no ", split, " part");
  Json json = {{"step", trained.step},
               {"split", split},
               {"synthetic", opened.is_synthetic()},
               {"predictions", predictions(opened, part)},
               {"map", latent_map(opened)}};
  json.update(reconstructions(opened, rows));
  return json;
}

}  // namespace keel::tools::report
