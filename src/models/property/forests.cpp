#include "models/property/forests.hpp"

#include <ATen/ATen.h>

#include "chem/hold_out.hpp"
#include "core/random.hpp"
#include "core/sha256.hpp"

namespace keel::models {
namespace {

constexpr int64_t kTreesOfAFold = 30;
/// A NaN among the weights would be taken for a fault.
constexpr float kNoValue = std::numeric_limits<float>::lowest();

using RowKey = std::array<float, 2>;

RowKey key_of(const chem::Row& row) {
  const auto hash = sha256(chem::experiment_key(row));
  const auto bits = [&](size_t at) {
    return static_cast<float>(hash.at(at) << 16 | hash.at(at + 1) << 8 | hash.at(at + 2));
  };
  return {bits(0), bits(3)};
}

}  // namespace

Forests::Forests(nn::Parameters& parameters, const std::string& name, const ForestsConfig& config, int64_t targets,
                 const Strings& zero_names)
    : config_(config) {
  for (int64_t target = 0; target < targets; ++target)
    of_values_.emplace_back(parameters, concat(name, ".forests.", target), config.trees);
  for (const std::string& own : zero_names) of_zeros_.emplace_back(parameters, own, config.trees);
  if (config.folds == 0) return;
  held_out_ = parameters.add(name + ".out_of_fold.votes", {0, targets, 4}, {}, nn::Kind::buffer);
  keys_ = parameters.add(name + ".out_of_fold.keys", {0, 2}, {}, nn::Kind::buffer);
}

// A trimmed mean keeps to the value on which most trees agree, and still varies smoothly.
at::Tensor Forests::summary(const at::Tensor& of_values, const at::Tensor& of_zeros, bool is_trimmed) const {
  const at::Tensor each = std::get<0>(of_values.contiguous().sort(1));
  const auto cut = is_trimmed ? static_cast<int64_t>(config_.trim * static_cast<double>(each.size(1))) : 0;
  const at::Tensor mean = each.slice(1, cut, each.size(1) - cut).mean(1);
  return at::stack({mean, each.var(1, false), of_zeros.defined() ? of_zeros.mean(1) : at::ones_like(mean)}, 1);
}

void Forests::fit(const chem::Rows& rows, const at::Tensor& features, const Lessons& lessons, uint64_t seed) const {
  const int64_t fold_trees = config_.folds > 0 ? std::min(config_.trees, kTreesOfAFold) : 0;
  const at::Tensor folds = at::tensor(chem::calibration_folds(rows, std::max<int64_t>(config_.folds, 1)));
  ops::Tensors held_out;
  for (int64_t i = 0; i < std::ssize(of_values_); ++i) {
    const at::Tensor values = lessons.values.select(1, i);
    const at::Tensor is_above = lessons.is_above_zero.select(1, i);
    const at::Tensor of_values =
        of_values_[i].fit(features, values, folds, fold_trees, Random({seed, static_cast<uint64_t>(i)}).next());
    const at::Tensor of_zeros =
        of_zeros_.empty() ? at::Tensor() : of_zeros_[i].fit(features, is_above, folds, fold_trees, seed);
    if (fold_trees > 0) held_out.push_back(summary(of_values, of_zeros, lessons.is_trimmed[i].item<bool>()));
  }
  if (fold_trees == 0) return;
  const at::Tensor all = at::constant_pad_nd(at::stack(held_out, 1), {0, 1});
  const at::Tensor keys = at::empty({std::ssize(rows), 2});
  auto fields = all.accessor<float, 3>();
  for (int64_t row = 0; row < all.size(0); ++row) {
    std::ranges::copy(key_of(rows[row]), keys.data_ptr<float>() + 2 * row);
    for (int64_t i = 0; i < all.size(1); ++i)
      fields[row][i][3] = static_cast<float>(rows[row].value(i).value_or(kNoValue));
  }
  held_out_.resize_(all.sizes()).copy_(all);
  keys_.resize_(keys.sizes()).copy_(keys);
}

at::Tensor Forests::votes(std::span<const chem::Row> rows, const at::Tensor& features,
                          const at::Tensor& is_trimmed) const {
  ops::Tensors of_targets;
  for (int64_t i = 0; i < std::ssize(of_values_); ++i) {
    of_targets.push_back(summary(of_values_[i](features), of_zeros_.empty() ? at::Tensor() : of_zeros_[i](features),
                                 is_trimmed[i].item<bool>()));
  }
  at::Tensor all = at::stack(of_targets, 1);
  if (config_.folds == 0 || std::ranges::count(rows, chem::Split::val, &chem::Row::split) == 0) return all;
  const at::Tensor keys = keys_.cpu();
  const at::Tensor held_out = out_of_fold().first;
  require(keys.size(0) == held_out.size(0), "the model's trees are damaged");
  const auto halves = keys.accessor<float, 2>();
  std::map<RowKey, int64_t> places;
  for (int64_t i = 0; i < keys.size(0); ++i) places[{halves[i][0], halves[i][1]}] = i;
  for (int64_t row = 0; row < all.size(0); ++row) {
    const auto place = rows[row].split == chem::Split::val ? places.find(key_of(rows[row])) : places.end();
    if (place != places.end()) all[row].copy_(held_out[place->second]);
  }
  return all;
}

std::pair<at::Tensor, at::Tensor> Forests::out_of_fold() const {
  const at::Tensor all = held_out_.cpu();
  const at::Tensor values = all.select(2, 3);
  return {all.slice(2, 0, 3), values.masked_fill(values == kNoValue, NAN)};
}

}  // namespace keel::models
