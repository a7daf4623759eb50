#include "properties/domain.hpp"

#include <ATen/ATen.h>

#include <set>

#include "chem/magpie.hpp"

namespace keel::properties {
namespace {

constexpr size_t kMostReferenceRows = 2000;
constexpr int64_t kDistancesAtOnce = 1 << 24;
/// A distance by which one feature could differ without saying anything.
constexpr double kLeastLimit = 1;

at::Tensor magpie_rows(std::span<const chem::Row> rows) {
  at::Tensor all = at::empty({std::ssize(rows), chem::kMagpieCount});
  auto* next = all.data_ptr<float>();
  for (const chem::Row& row : rows) next = std::ranges::copy(chem::magpie_features(row.formula), next).out;
  return all;
}

Interval usual_values(const chem::Rows& rows, size_t condition) {
  constexpr double kMargin = 0.1;  // Of their range.
  Interval all{HUGE_VAL, -HUGE_VAL};
  for (const chem::Row& row : rows)
    all = {std::fmin(all.low, row.conditions[condition]), std::fmax(all.high, row.conditions[condition])};
  return {std::lerp(all.low, all.high, -kMargin), std::lerp(all.low, all.high, 1 + kMargin)};
}

}  // namespace

std::vector<bool> far_from_training(const TrainedPredictor& run, std::span<const chem::Row> rows) {
  if (rows.empty()) return {};
  chem::Rows training = run.training_rows();
  std::erase_if(training, std::not_fn(&chem::Row::has_any_value));
  const at::Tensor features = magpie_rows(training);
  const at::Tensor mean = features.mean(0);
  const at::Tensor spread = features.std(0, /*unbiased=*/false);
  const at::Tensor deviation = at::where(spread > 1e-4, spread, 1);
  const auto scaled = [&](const at::Tensor& x) { return ((x - mean) / deviation).asinh(); };
  const at::Tensor points = scaled(features);
  const auto distances = [&](std::span<const chem::Row> of, const at::Tensor& to) {
    ops::Tensors parts;
    for (const at::Tensor& part : magpie_rows(of).split(kDistancesAtOnce / to.size(0) + 1))
      parts.push_back(at::cdist(scaled(part), to).amin(1));
    return at::cat(parts);
  };

  chem::Rows held_out = run.table.rows;
  std::erase_if(held_out, [](const chem::Row& row) { return row.split != chem::Split::val; });
  if (std::ranges::any_of(held_out, &chem::Row::has_any_value))
    std::erase_if(held_out, std::not_fn(&chem::Row::has_any_value));
  chem::Rows sample;
  for (size_t i = 0; i < held_out.size(); i += held_out.size() / kMostReferenceRows + 1) sample.push_back(held_out[i]);
  std::set<std::string> sampled;
  for (const chem::Row& row : held_out) sampled.insert(chem::composition_key(row.formula));
  std::vector<int64_t> others;  // The validation rows may have been learned too.
  for (int64_t i = 0; i < std::ssize(training); ++i) {
    if (!run.table.learns_val || !sampled.contains(chem::composition_key(training[i].formula))) others.push_back(i);
  }
  const at::Tensor apart = others.empty() ? points : points.index_select(0, at::tensor(others));
  const double limit = std::max(distances(sample, apart).quantile(0.99).item<double>(), kLeastLimit);
  const at::Tensor is_far = distances(rows, points) > limit;
  std::vector<bool> flags(rows.size());
  std::copy_n(is_far.const_data_ptr<bool>(), flags.size(), flags.begin());
  for (size_t condition = 0; condition < run.table.conditions.size(); ++condition) {
    const Interval usual = usual_values(training, condition);
    for (size_t i = 0; i < rows.size(); ++i) {
      const double value = rows[i].conditions.at(condition);
      flags[i] = flags[i] || (!std::isnan(value) && !usual.holds(value));
    }
  }
  return flags;
}

}  // namespace keel::properties
