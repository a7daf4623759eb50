#include <ATen/ATen.h>

#include "properties/error_figures.hpp"
#include "tasks/formula_vae/spec.hpp"
#include "tasks/formula_vae/trained_vae.hpp"

namespace keel::tasks::vae {
namespace {

constexpr size_t kMapPoints = 4000;
constexpr size_t kWorstRows = 10;

/// The other units encode the formula's text, and would sort the map by the order and digits of its terms.
Json latent_map(const TrainedVae& run) {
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
                      {"tc", rows[i].value().value_or(NAN)},
                      {"x", place[i][0]},
                      {"y", place[i][1]}});
  }
  return points;
}

Json reconstructions(const TrainedVae& run, const std::vector<chem::Row>& rows) {
  const std::vector<Reconstruction> results = run.model.reconstruct(formulas_of(rows));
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

Json formula_figures(const commands::TrainedModel& trained, chem::Split split) {
  const TrainedVae run(trained);
  chem::Rows rows = run.table.rows;
  std::erase_if(rows, [&](const chem::Row& row) { return row.split != split; });
  require(!rows.empty(), "the data has no ", chem::split_name(split), " part");
  Json json = {{"predictions", properties::error_points(run, 0, split)}, {"map", latent_map(run)}};
  json.update(reconstructions(run, rows));
  return json;
}

}  // namespace

Json report_data(const fs::path& run, const std::string& split, const RuntimeOptions& options) {
  return {{"formulas", properties::figures_or_problem(run, split, options, formula_figures)}};
}

}  // namespace keel::tasks::vae
