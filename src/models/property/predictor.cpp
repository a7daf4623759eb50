#include "models/property/predictor.hpp"

#include <ATen/ATen.h>

#include "chem/descriptors.hpp"
#include "ops/autocast.hpp"

namespace keel::models {
namespace {

/// In deviations. Below the first, the absolute error turns quadratic. The second is for members that agree and err.
constexpr double kSmoothing = 0.05;
constexpr double kLeastUncertainty = 0.02;
/// Networks need more rows than trees do. With this many, they get half of their share.
constexpr double kRowsForHalfShare = 500;
/// A target has two stages if this share of its rows is 0, and there are enough of either kind to learn from.
constexpr double kLeastZeroShare = 0.1;
constexpr double kFewestZeros = 3;
constexpr double kFewestAmounts = 9;
constexpr double kZeroLossWeight = 0.3;
/// Many of the materials without a reported Tc do superconduct.
constexpr double kUnreportedWeight = 0.1;
/// The median of both stages is 0 up to a probability of about a half, and then soon nears the amount.
constexpr double kZeroUpTo = 0.45;
constexpr double kWholeFrom = 0.8;

/// fp64 [rows, width], of each row's `numbers`. Those that a row lacks are NaN.
at::Tensor stacked(std::span<const chem::Row> rows, std::vector<double> chem::Row::* numbers, int64_t width) {
  at::Tensor all = at::full({std::ssize(rows), width}, NAN, at::kDouble);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const std::vector<double>& own = rows[i].*numbers;
    std::copy_n(own.begin(), std::min(width, std::ssize(own)), all.data_ptr<double>() + i * width);
  }
  return all;
}

NetworksConfig with_more_members(NetworksConfig config, int64_t count) {
  config.members += count;
  return config;
}

}  // namespace

PredictorConfig PredictorConfig::read(Config& config, const std::string& prefix, int64_t default_members) {
  PredictorConfig c;
  c.networks.members = default_members;
  c.networks = NetworksConfig::read(config, prefix, c.networks);
  c.input_dropout = config.number(prefix + "input_dropout", c.input_dropout, kBelowOne);
  c.forests.trees = config.integer(prefix + "trees", c.forests.trees, 0, 2000);
  c.forests.trim = config.number(prefix + "trim", c.forests.trim, {0, 0.5, false, true});
  c.forests.folds = config.integer(prefix + "folds", c.forests.folds, 0, 100);
  config.check(c.forests.folds != 1, prefix + "folds", "expected 0, or at least 2");
  c.network_share = config.number(prefix + "network_share", c.network_share, kUnitInterval);
  c.zero_stage = config.flag(prefix + "zero_stage", c.zero_stage);
  return c;
}

at::Tensor plain_estimate(const at::Tensor& value, const at::Tensor& uncertainty) {
  return at::stack({value, uncertainty, value, at::ones_like(value), at::full_like(value, NAN)}, -1);
}

// Without trees, the validators' disagreement is all that the uncertainty is calibrated on.
int64_t PropertyPredictor::validators() const {
  if (config_.forests.folds == 0 || config_.is_of_tc) return 0;
  return config_.forests.trees > 0 ? 1 : config_.networks.members;
}

PropertyPredictor::PropertyPredictor(nn::Parameters& parameters, const std::string& name, const PredictorConfig& config,
                                     int64_t targets, int64_t conditions)
    : config_(config),
      conditions_(conditions),
      descriptor_scaling_(parameters, name + ".scaling.descriptors", {chem::kRawDescriptors}),
      target_scaling_(parameters, name + ".scaling.targets", {targets}),
      is_yes_no_(parameters.add(name + ".is_yes_no", {targets}, {}, nn::Kind::buffer)),
      low_(parameters.add(name + ".low", {targets}, {}, nn::Kind::buffer)),
      rows_factor_(parameters.add(name + ".rows_factor", {targets}, {}, nn::Kind::buffer)),
      zero_weight_(config.zero_stage ? parameters.add(name + ".zero_weight", {targets}, {}, nn::Kind::buffer)
                                     : at::zeros_like(low_)),
      networks_(parameters, name + ".networks", with_more_members(config.networks, validators()),
                chem::kDescriptorCount + conditions, (networks_have_stages() ? 2 : 1) * targets) {
  if (conditions > 0) condition_scaling_.emplace(parameters, name + ".scaling.conditions", conditions);
  Strings zero_names = config.is_of_tc ? Strings{"superconducts"} : Strings{};
  for (int64_t i = 0; networks_have_stages() && i < targets; ++i)
    zero_names.push_back(concat(name, ".zero_forests.", i));
  if (config.forests.trees > 0) forests_.emplace(parameters, name, config.forests, targets, zero_names);
}

void PropertyPredictor::fit(const chem::Rows& rows, const std::vector<chem::Target>& targets, uint64_t seed,
                            const std::vector<bool>& known) const {
  const auto without_gaps = [](const at::Tensor& column) { return column.index({~column.isnan()}); };
  const auto count_of = [](const at::Tensor& flags) { return flags.sum().item<double>(); };
  const at::Tensor values = stacked(rows, &chem::Row::values, std::ssize(targets));
  const at::Tensor is_above_zero = at::full_like(values, NAN);
  const at::Tensor inputs = features(rows);
  if (!descriptor_scaling_.is_fitted()) {
    descriptor_scaling_.fit(inputs.slice(1, 0, chem::kRawDescriptors));
    for (int64_t i = 0; i < conditions_; ++i)
      condition_scaling_->fit_column(i, without_gaps(inputs.select(1, chem::kDescriptorCount + i)));
  }
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    const at::Tensor own = values.select(1, i);
    const double count = count_of(~own.isnan());
    is_yes_no_[i].fill_(targets[i].is_yes_no);
    low_[i].fill_(std::max<double>(targets[i].low, std::numeric_limits<float>::lowest()));
    if (targets[i].is_yes_no) {
      target_scaling_.fit_column(i, at::tensor({-1.0, 1.0}));  // Which leaves 0 and 1 as they are.
    } else if (known.empty() || !known[i]) {
      target_scaling_.fit_column(i, without_gaps(own));
    }
    if (forests_) rows_factor_[i].fill_(count / (count + kRowsForHalfShare));

    const double zeros = count_of(own == 0);
    const double unreported = config_.is_of_tc ? count_of(own.isnan()) : 0;
    const double fewest = config_.is_of_tc ? 1 : std::max(kLeastZeroShare * count, kFewestZeros);
    const bool has_stages = config_.zero_stage && (forests_ || networks_have_stages()) && !targets[i].is_yes_no &&
                            targets[i].low == 0 && zeros + unreported >= fewest && count - zeros >= kFewestAmounts;
    zero_weight_[i].fill_(has_stages ? (zeros + kUnreportedWeight * unreported) / (zeros + unreported) : 0);
    if (has_stages || (config_.is_of_tc && zeros + unreported > 0))
      is_above_zero.select(1, i).copy_(at::where(own.isnan(), config_.is_of_tc ? 0 : NAN, (own > 0).to(at::kDouble)));
    if (has_stages) own.masked_fill_(own == 0, NAN);
  }
  if (!forests_) return;
  const at::Tensor standardized = (values - target_scaling_.mean.cpu()) / target_scaling_.deviation.cpu();
  forests_->fit(rows, inputs, {standardized.to(at::kFloat), is_above_zero.to(at::kFloat), ~is_yes_no().cpu()}, seed);
}

at::Tensor PropertyPredictor::features(std::span<const chem::Row> rows) const {
  const int64_t width = chem::kDescriptorCount + conditions_;
  at::Tensor all = at::empty({std::ssize(rows), width});
  auto* next = all.data_ptr<float>();
  for (const chem::Row& row : rows) {
    chem::write_descriptors(row.formula, std::span<float, chem::kDescriptorCount>(next, chem::kDescriptorCount));
    for (int64_t i = 0; i < conditions_; ++i)
      next[chem::kDescriptorCount + i] = static_cast<float>(row.conditions.at(i));
    next += width;
  }
  return all;
}

void PropertyPredictor::add_fields(nn::Batch& batch, std::span<const chem::Row> rows, bool for_estimates) const {
  const at::Tensor values = stacked(rows, &chem::Row::values, low_.size(0));
  batch["features"] = features(rows);
  batch["has_value"] = ~values.isnan();
  batch["values"] = values.nan_to_num().to(at::kFloat);
  if (for_estimates && forests_) batch["votes"] = forests_->votes(rows, batch.at("features"), ~is_yes_no().cpu());
  if (validators() == 0) return;
  std::ranges::transform(rows, (batch["is_val"] = at::empty({std::ssize(rows)}, at::kBool)).data_ptr<bool>(),
                         [](const chem::Row& row) { return row.split == chem::Split::val; });
}

// The descriptors of an element that training never saw can lie hundreds of deviations out; asinh compresses them.
PropertyPredictor::Outputs PropertyPredictor::outputs(const nn::Batch& batch, const nn::Pass& pass) const {
  const ops::Tensors part =
      batch.at("features")
          .split_with_sizes({chem::kRawDescriptors, chem::kDescriptorCount - chem::kRawDescriptors, conditions_}, 1);
  const at::Tensor descriptors = at::cat({descriptor_scaling_.standardized(part[0]).asinh() / 2, part[1]}, 1);
  at::Tensor inputs = at::dropout(descriptors, config_.input_dropout, pass.training);
  // Each descriptor has others that say much the same, and a condition has none. So it is never dropped, and is louder.
  // A gap counts as the mean.
  if (condition_scaling_)
    inputs = at::cat({inputs, 3 * condition_scaling_->standardized(part[2]).asinh().nan_to_num()}, 1);
  const ops::Tensors stages = networks_(inputs, pass).split(low_.size(0), 2);

  at::Tensor counts = at::ones({stages[0].size(0), 1, 1}, inputs.options().dtype(at::kBool));
  if (validators() > 0) {
    const at::Tensor is_member = at::arange(counts.size(0), low_.options()).view_as(counts) < config_.networks.members;
    const at::Tensor is_val = batch.at("is_val").unsqueeze(1);
    counts = pass.training ? is_member | ~is_val : is_member != is_val;
  }
  return {stages[0], stages.size() > 1 ? stages[1] : at::Tensor(), counts / counts.sum(0)};
}

at::Tensor PropertyPredictor::loss(const nn::Batch& batch, const nn::Pass& pass) const {
  const auto [predicted, above_zero, weights] = outputs(batch, pass);
  const auto log_loss = [](const at::Tensor& logits, const at::Tensor& truth) {
    return at::softplus(logits) - logits * truth;
  };
  const at::Tensor& has_value = batch.at("has_value");
  const at::Tensor truth =
      at::where(has_value, target_scaling_.standardized(batch.at("values")), 0).expand_as(predicted);
  const at::Tensor is_zero = (zero_weight_ > 0) & (batch.at("values") == 0);
  at::Tensor each = at::where(is_yes_no(), log_loss(predicted, truth),
                              at::smooth_l1_loss(predicted, truth, at::Reduction::None, kSmoothing) * ~is_zero);
  if (above_zero.defined()) each = each + kZeroLossWeight * (zero_weight_ > 0) * log_loss(above_zero, ~is_zero);
  return at::where(has_value, (each * weights).sum(0), 0).sum(0);
}

at::Tensor PropertyPredictor::finished(const at::Tensor& mean, const at::Tensor& variance,
                                       const at::Tensor& reported) const {
  const at::Tensor has_stages = zero_weight_ > 0;
  const at::Tensor above_zero = at::where(has_stages, reported / (reported + zero_weight_ * (1 - reported)), 1);
  const at::Tensor amount = target_scaling_.restored(mean).maximum(low_);
  return at::stack(
      {amount * ((above_zero - kZeroUpTo) / (kWholeFrom - kZeroUpTo)).clamp(0, 1),
       (variance.sqrt() + kLeastUncertainty) * target_scaling_.deviation, amount, above_zero,
       config_.zero_stage || !config_.is_of_tc || !forests_ ? at::where(has_stages, reported, NAN) : reported},
      2);
}

at::Tensor PropertyPredictor::estimate(const nn::Batch& batch, const nn::Pass& pass) const {
  const ops::Autocast exact = ops::Autocast::off(low_.device());
  const auto [values, above_zero, weights] = outputs(batch, pass);
  const at::Tensor each = at::where(is_yes_no(), values.sigmoid(), values.maximum(target_scaling_.standardized(low_)));
  const at::Tensor mean = (each * weights).sum(0);
  const at::Tensor variance = ((each - mean).square() * weights).sum(0);
  const at::Tensor probability = above_zero.defined() ? (above_zero.sigmoid() * weights).sum(0) : at::ones_like(mean);
  if (!forests_) return finished(mean, variance, probability);
  const ops::Tensors trees = batch.at("votes").unbind(2);
  const at::Tensor share = config_.network_share * rows_factor_;
  // The two kinds form a mixture. But an uncertainty that is calibrated on the trees must be theirs alone.
  const at::Tensor of_mixture = trees[1].lerp(variance, share) + share * (1 - share) * (mean - trees[0]).square();
  return finished(trees[0].lerp(mean, share), config_.forests.folds > 0 ? trees[1] : of_mixture,
                  above_zero.defined() ? trees[2].lerp(probability, share) : trees[2]);
}

std::optional<std::pair<at::Tensor, at::Tensor>> PropertyPredictor::out_of_fold() const {
  if (!forests_ || config_.forests.folds == 0) return std::nullopt;
  const auto [votes, values] = forests_->out_of_fold();
  const ops::Tensors trees = votes.to(low_.device()).unbind(2);
  return std::pair(finished(trees[0], trees[1], trees[2]).cpu(), values);
}

}  // namespace keel::models
